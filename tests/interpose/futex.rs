//! Futex operations between tasks and threads.

use crate::{MILLISECOND, create_child, get_parked_call_count, run_in_child, run_in_task, wait_until_parked};
use libc::{FUTEX_PRIVATE_FLAG, SYS_futex, c_int, c_long};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, mpsc};
use std::time::Duration;
use std::{ptr, thread};

pub fn wait(word: &AtomicU32, expected: u32) -> c_long {
    unsafe { libc::syscall(SYS_futex, word, libc::FUTEX_WAIT | FUTEX_PRIVATE_FLAG, expected, ptr::null::<()>()) }
}

pub fn wake(word: &AtomicU32, limit: c_int) -> c_long {
    unsafe { libc::syscall(SYS_futex, word, libc::FUTEX_WAKE | FUTEX_PRIVATE_FLAG, limit) }
}

#[test]
fn wake_returns_the_count_and_serves_the_oldest_waiters() {
    run_in_child(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        let spawn_waiter = |index: usize| {
            let task = runtime::spawn(|| wait(&WORD, 0));
            wait_until_parked(index + 1);
            task
        };
        let mut tasks = (0..6).map(spawn_waiter).collect::<Vec<_>>().into_iter();
        // The kernel wakes one waiter for a limit of 0.
        for (limit, expected_count) in [(2, 2), (0, 1), (c_int::MAX, 3), (1, 0)] {
            assert_eq!(wake(&WORD, limit), expected_count);
            tasks.by_ref().take(expected_count as usize).for_each(|task| assert_eq!(task.join().unwrap(), 0));
        }
    });
}

#[test]
fn wake_does_not_starve_a_thread_behind_tasks() {
    run_in_child(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        runtime::go(|| {
            loop {
                wait(&WORD, 0);
            }
        });
        let thread = thread::spawn(|| wait(&WORD, 0));
        support::wait_until("the thread is woken", || {
            wait_until_parked(1);
            assert_eq!(wake(&WORD, 1), 1);
            thread.is_finished()
        });
    });
}

#[test]
fn requeue_and_wake_op_reach_tasks() {
    run_in_child(|| {
        static WORDS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
        for (operation, index) in [(libc::FUTEX_REQUEUE, 0), (libc::FUTEX_CMP_REQUEUE, 0), (libc::FUTEX_WAKE_OP, 1)] {
            let task = runtime::spawn(move || wait(&WORDS[index], 0));
            wait_until_parked(1);
            let count =
                unsafe { libc::syscall(SYS_futex, &WORDS[0], operation | FUTEX_PRIVATE_FLAG, 1, 1, &WORDS[1], 0) };
            assert_eq!((count, task.join().unwrap()), (1, 0), "operation {operation}");
        }
    });
}

#[test]
fn shared_futex_waits_in_the_kernel() {
    run_in_child(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        let task = runtime::spawn(|| unsafe { libc::syscall(SYS_futex, &WORD, libc::FUTEX_WAIT, 0, 0usize) });
        support::wait_until("the kernel has the waiter", || unsafe {
            libc::syscall(SYS_futex, &WORD, libc::FUTEX_WAKE, 1) == 1
        });
        assert_eq!((task.join().unwrap(), get_parked_call_count()), (0, 0));
    });
}

/// To the table, a store without a wake is the same as a store and a raw wake.
#[test]
fn sweep_delivers_a_wake_that_bypassed_the_hook_and_no_other() {
    run_in_child(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        static STATE: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
        static WAKEUP_COUNT: AtomicUsize = AtomicUsize::new(0);
        for _ in 0..3 {
            runtime::go(|| {
                drop(STATE.1.wait(STATE.0.lock().unwrap()));
                WAKEUP_COUNT.fetch_add(1, SeqCst);
            });
        }
        let task = runtime::spawn(|| wait(&WORD, 0));
        wait_until_parked(4);
        STATE.1.notify_one();
        WORD.store(1, SeqCst);
        assert_eq!(task.join().unwrap(), 0);
        support::wait_until("the notified task has ended", || runtime::metrics().tasks <= 2);
        assert_eq!(WAKEUP_COUNT.load(SeqCst), 1);
    });
}

#[test]
fn sweep_tolerates_an_unmapped_word() {
    run_in_child(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = unsafe { libc::mmap(ptr::null_mut(), 1, libc::PROT_READ, flags, -1, 0) };
        let address = page.expose_provenance();
        runtime::go(move || _ = unsafe { libc::syscall(SYS_futex, address, FUTEX_PRIVATE_FLAG, 0, 0usize) });
        wait_until_parked(1);
        assert_eq!(unsafe { libc::mprotect(page, 1, libc::PROT_NONE) }, 0);
        let task = runtime::spawn(|| wait(&WORD, 0));
        wait_until_parked(2);
        WORD.store(1, SeqCst);
        assert_eq!(task.join().unwrap(), 0);
    });
}

/// With the runtime's queues, timers and stacks under load too, since their locks must not depend on the table.
#[test]
fn locks_shared_by_tasks_and_threads_lose_no_wakeup() {
    const ROUND_COUNT: usize = 300;
    for proc_count in [1, 4] {
        create_child(proc_count).run(|| {
            let (std_counter, parking_lot_counter) = (Mutex::new(0), parking_lot::Mutex::new(0));
            let (sender, receiver) = mpsc::sync_channel(1);
            let contend = || {
                for round in 0..ROUND_COUNT {
                    let mut guards = (std_counter.lock().unwrap(), parking_lot_counter.lock());
                    (*guards.0, *guards.1) = (*guards.0 + 1, *guards.1 + 1);
                    if round % 50 == 0 {
                        thread::sleep(Duration::from_micros(50));
                    }
                    drop(guards);
                    *parking_lot_counter.lock() += 1;
                    runtime::go(|| ());
                    sender.send(()).unwrap();
                }
            };
            thread::scope(|threads| {
                (0..2).for_each(|_| _ = threads.spawn(contend));
                threads.spawn(|| runtime::scope(|tasks| (0..18).for_each(|_| _ = tasks.spawn(contend))));
                run_in_task(move || {
                    let mut count = 0;
                    while count < 20 * ROUND_COUNT {
                        match receiver.recv_timeout(MILLISECOND / 20) {
                            Ok(()) => count += 1,
                            // On a slow CPU the timeout expires before the wait starts.
                            Err(_) => runtime::yield_now(),
                        }
                    }
                });
            });
            assert_eq!(
                (*std_counter.lock().unwrap(), *parking_lot_counter.lock()),
                (20 * ROUND_COUNT, 40 * ROUND_COUNT)
            );
        });
    }
}
