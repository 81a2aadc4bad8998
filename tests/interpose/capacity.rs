//! Thousands of tasks wait in each kind of call, on a few threads.

use crate::{create_child, run_in_child, wait_until_parked};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::{Pid, gettid};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::time::{Duration, Instant};
use std::{ptr, thread};

const TASK_COUNT: usize = 10_000;
const MAX_THREAD_COUNT: usize = 40;
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

#[track_caller]
fn assert_all_parked() {
    wait_until_parked(TASK_COUNT);
    assert!(support::thread_count() < MAX_THREAD_COUNT, "{} threads", support::thread_count());
    assert!(crate::get_parked_call_count() >= TASK_COUNT as u64);
}

/// Parks [`TASK_COUNT`] tasks in `wait`, calls `release`, and joins them.
#[track_caller]
fn park_and_release(wait: impl Fn(usize) + Sync, release: impl FnOnce()) {
    runtime::scope(|scope| {
        for index in 0..TASK_COUNT {
            let wait = &wait;
            scope.spawn(move || wait(index));
        }
        // A failure must not wait for the tasks.
        let _exit = std::mem::DropGuard::new((), |()| {
            if thread::panicking() {
                std::process::exit(101)
            }
        });
        assert_all_parked();
        release();
    });
}

#[test]
fn sleeps() {
    run_in_child(|| {
        const TIME: libc::timespec = libc::timespec { tv_sec: 1 << 40, tv_nsec: 0 };
        let sleeps: [fn(); 6] = [
            || thread::sleep(LONG_TIMEOUT),
            || _ = unsafe { libc::nanosleep(&TIME, ptr::null_mut()) },
            || _ = unsafe { libc::clock_nanosleep(libc::CLOCK_REALTIME, 0, &TIME, ptr::null_mut()) },
            || _ = unsafe { libc::clock_nanosleep(libc::CLOCK_MONOTONIC, libc::TIMER_ABSTIME, &TIME, ptr::null_mut()) },
            || _ = unsafe { libc::usleep(u32::MAX) },
            || _ = unsafe { libc::sleep(3600) },
        ];
        sleeps.into_iter().cycle().take(TASK_COUNT).for_each(runtime::go);
        assert_all_parked();
    });
}

#[test]
fn std_mutex() {
    run_in_child(|| {
        let counter = Mutex::new(0);
        let guard = counter.lock().unwrap();
        park_and_release(|_| *counter.lock().unwrap() += 1, || drop(guard));
        assert_eq!(*counter.lock().unwrap(), TASK_COUNT);
    });
}

#[test]
fn std_rwlock() {
    run_in_child(|| {
        let lock = RwLock::new(());
        let guard = lock.write().unwrap();
        park_and_release(|index| if index % 2 == 0 { drop(lock.read()) } else { drop(lock.write()) }, || drop(guard));
    });
}

#[test]
fn std_condvar() {
    run_in_child(|| {
        let (is_waiting, condvar) = (Mutex::new(true), Condvar::new());
        let wait = |index: usize| match index % 2 {
            0 => drop(condvar.wait_while(is_waiting.lock().unwrap(), |flag| *flag)),
            _ => drop(condvar.wait_timeout_while(is_waiting.lock().unwrap(), LONG_TIMEOUT, |flag| *flag)),
        };
        park_and_release(wait, || {
            *is_waiting.lock().unwrap() = false;
            condvar.notify_all();
        });
    });
}

#[test]
fn std_mpsc() {
    run_in_child(|| {
        let (sender, receiver) = mpsc::sync_channel(0);
        let receive_all =
            || assert_eq!(receiver.iter().take(TASK_COUNT).sum::<usize>(), (0..TASK_COUNT).sum::<usize>());
        park_and_release(|index| sender.send(index).unwrap(), receive_all);
    });
}

#[test]
fn std_barrier() {
    run_in_child(|| {
        let barrier = Barrier::new(TASK_COUNT + 1);
        park_and_release(|_| _ = barrier.wait(), || _ = barrier.wait());
    });
}

#[test]
fn std_once_lock() {
    run_in_child(|| {
        let cell = OnceLock::new();
        park_and_release(|_| assert_eq!(*cell.wait(), 7), || cell.set(7).unwrap());
    });
}

#[test]
fn std_thread_park() {
    run_in_child(|| {
        let (threads, is_released) = (runtime::sync::Mutex::new(Vec::new()), AtomicBool::new(false));
        let wait = |_| {
            threads.lock().push(thread::current());
            while !is_released.load(SeqCst) {
                thread::park();
            }
        };
        park_and_release(wait, || {
            is_released.store(true, SeqCst);
            threads.lock().iter().for_each(thread::Thread::unpark);
        });
    });
}

#[test]
fn parking_lot_mutex_and_condvar() {
    run_in_child(|| {
        let (is_waiting, condvar) = (parking_lot::Mutex::new(true), parking_lot::Condvar::new());
        let lock = parking_lot::Mutex::new(());
        let guard = lock.lock();
        let wait = |index: usize| match index % 2 {
            0 => drop(lock.lock()),
            _ => condvar.wait_while(&mut is_waiting.lock(), |flag| *flag),
        };
        park_and_release(wait, || {
            drop(guard);
            *is_waiting.lock() = false;
            condvar.notify_all();
        });
    });
}

#[test]
fn crossbeam_channel() {
    run_in_child(|| {
        let (sender, receiver) = crossbeam_channel::bounded::<()>(1);
        park_and_release(|_| assert!(receiver.recv().is_err()), || drop(sender));
    });
}

/// Without preemption and with one thread, only a yield lets the other task run.
#[test]
fn yield_runs_other_tasks() {
    create_child(1).debug("asyncpreemptoff=1").run(|| {
        runtime::set_max_threads(1);
        runtime::run(|| {
            let task = runtime::spawn(|| ());
            let deadline = Instant::now() + Duration::from_secs(20);
            while !task.is_finished() {
                assert!(Instant::now() < deadline, "the spawned task did not run");
                thread::yield_now();
            }
        });
    });
}

/// Each `sched_yield` that reaches the kernel gives the spinning thread a time slice, while the P's other tasks wait.
#[test]
fn yields_rarely_give_a_shared_cpu_away() {
    const YIELDER_COUNT: i64 = 100;
    const YIELD_COUNT: i64 = 50;
    static IS_FINISHED: AtomicBool = AtomicBool::new(false);
    let count_context_switches = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().involuntary_context_switches();
    run_in_child(|| {
        let mut cpus = CpuSet::new();
        cpus.set(sched_getcpu().unwrap()).unwrap();
        // The workers take the main thread's affinity, and the spinner this thread's.
        [Pid::this(), gettid()].into_iter().for_each(|thread| sched_setaffinity(thread, &cpus).unwrap());
        let spinner = thread::spawn(move || {
            while !IS_FINISHED.load(SeqCst) {
                std::hint::spin_loop();
            }
            count_context_switches()
        });
        runtime::run(|| {
            runtime::scope(|scope| {
                for _ in 0..YIELDER_COUNT {
                    scope.spawn(|| (0..YIELD_COUNT).for_each(|_| thread::yield_now()));
                }
            });
        });
        IS_FINISHED.store(true, SeqCst);
        let slice_count = spinner.join().unwrap();
        assert!(slice_count < YIELDER_COUNT * YIELD_COUNT / 5, "the spinner got {slice_count} time slices");
    });
}
