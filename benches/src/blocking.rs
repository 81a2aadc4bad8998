//! Workloads on the blocking primitives of other crates. They run unchanged on OS threads, and in tasks under
//! `park_blocking_calls!`.

use harness::{elapsed_ns_per, split_count};
use std::hint::black_box;
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::time::Instant;

const CONTENDER_COUNT: usize = 8;

/// Calls `body` with each index below `count`, concurrently, and waits for all calls.
pub type RunConcurrently = fn(count: usize, body: &(dyn Fn(usize) + Sync));

pub fn run_in_tasks(count: usize, body: &(dyn Fn(usize) + Sync)) {
    runtime::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || body(index))));
}

pub fn run_on_threads(count: usize, body: &(dyn Fn(usize) + Sync)) {
    std::thread::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || body(index))));
}

/// Makes `$n` round trips through two channels from `$create`.
macro_rules! exchange_messages {
    ($run:expr, $n:expr, $create:expr) => {{
        let [(request_sender, requests), (reply_sender, replies)] = [$create, $create];
        let endpoints = [Mutex::new((request_sender, replies)), Mutex::new((reply_sender, requests))];
        $run(2, &|index| {
            let (sender, receiver) = &*endpoints[index].lock().unwrap();
            for value in 0..$n {
                if index == 0 {
                    sender.send(value).unwrap();
                    assert_eq!(receiver.recv().unwrap(), value);
                } else {
                    sender.send(receiver.recv().unwrap()).unwrap();
                }
            }
        });
    }};
}

/// Returns the nanoseconds for one of `n` operations, or `None` if there is no such workload.
pub fn run(workload: &str, n: usize, run_concurrently: RunConcurrently) -> Option<f64> {
    let count_per_contender = split_count(n, CONTENDER_COUNT);
    let total_count = count_per_contender * CONTENDER_COUNT;
    let contend = |operation: &(dyn Fn(usize) + Sync)| {
        run_concurrently(CONTENDER_COUNT, &|_| (0..count_per_contender).for_each(operation));
    };
    let start = Instant::now();
    match workload {
        "std_condvar" => alternate_with_std_condvar(n, run_concurrently),
        "std_mpsc" => exchange_messages!(run_concurrently, n, mpsc::channel()),
        "std_mpsc_bounded0" => exchange_messages!(run_concurrently, n, mpsc::sync_channel(0)),
        "parking_lot_condvar" => alternate_with_parking_lot_condvar(n, run_concurrently),
        "crossbeam_bounded0" => exchange_messages!(run_concurrently, n, crossbeam_channel::bounded(0)),
        "crossbeam_bounded1" => exchange_messages!(run_concurrently, n, crossbeam_channel::bounded(1)),
        "crossbeam_unbounded" => exchange_messages!(run_concurrently, n, crossbeam_channel::unbounded()),
        "std_mutex" => {
            let counter = Mutex::new(0);
            contend(&|_| *counter.lock().unwrap() += 1);
            assert_eq!(counter.into_inner().unwrap(), total_count);
        }
        "parking_lot_mutex" => {
            let counter = parking_lot::Mutex::new(0);
            contend(&|_| *counter.lock() += 1);
            assert_eq!(counter.into_inner(), total_count);
        }
        "std_rwlock" => {
            let counter = RwLock::new(0);
            contend(&|index| match index % 8 {
                0 => *counter.write().unwrap() += 1,
                _ => _ = black_box(*counter.read().unwrap()),
            });
            assert_eq!(counter.into_inner().unwrap(), count_per_contender.div_ceil(8) * CONTENDER_COUNT);
        }
        "std_barrier" => {
            let barrier = Barrier::new(CONTENDER_COUNT);
            contend(&|_| _ = barrier.wait());
        }
        // Calls that do not wait, from a thread in both peers.
        "thread_futex_wake" => {
            let condvar = Condvar::new();
            run_on_threads(1, &|_| (0..n).for_each(|_| condvar.notify_one()));
        }
        "thread_pthread_mutex" => run_on_threads(1, &|_| lock_pthread_mutex(n)),
        _ => return crate::descriptors::run(workload, n, run_concurrently),
    }
    Some(elapsed_ns_per(start, n))
}

fn alternate_with_std_condvar(n: usize, run_concurrently: RunConcurrently) {
    let (step, condvar) = (Mutex::new(0), Condvar::new());
    run_concurrently(2, &|index| {
        for _ in 0..n {
            *condvar.wait_while(step.lock().unwrap(), |step| *step % 2 != index).unwrap() += 1;
            condvar.notify_one();
        }
    });
    assert_eq!(step.into_inner().unwrap(), 2 * n);
}

fn alternate_with_parking_lot_condvar(n: usize, run_concurrently: RunConcurrently) {
    let (step, condvar) = (parking_lot::Mutex::new(0), parking_lot::Condvar::new());
    run_concurrently(2, &|index| {
        for _ in 0..n {
            let mut guard = step.lock();
            condvar.wait_while(&mut guard, |step| *step % 2 != index);
            *guard += 1;
            drop(guard);
            condvar.notify_one();
        }
    });
    assert_eq!(step.into_inner(), 2 * n);
}

/// Makes `n` calls, half of them locks and half unlocks.
fn lock_pthread_mutex(n: usize) {
    let mut mutex = libc::PTHREAD_MUTEX_INITIALIZER;
    for _ in 0..split_count(n, 2) {
        // SAFETY: the mutex is initialized, does not move, and is unlocked by its holder.
        let statuses = unsafe { (libc::pthread_mutex_lock(&mut mutex), libc::pthread_mutex_unlock(&mut mutex)) };
        assert!(statuses == (0, 0));
    }
}
