use super::*;
use runtime::sync::Mutex;
use runtime::{TaskState, chan, dump};
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn find_wait_reason(dump: &Dump, name: &str) -> Option<&'static str> {
    find_group(dump, name)?.wait_reason()
}

fn count_waiting(dump: &Dump) -> usize {
    dump.groups().iter().filter(|group| group.wait_reason().is_some()).map(|group| group.tasks().len()).sum()
}

#[test]
fn dump_shows_running_blocked_and_deadlocked_tasks() {
    support::run_with_proc_counts(&[1, 4], || {
        runtime::run(|| {
            let (_, line) = (spawn_named("cpu-bound", spin_forever), line!());
            spawn_named("blocker", block_forever);
            let (locks, both) = (Arc::new([Mutex::new(()), Mutex::new(())]), Arc::new(runtime::sync::Barrier::new(2)));
            for (name, first) in [("left", 0), ("right", 1)] {
                let (locks, both) = (locks.clone(), both.clone());
                spawn_named(name, move || drop((locks[first].lock(), both.wait(), locks[1 - first].lock())));
            }
            let dump = poll_until(dump, |dump| {
                let state_of = |name: &str| find_group(dump, name).map(TaskGroup::state);
                state_of("blocker") == Some(TaskState::Blocked)
                    && [find_wait_reason(dump, "left"), find_wait_reason(dump, "right")] == [Some("mutex"); 2]
            });
            assert_eq!(find_group(&dump, "main").unwrap().state(), TaskState::Running);
            let cpu_bound = find_group(&dump, "cpu-bound").unwrap();
            assert!(matches!(cpu_bound.state(), TaskState::Running | TaskState::Runnable), "{dump}");
            let (task, main) = (cpu_bound.tasks().next().unwrap().0, runtime::current_task().unwrap());
            assert_eq!(task.parent(), Some(main.id()));
            let text = dump.to_string();
            assert!(text.starts_with("5 tasks: "), "{text}");
            assert!(text.contains(&format!("task {} \"cpu-bound\" [runn", task.id())), "{text}");
            assert!(text.contains(&format!("spawned at {}:{line} by task {}\n", file!(), main.id())), "{text}");
        });
    });
}

#[inline(never)]
fn wait_via_left() {
    wait_forever();
    black_box(1);
}

#[inline(never)]
fn wait_via_right() {
    wait_forever();
    black_box(2);
}

#[test]
fn dump_groups_tasks_by_call_stack() {
    for settings in ["", "owntls=0", "guardregions=0"] {
        support::Child::new().debug(settings).run(|| {
            let paths: [fn(); 2] = [wait_via_left, wait_via_right];
            for path in paths.repeat(5) {
                runtime::go(path);
            }
            let dump = poll_until(dump, |dump| count_waiting(dump) == 10 && !dump.groups()[0].stack().is_empty());
            assert_eq!(dump.groups().len(), 2, "{dump}");
            for name in ["wait_via_left", "wait_via_right"] {
                let group = dump.groups().iter().find(|group| group.stack().contains(name)).expect(name);
                assert_eq!(group.tasks().len(), 5);
                assert!(group.stack().find("wait_forever").unwrap() < group.stack().find(name).unwrap(), "{dump}");
                assert!(!group.stack().contains("sched::"), "{dump}");
            }
            assert_eq!(dump.to_string().contains("fallback: started tasks keep their threads"), !tasks_migrate());
        });
    }
}

#[test]
fn dump_shows_stacks_of_pinned_and_deep_tasks() {
    #[inline(never)]
    fn consume_stack(depth: usize) {
        if depth == 0 {
            wait_forever()
        } else {
            consume_stack(depth - 1)
        }
        black_box(depth);
    }

    support::run_in_child_process(|| {
        spawn_named("deep", || consume_stack(5000));
        spawn_named("locked", || {
            let _lock = runtime::lock_os_thread();
            wait_via_left();
        });
        let has_call = |dump: &Dump, name: &str, call: &str| find_group(dump, name).unwrap().stack().contains(call);
        let dump = poll_until(dump, |dump| {
            // A task that is still running has a stack too.
            count_waiting(dump) == 2
                && has_call(dump, "deep", "consume_stack")
                && has_call(dump, "locked", "wait_via_left")
        });
        assert_eq!(find_wait_reason(&dump, "locked"), Some("chan receive"));
        assert!(dump.to_string().lines().count() < 200, "{dump}");
    });
}

#[test]
fn dump_of_identical_tasks_is_under_30_lines() {
    support::run_in_child_process(|| {
        let count = if tasks_migrate() { 20_000 } else { 50 };
        runtime::run(|| (0..count).for_each(|index| drop(spawn_named(&format!("job {index}"), wait_forever))));
        poll_until(runtime::metrics, |metrics| metrics.waiting == count);
        let dump = poll_until(dump, |dump| count_waiting(dump) == count && !dump.groups()[0].stack().is_empty());
        assert!(dump.to_string().lines().count() < 30, "{dump}");
        assert!(dump.to_string().contains(&format!("{count} tasks [waiting: chan receive")), "{dump}");
        assert_eq!(format!("{dump:#}").matches("\"job ").count(), count);
    });
}

#[test]
fn dump_reports_wait_time() {
    support::run_in_child_process(|| {
        runtime::run(|| ());
        std::thread::sleep(300 * MILLISECOND);
        let start = Instant::now();
        spawn_named("late", wait_forever);
        poll_until(dump, |dump| find_wait_reason(dump, "late").is_some());
        std::thread::sleep(50 * MILLISECOND);
        let dump = poll_until(dump, |dump| find_wait_reason(dump, "late").is_some());
        let waited = dump.groups()[0].tasks().next().unwrap().1.unwrap();
        assert!((50 * MILLISECOND..start.elapsed() + 10 * MILLISECOND).contains(&waited), "{waited:?}");
    });
}

#[test]
fn dump_lists_queued_tasks_without_losing_them() {
    // With a single thread, nothing else runs until the main task waits.
    support::Child::new().procs(1).debug("owntls=1,asyncpreemptoff=1").run(|| {
        runtime::set_max_threads(1);
        runtime::run(|| {
            let (sender, receiver) = chan::bounded(0);
            let woken = spawn_named("woken", move || receiver.recv().unwrap());
            poll_until(dump, |dump| find_wait_reason(dump, "woken").is_some());
            spawn_named("joined", || ()).join().unwrap();
            let tasks: Vec<_> = (0..200).map(|index| spawn_named("new", move || index)).collect();
            sender.send(7).unwrap();
            let dump = dump();
            // Entering the runtime may have let some run first.
            let left = tasks.iter().filter(|task| !task.is_finished()).count();
            assert_eq!(find_group(&dump, "new").map_or(0, |group| group.tasks().len()), left, "{dump}");
            let expected = (!woken.is_finished()).then_some(TaskState::Runnable);
            assert_eq!(find_group(&dump, "woken").map(TaskGroup::state), expected, "{dump}");
            assert!(find_group(&dump, "joined").is_none(), "{dump}");
            assert!(tasks.into_iter().map(|task| task.join().unwrap()).eq(0..200));
            assert_eq!(woken.join().unwrap(), 7);
        });
    });
}

#[test]
fn dump_lists_stackless_tasks() {
    support::run_in_child_process(|| {
        let (_sender, receiver) = chan::bounded::<()>(0);
        runtime::spawn_async(async move { receiver.recv_async().await });
        runtime::spawn_async(std::future::pending::<()>());
        let dump = poll_until(dump, |dump| count_waiting(dump) == 2);
        let reasons: Vec<_> = dump.groups().iter().filter_map(TaskGroup::wait_reason).collect();
        assert_eq!(reasons, ["future", "future whose wakers are all gone"]);
    });
}

#[test]
fn dump_returns_while_task_holds_loader_lock() {
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    extern "C" fn hold_lock(_: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> libc::c_int {
        IS_HELD.store(true, SeqCst);
        block_forever();
        0
    }

    support::run_in_child_process(|| {
        spawn_named("parked", wait_forever);
        poll_until(runtime::metrics, |metrics| metrics.waiting == 1);
        // SAFETY: the callback uses none of its arguments.
        spawn_named("loader", || unsafe { libc::dl_iterate_phdr(Some(hold_lock), std::ptr::null_mut()) });
        support::wait_until("the lock is held", || IS_HELD.load(SeqCst));
        let dump = poll_until(dump, |dump| !dump.groups().is_empty());
        assert_eq!(find_wait_reason(&dump, "parked"), Some("chan receive"));
        assert!(dump.to_string().contains("some stacks are left out"), "{dump}");
    });
}

#[test]
fn concurrent_dumps_see_each_busy_task_once() {
    support::Child::new().procs(4).env("MALLOC_ARENA_MAX", "1").run(|| {
        let (sender, receiver) = chan::bounded(0);
        for _ in 0..4 {
            let (sender, receiver) = (sender.clone(), receiver.clone());
            spawn_named("steady", move || while sender.send(runtime::spawn(runtime::yield_now)).is_ok() {});
            spawn_named("steady", move || receiver.iter().for_each(|task| task.join().unwrap()));
        }
        spawn_named("steady", || {
            (0..usize::MAX).for_each(|size| drop(black_box(Vec::<u8>::with_capacity(2000 + size % 999))))
        });
        let check = || {
            for _ in 0..10 {
                let dump = poll_until(dump, |dump| !dump.groups().is_empty());
                let tasks = dump.groups().iter().flat_map(TaskGroup::tasks);
                assert_eq!(tasks.filter(|(task, _)| task.name() == Some("steady")).count(), 9, "{dump}");
            }
        };
        let task = runtime::spawn(check);
        check();
        task.join().unwrap();
    });
}
