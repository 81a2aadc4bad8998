//! A task that blocks in the kernel loses its P, whether or not it declared the call.

use crate::{Flag, MILLISECOND, compute_for, join_all, run_in_task_with_procs, spawn_many, tick_and_echo};
use runtime::{blocking, go, time, yield_now};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, OnceLock, mpsc};
use std::time::Duration;
use support::{Child, run_with_proc_counts};

/// `block` returns only after `release`, which is queued behind it on the only P.
fn assert_released_by_queued_task(block: impl FnOnce(), release: impl FnOnce() + Send + 'static) {
    let (before, blocked) = (runtime::metrics().handoffs, Flag::default());
    go({
        let blocked = blocked.clone();
        move || {
            while !blocked.is_set() {
                yield_now();
            }
            release();
        }
    });
    // Starts a time slice, so that the caller is not asked to yield before it blocks.
    yield_now();
    blocked.set();
    block();
    assert!(runtime::metrics().handoffs > before);
}

#[test]
fn declared_call_hands_off_its_proc() {
    Child::new().procs(1).debug("asyncpreemptoff=1").run(|| {
        runtime::run(|| {
            let (tx, rx) = mpsc::channel();
            assert_released_by_queued_task(|| blocking(|| rx.recv().unwrap()), move || tx.send(()).unwrap());
            let flag = Flag::default();
            let flag_clone = flag.clone();
            assert_released_by_queued_task(|| blocking(|| flag.spin()), move || flag_clone.set());
        });
    });
}

#[test]
fn undeclared_calls_hand_off_their_proc() {
    Child::new().procs(1).debug("asyncpreemptoff=1").run(|| {
        runtime::run(|| {
            let (tx, rx) = mpsc::channel();
            assert_released_by_queued_task(|| rx.recv().unwrap(), move || tx.send(()).unwrap());

            let (mut reader, mut writer) = std::io::pipe().unwrap();
            assert_released_by_queued_task(
                || reader.read_exact(&mut [0]).unwrap(),
                move || writer.write_all(b"x").unwrap(),
            );

            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            assert_released_by_queued_task(
                || drop(listener.accept().unwrap()),
                move || drop(std::net::TcpStream::connect(address)),
            );

            let directory = tempfile::tempdir().unwrap();
            let fifo = directory.path().join("fifo");
            let name = std::ffi::CString::new(fifo.to_str().unwrap()).unwrap();
            // SAFETY: the name is a valid C string.
            assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0);
            let path = fifo.clone();
            assert_released_by_queued_task(
                || assert_eq!(std::fs::read(&fifo).unwrap(), b"x"),
                || std::fs::write(path, "x").unwrap(),
            );

            let pair = Arc::new((parking_lot::Mutex::new(false), parking_lot::Condvar::new()));
            let shared = pair.clone();
            let wait = || pair.1.wait_while(&mut pair.0.lock(), |released| !*released);
            assert_released_by_queued_task(wait, move || {
                *shared.0.lock() = true;
                shared.1.notify_one();
            });
        });
    });
}

#[test]
fn many_more_tasks_than_procs_block_at_once() {
    run_in_task_with_procs(&[1, 3], || {
        let barrier = Arc::new(Barrier::new(101));
        let tasks = spawn_many(100, |_| {
            let barrier = barrier.clone();
            move || barrier.wait().is_leader()
        });
        tick_and_echo(10);
        let leaders = usize::from(barrier.wait().is_leader()) + join_all(tasks).into_iter().filter(|&led| led).count();
        assert_eq!(leaders, 1);
    });
}

#[test]
fn short_calls_start_no_thread() {
    run_in_task_with_procs(&[1], || {
        time::sleep(20 * MILLISECOND);
        let before = runtime::metrics();
        let calls = || (0..500_000).filter(|_| blocking(std::os::unix::process::parent_id) > 0).count();
        assert_eq!(calls() + calls(), 1_000_000);
        let after = runtime::metrics();
        assert_eq!((after.handoffs, after.threads.max(before.threads)), (before.handoffs, before.threads));
    });
}

#[test]
fn declared_call_may_borrow_nest_park_and_panic() {
    run_in_task_with_procs(&[1], || {
        let shared = std::rc::Rc::new(4);
        assert_eq!(blocking(|| blocking(|| (time::sleep(MILLISECOND), *shared + 1).1)), 5);
        assert!(std::panic::catch_unwind(|| blocking(|| panic!("inside"))).is_err());
        tick_and_echo(3);
    });
    support::run_in_child_process(|| assert_eq!(blocking(|| 3), 3));
}

#[test]
fn std_mutex_may_be_held_across_a_sleep() {
    run_in_task_with_procs(&[1, 3], || {
        let (count, tasks) = (Arc::new(Mutex::new(0)), 4 * runtime::max_procs() + 1);
        join_all(spawn_many(tasks, |_| {
            let count = count.clone();
            move || {
                let mut count = count.lock().unwrap();
                time::sleep(5 * MILLISECOND);
                *count += 1;
            }
        }));
        assert_eq!(*count.lock().unwrap(), tasks);
    });
}

#[test]
fn preempted_lock_holder_resumes_before_every_waiter_takes_a_thread() {
    run_in_task_with_procs(&[1], || {
        let lock = Arc::new(Mutex::new(0));
        let guard = lock.lock().unwrap();
        let tasks = spawn_many(3000, |_| {
            let lock = lock.clone();
            move || *lock.lock().unwrap() += 1
        });
        while runtime::metrics().handoffs < 10 {
            std::hint::spin_loop();
        }
        let threads = runtime::metrics().threads;
        drop(guard);
        join_all(tasks);
        assert!(threads < 1500 && *lock.lock().unwrap() == 3000, "{threads} threads");
    });
}

#[test]
fn std_once_lock_initializer_may_sleep() {
    static CELL: OnceLock<usize> = OnceLock::new();
    static INITIALISED: AtomicUsize = AtomicUsize::new(0);
    run_in_task_with_procs(&[1, 3], || {
        let initialise = || (time::sleep(30 * MILLISECOND), INITIALISED.fetch_add(1, SeqCst) + 7).1;
        let values = join_all(spawn_many(4 * runtime::max_procs() + 1, |_| move || *CELL.get_or_init(initialise)));
        assert!(values.iter().all(|&value| value == 7) && INITIALISED.load(SeqCst) == 1);
    });
}

#[test]
fn loops_of_blocking_calls_all_start_and_stop() {
    run_in_task_with_procs(&[2], || {
        for pause in [MILLISECOND / 100, MILLISECOND / 10, MILLISECOND] {
            let (started, stop) = (Arc::new(AtomicUsize::new(0)), Flag::default());
            let tasks = spawn_many(8, |index| {
                let (started, stop) = (started.clone(), stop.clone());
                move || {
                    started.fetch_add(1, SeqCst);
                    while !stop.is_set() {
                        if index % 2 == 0 { blocking(|| std::thread::sleep(pause)) } else { std::thread::sleep(pause) }
                    }
                }
            });
            while started.load(SeqCst) < 8 {
                time::sleep(MILLISECOND);
            }
            stop.set();
            join_all(tasks);
        }
    });
}

/// Queues a task that runs `send`, and makes a declared call that receives its message and then runs `finish_call`.
/// The call must have lost its P before it waits. Returns when that task has ended.
#[track_caller]
fn assert_hands_off_on_entry(send: impl FnOnce(mpsc::Sender<()>) + Send + 'static, finish_call: impl FnOnce()) {
    let (before, (sender, receiver)) = (runtime::metrics(), mpsc::channel());
    let other = runtime::spawn(move || send(sender));
    let during = blocking(|| {
        let during = runtime::metrics();
        receiver.recv().unwrap();
        finish_call();
        during
    });
    assert!(during.handoffs > before.handoffs || during.preemptions > before.preemptions);
    other.join().unwrap();
}

#[test]
fn declared_call_whose_thread_runs_other_tasks_still_hands_off() {
    run_in_task_with_procs(&[1], || {
        for compute_time in [200 * MILLISECOND, Duration::ZERO] {
            let join_on_own_thread = || {
                // The P becomes idle, so that this thread acquires it.
                std::thread::sleep(20 * MILLISECOND);
                runtime::spawn(move || compute_for(compute_time)).join().unwrap();
            };
            assert_hands_off_on_entry(|sender| sender.send(()).unwrap(), join_on_own_thread);
        }
    });
}

/// The first call ends on the thread that has computed meanwhile.
#[test]
fn declared_call_that_changes_threads_still_hands_off() {
    run_in_task_with_procs(&[1], || {
        for compute_time in [200 * MILLISECOND, Duration::ZERO] {
            let has_moved = Flag::default();
            let compute_and_send = {
                let has_moved = has_moved.clone();
                move |sender: mpsc::Sender<()>| {
                    compute_for(compute_time);
                    sender.send(()).unwrap();
                    while !has_moved.is_set() {
                        yield_now();
                    }
                }
            };
            assert_hands_off_on_entry(compute_and_send, || {
                yield_now();
                has_moved.set();
            });
        }
    });
}

#[test]
fn declared_call_that_sleeps_hands_off_without_the_monitor() {
    run_in_task_with_procs(&[1], || {
        for _ in 0..5 {
            let start = std::time::Instant::now();
            // The call must sleep for longer than it computes, also on an emulated CPU.
            let sleep = || std::thread::sleep(100 * MILLISECOND + 3 * start.elapsed());
            assert_hands_off_on_entry(|sender| sender.send(()).unwrap(), sleep);
        }
    });
}

#[test]
fn declared_calls_that_do_not_sleep_keep_their_proc_beside_queued_tasks() {
    run_in_task_with_procs(&[1], || {
        join_all(spawn_many(8, |_| || (0..20_000).for_each(|_| _ = blocking(std::os::unix::process::parent_id))));
        assert!(runtime::metrics().handoffs < 100, "{} hand-offs", runtime::metrics().handoffs);
    });
}

#[test]
fn undeclared_calls_shorter_than_a_scan_interval_overlap() {
    static ACTIVE_COUNT: AtomicUsize = AtomicUsize::new(0);
    let has_overlapped = Flag::default();
    run_in_task_with_procs(&[1], || {
        join_all(spawn_many(16, |_| {
            let has_overlapped = has_overlapped.clone();
            move || {
                while !has_overlapped.is_set() {
                    if ACTIVE_COUNT.fetch_add(1, SeqCst) >= 2 {
                        has_overlapped.set();
                    }
                    std::thread::sleep(MILLISECOND / 3);
                    ACTIVE_COUNT.fetch_sub(1, SeqCst);
                    yield_now();
                }
            }
        }));
        assert!(runtime::metrics().handoffs >= 2);
    });
}

#[test]
fn memory_barriers_are_rate_limited_across_threads() {
    run_with_proc_counts(&[2], || {
        let (before, start) = (runtime::metrics().memory_barriers, std::time::Instant::now());
        std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(|| (0..200).for_each(|_| _ = runtime::dump()))));
        let barrier_count = runtime::metrics().memory_barriers - before;
        assert!((400..=1 + start.elapsed().as_micros() as u64 / 50).contains(&barrier_count), "{barrier_count}");
    });
}
