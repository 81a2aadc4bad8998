use crate::*;
use runtime::time::sleep;
use runtime::{Builder, ScopedJoinHandle, chan, scope};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

#[test]
fn scope_children_borrow_spawn_and_return() {
    run_on_thread_and_task(|| {
        let (mut numbers, mut late) = ([0; 200], false);
        let sum: usize = scope(|scope| {
            scope.spawn(|| {
                sleep(MILLISECOND);
                Builder::new().name("late").spawn_scoped(scope, || late = true).unwrap();
            });
            let fill = |(index, number)| scope.spawn(move || std::mem::replace(number, index) + index);
            let handles: Vec<_> = numbers.iter_mut().enumerate().map(fill).collect();
            handles.into_iter().map(|handle| handle.join().unwrap()).sum()
        });
        assert_eq!((sum, numbers, late), (19_900, std::array::from_fn(|index| index), true));
    });
}

#[test]
fn scope_waits_despite_forgotten_handle_and_panicking_parent() {
    run_on_thread_and_task(|| {
        let mut has_ended = false;
        let message = panic_message(|| {
            scope(|scope| {
                std::mem::forget(scope.spawn(|| {
                    sleep(5 * MILLISECOND);
                    has_ended = true;
                }));
                panic!("parent");
            })
        });
        assert_eq!((message.as_str(), has_ended), ("parent", true));
    });
}

#[test]
fn scope_drops_closure_and_unjoined_result_before_it_ends() {
    run_on_thread_and_task(|| {
        let drops = AtomicUsize::new(0);
        let slow_drop = || {
            OnDrop(|| {
                sleep(MILLISECOND);
                drops.fetch_add(1, SeqCst);
            })
        };
        scope(|scope| {
            let captured = slow_drop();
            scope.spawn(move || {
                let _borrowed = &captured;
                slow_drop()
            });
        });
        assert_eq!(drops.load(SeqCst), 2);
    });
}

#[test]
fn scope_drops_unjoined_result_when_child_ends() {
    run_on_thread_and_task(|| {
        let (sender, receiver) = chan::bounded::<()>(0);
        scope(|scope| {
            scope.spawn(|| sender);
            assert!(receiver.recv().is_err());
        });
    });
}

#[test]
fn scope_panics_only_for_unjoined_panic() {
    run_on_thread_and_task(|| {
        let payload = scope(|scope| scope.spawn(|| panic!("child")).join()).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"child"));
        assert_eq!(panic_message(|| scope(|scope| _ = scope.spawn(|| panic!("child")))), "a scoped task panicked");
    });
}

#[test]
fn scope_child_can_join_sibling_that_scope_waits_for() {
    run_on_thread_and_task(|| {
        let mut result = 0;
        scope(|scope| {
            let (handles, handle_receiver) = chan::bounded::<ScopedJoinHandle<'_, i32>>(1);
            let (release, released) = chan::bounded::<()>(0);
            let result = &mut result;
            scope.spawn(move || {
                let sibling = handle_receiver.recv().unwrap();
                sleep(2 * MILLISECOND);
                assert!(!sibling.is_finished());
                drop(release);
                *result = sibling.join().unwrap();
            });
            handles.send(scope.spawn(move || released.recv().map_or(42, |()| 0))).unwrap();
        });
        assert_eq!(result, 42);
    });
}

/// Its borrows are still in use, so returning would be unsound.
#[test]
fn scope_keeps_waiting_for_child_that_joins_itself() {
    static HAS_RETURNED: AtomicBool = AtomicBool::new(false);
    run_with_one_proc(|| {
        runtime::go(|| {
            scope(|scope| {
                let (handles, handle_receiver) = chan::bounded::<ScopedJoinHandle<'_, ()>>(0);
                handles.send(scope.spawn(move || _ = handle_receiver.recv().unwrap().join())).unwrap();
                run_until_idle();
            });
            HAS_RETURNED.store(true, SeqCst);
        });
        (0..5).for_each(|_| run_until_idle());
        assert!(!HAS_RETURNED.load(SeqCst));
    });
}

#[test]
fn scope_recursion_is_depth_first_with_dropped_handles() {
    #[derive(Default)]
    struct TaskCounts {
        started: AtomicUsize,
        alive: AtomicUsize,
        max_alive: AtomicUsize,
    }

    fn fork(depth: u32, counts: &TaskCounts) {
        counts.started.fetch_add(1, SeqCst);
        counts.max_alive.fetch_max(counts.alive.fetch_add(1, SeqCst), SeqCst);
        if depth > 0 {
            scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| fork(depth - 1, counts))));
        }
        counts.alive.fetch_sub(1, SeqCst);
    }

    run_with_one_proc(|| {
        let (counts, depth) = (TaskCounts::default(), if tasks_migrate() { 7 } else { 3 });
        fork(depth, &counts);
        assert_eq!(counts.started.into_inner(), (4_usize.pow(depth + 1) - 1) / 3);
        // Breadth first, all 5,461 inner tasks would be alive at once.
        let max_alive = counts.max_alive.into_inner();
        assert!(max_alive < 1000, "{max_alive} tasks were alive at once");
    });
}

#[test]
fn scope_frees_ended_children_while_open() {
    run_with_one_proc(|| {
        let (sender, receiver) = chan::bounded(0);
        scope(|scope| {
            assert_memory_is_flat(if tasks_migrate() { 100_000 } else { 2000 }, || {
                scope.spawn(|| sender.send(()));
                receiver.recv().unwrap();
            });
        });
    });
}

#[test]
fn scope_returns_error_if_child_cannot_be_spawned() {
    run_on_thread_and_task(|| {
        scope(|scope| assert!(Builder::new().stack_size(1 << 60).spawn_scoped(scope, || ()).is_err()))
    });
}
