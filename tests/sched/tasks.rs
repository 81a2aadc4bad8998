//! Spawning, joining, sleeping and locking a thread.

use crate::{Flag, MILLISECOND, get_thread_id, join_all, run_in_task_with_procs, spawn_many, tasks_migrate};
use runtime::sync::WaitGroup;
use runtime::{Builder, chan, go, spawn, time, yield_now};
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use support::{run_in_child_process, run_with_proc_counts, wait_until};

#[test]
fn task_runs_once_from_any_spawner() {
    run_with_proc_counts(&[1, 4], || {
        let (group, runs) = (WaitGroup::new(), Arc::new([const { AtomicUsize::new(0) }; 30_000]));
        let spawn_third = |third: usize| {
            for index in third * 10_000..(third + 1) * 10_000 {
                let runs = runs.clone();
                group.go(move || _ = runs[index].fetch_add(1, SeqCst));
            }
        };
        std::thread::scope(|threads| {
            threads.spawn(|| spawn_third(0));
            threads.spawn(|| runtime::run(|| spawn_third(1)));
            runtime::run(|| spawn_third(2));
        });
        group.wait();
        assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1));
        wait_until("no task is alive", || runtime::metrics().tasks == 0);
    });
}

#[test]
fn recursive_fork_and_join_needs_few_stacks() {
    static ALIVE: AtomicUsize = AtomicUsize::new(0);
    static PEAK: AtomicUsize = AtomicUsize::new(0);
    fn count_leaves(depth: u32) -> usize {
        PEAK.fetch_max(ALIVE.fetch_add(1, SeqCst) + 1, SeqCst);
        let count =
            if depth == 0 { 1 } else { join_all(spawn_many(2, |_| move || count_leaves(depth - 1))).iter().sum() };
        ALIVE.fetch_sub(1, SeqCst);
        count
    }
    run_in_task_with_procs(&[1, 4], || {
        let depth = if tasks_migrate() { 16 } else { 7 };
        assert_eq!(count_leaves(depth), 1 << depth);
        // Breadth first, all 65,535 inner nodes would be waiting at once.
        assert!(PEAK.load(SeqCst) < 16_000, "{PEAK:?} tasks had started at once");
    });
}

#[test]
fn panic_is_returned_by_join_and_run() {
    run_in_child_process(|| {
        let payload = spawn(|| std::panic::panic_any(7_u8)).join().unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7_u8));
        let payload = std::panic::catch_unwind(|| runtime::run(|| std::panic::panic_any(8_u8))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&8_u8));
    });
}

#[test]
fn result_is_dropped_once_whether_joined_or_detached() {
    run_in_task_with_procs(&[1, 4], || {
        let token = Arc::new(());
        for round in 0..6000 {
            let (token, padding) = (token.clone(), [round as u8; 300]);
            let task = if round % 2 == 0 { spawn(move || token) } else { spawn(move || (black_box(padding), token).1) };
            match round % 3 {
                0 => drop(task.join()),
                1 => yield_now(),
                _ => {}
            }
        }
        while runtime::metrics().tasks > 1 {
            yield_now();
        }
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn overaligned_closure_keeps_its_alignment() {
    #[repr(align(256))]
    struct Aligned(u8);
    run_in_task_with_procs(&[1], || {
        let value = Aligned(9);
        let returned = spawn(move || black_box(value)).join().unwrap();
        assert_eq!((returned.0, (&raw const returned).addr() % 256), (9, 0));
    });
}

#[test]
fn builder_provides_the_requested_stack_or_an_error() {
    fn consume_stack(depth: usize) -> usize {
        let frame = black_box([1_u8; 4096]);
        if depth == 0 { 0 } else { consume_stack(depth - 1) + usize::from(black_box(&frame)[0]) }
    }
    run_in_task_with_procs(&[1], || {
        assert_eq!(Builder::new().stack_size(64 << 20).spawn(|| consume_stack(3000)).unwrap().join().unwrap(), 3000);
        assert_eq!(Builder::new().stack_size(0).spawn(|| 5).unwrap().join().unwrap(), 5);
        let error = Builder::new().stack_size(usize::MAX).spawn(|| ()).unwrap_err();
        assert!(error.to_string().contains("limit"), "{error}");
    });
}

#[test]
fn sleeps_end_in_order_and_never_early() {
    run_in_task_with_procs(&[1], || {
        let (tx, rx) = chan::unbounded();
        let start = Instant::now() + 300 * MILLISECOND;
        for slot in [3_u32, 0, 4, 1, 2] {
            let tx = tx.clone();
            go(move || {
                time::sleep_until(start + slot * 100 * MILLISECOND);
                tx.send((slot, start.elapsed())).unwrap();
            });
        }
        drop(tx);
        let woken: Vec<(u32, Duration)> = rx.iter().collect();
        assert!(woken.iter().map(|&(slot, _)| slot).eq(0..5), "{woken:?}");
        assert!(woken.iter().all(|&(slot, elapsed)| elapsed >= slot * 100 * MILLISECOND), "{woken:?}");
    });
}

#[test]
fn earlier_timer_interrupts_the_poller() {
    run_with_proc_counts(&[1, 4], || {
        go(|| time::sleep(Duration::from_secs(3600)));
        go(|| time::sleep(Duration::MAX));
        for _ in 0..20 {
            std::thread::sleep(2 * MILLISECOND);
            runtime::run(|| time::sleep(Duration::from_micros(50)));
        }
        assert!(runtime::metrics().tasks >= 2);
    });
}

#[test]
fn idle_runtime_rarely_wakes() {
    fn count_context_switches() -> i64 {
        // SAFETY: all zeroes are a valid `rusage`, and the kernel only fills it in.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage.ru_nvcsw
        }
    }
    run_with_proc_counts(&[4], || {
        let (reader, _writer) = std::io::pipe().unwrap();
        runtime::run(|| {
            join_all(spawn_many(100, |_| yield_now));
            go(|| time::sleep(Duration::from_secs(3600)));
            go(move || _ = std::io::Read::read(&mut &reader, &mut [0]));
            std::mem::forget(crate::connect_to_echo_task());
        });
        wait_until("the blocked reader has lost its P", || runtime::metrics().handoffs > 0);
        std::thread::sleep(200 * MILLISECOND);
        let before = count_context_switches();
        std::thread::sleep(1500 * MILLISECOND);
        let wakeups = count_context_switches() - before;
        assert!(wakeups < 40, "{wakeups} wake-ups");
    });
}

#[test]
fn locked_thread_runs_no_other_task() {
    run_in_task_with_procs(&[1, 4], || {
        let (outer, inner, own) = (runtime::lock_os_thread(), runtime::lock_os_thread(), get_thread_id());
        drop(inner);
        let (tx, rx) = chan::bounded(0);
        let others = spawn_many(8, |_| {
            let tx = tx.clone();
            move || (0..50).for_each(|_| tx.send(get_thread_id()).unwrap())
        });
        for round in 0..400 {
            assert_ne!(rx.recv().unwrap(), own);
            match round % 20 {
                0 => time::sleep(MILLISECOND),
                1 => runtime::blocking(|| std::thread::sleep(2 * MILLISECOND)),
                _ => yield_now(),
            }
            assert_eq!(get_thread_id(), own);
        }
        join_all(others);
        drop(outer);
    });
}

#[test]
fn locked_thread_exits_with_its_task() {
    struct SetOnDrop(Flag);
    impl Drop for SetOnDrop {
        fn drop(&mut self) {
            time::sleep(MILLISECOND);
            self.0.set();
        }
    }
    thread_local!(static LEAKED_VALUE: std::cell::Cell<Option<SetOnDrop>> = const { std::cell::Cell::new(None) });
    run_in_task_with_procs(&[1, 4], || {
        let dropped = Flag::default();
        let value = SetOnDrop(dropped.clone());
        let task = spawn(move || {
            std::mem::forget(runtime::lock_os_thread());
            LEAKED_VALUE.set(Some(value));
            get_thread_id()
        });
        let thread = format!("/proc/self/task/{}", task.join().unwrap());
        wait_until("the thread has exited", || !std::path::Path::new(&thread).exists());
        assert!(dropped.is_set());
        assert_eq!(join_all(spawn_many(100, |index| move || index)).len(), 100);
    });
}
