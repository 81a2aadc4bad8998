//! The scheduler's basic operations.

use std::collections::HashMap;
use std::hint::black_box;
use std::os::unix::process::parent_id;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use harness::*;
use runtime::chan::{self, Sender};
use runtime::sync::{Mutex, WaitGroup};
use runtime::{JoinHandle, go, select};

use crate::{join, spawn_tasks};

static STARTED: LazyLock<WaitGroup> = LazyLock::new(WaitGroup::new);
static FINISHED: LazyLock<WaitGroup> = LazyLock::new(WaitGroup::new);
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub fn spawn(n: usize) -> f64 {
    let waves = split_count(n, 1000);
    let start = Instant::now();
    for _ in 0..waves {
        FINISHED.add(1000);
        for _ in 0..1000 {
            go(|| {
                COUNT.fetch_add(1, Relaxed);
                FINISHED.done();
            });
        }
        FINISHED.wait();
    }
    assert_eq!(COUNT.swap(0, Relaxed), waves * 1000);
    elapsed_ns_per(start, waves * 1000)
}

fn skynet_node(first: usize, size: usize) -> JoinHandle<usize> {
    runtime::spawn(move || {
        if size == 1 {
            return first;
        }
        let children: [_; 10] = std::array::from_fn(|i| skynet_node(first + i * (size / 10), size / 10));
        join(children)
    })
}

pub fn skynet(n: usize) -> f64 {
    let start = Instant::now();
    assert_eq!(skynet_node(0, n).join().unwrap(), sum_range(n));
    elapsed_ms(start)
}

pub fn yields(n: usize) -> f64 {
    let each = split_count(n, 100);
    let start = Instant::now();
    let tasks = spawn_tasks(100, |_| {
        move || {
            let mut done = 0;
            for _ in 0..each {
                runtime::yield_now();
                done += 1;
            }
            done
        }
    });
    assert_eq!(join(tasks), each * 100);
    elapsed_ns_per(start, each * 100)
}

/// Passes one token around `size` tasks, the caller among them; ns per lap.
pub fn ring(size: usize, capacity: usize, laps: usize) -> f64 {
    time_ring(size, capacity, 0, laps)
}

/// Nanoseconds for each hop round `size` tasks that have all started.
pub fn large_ring(size: usize) -> f64 {
    time_ring(size, 1, 1, 500_000_usize.div_ceil(size)) / size as f64
}

fn time_ring(size: usize, capacity: usize, untimed_laps: usize, laps: usize) -> f64 {
    let (head, mut tail) = chan::bounded(capacity);
    for _ in 1..size {
        let (tx, next) = chan::bounded(capacity);
        let rx = std::mem::replace(&mut tail, next);
        go(move || rx.iter().for_each(|v| tx.send(v + 1).unwrap()));
    }
    let mut token = 0;
    let mut run_laps = |lap_count: usize| {
        for _ in 0..lap_count {
            head.send(token + 1).unwrap();
            token = tail.recv().unwrap();
        }
    };
    run_laps(untimed_laps);
    let start = Instant::now();
    run_laps(laps);
    let result = elapsed_ns_per(start, laps);
    drop(head);
    tail.recv().unwrap_err();
    assert_eq!(token, (untimed_laps + laps) * size);
    result
}

pub fn make_producer(tx: Sender<usize>, n: usize) -> impl FnOnce() -> usize {
    move || {
        for v in 0..n {
            tx.send(v).unwrap();
        }
        n
    }
}

pub fn mpmc(n: usize) -> f64 {
    let each = split_count(n, 4);
    let (tx, rx) = chan::bounded(128);
    let start = Instant::now();
    let producers = spawn_tasks(4, |_| make_producer(tx.clone(), each));
    let consumers = spawn_tasks(4, |_| {
        let rx = rx.clone();
        move || rx.iter().sum()
    });
    join(producers);
    drop(tx);
    assert_eq!(join(consumers), 4 * sum_range(each));
    elapsed_ns_per(start, each * 4)
}

/// The senders outlive the loop: a closed channel would always be ready.
pub fn select_four(n: usize) -> f64 {
    let each = split_count(n, 4);
    let (txs, rxs): (Vec<_>, Vec<_>) = (0..4).map(|_| chan::bounded(16)).unzip();
    let start = Instant::now();
    let producers = spawn_tasks(4, |i| make_producer(txs[i].clone(), each));
    let mut sum = 0;
    for _ in 0..each * 4 {
        sum += select! {
            recv(rxs[0]) -> v => v.unwrap(),
            recv(rxs[1]) -> v => v.unwrap(),
            recv(rxs[2]) -> v => v.unwrap(),
            recv(rxs[3]) -> v => v.unwrap(),
        };
    }
    join(producers);
    assert_eq!(sum, 4 * sum_range(each));
    elapsed_ns_per(start, each * 4)
}

pub fn mutex(n: usize) -> f64 {
    let each = split_count(n, 100);
    let count = Arc::new(Mutex::new(0));
    let start = Instant::now();
    join(spawn_tasks(100, |_| {
        let count = count.clone();
        move || {
            for _ in 0..each {
                *count.lock() += 1;
            }
            0
        }
    }));
    assert_eq!(*count.lock(), each * 100);
    elapsed_ns_per(start, each * 100)
}

/// Starts `n` tasks that wait on one channel until it closes.
fn park_tasks(n: usize) -> Sender<()> {
    let (release_signal, rx) = chan::bounded(0);
    STARTED.add(n);
    FINISHED.add(n);
    for _ in 0..n {
        let rx = rx.clone();
        go(move || {
            STARTED.done();
            rx.recv().unwrap_err();
            COUNT.fetch_add(1, Relaxed);
            FINISHED.done();
        });
    }
    STARTED.wait();
    release_signal
}

fn release(release_signal: Sender<()>, n: usize) {
    assert_eq!(COUNT.load(Relaxed), 0);
    drop(release_signal);
    FINISHED.wait();
    assert_eq!(COUNT.load(Relaxed), n);
}

pub fn parked_mem(n: usize) -> f64 {
    let before = get_memory_bytes();
    let release_signal = park_tasks(n);
    let grown = get_memory_bytes() - before;
    release(release_signal, n);
    grown / n as f64
}

pub fn parked_time(n: usize) -> f64 {
    let start = Instant::now();
    release(park_tasks(n), n);
    elapsed_ns_per(start, n)
}

/// Bytes for each task that has been spawned and has not started.
///
/// No scheduler can be told to hold tasks back, so the few that start early join in the spawning.
pub fn unstarted_mem(n: usize) -> f64 {
    static REMAINING_SPAWNS: AtomicUsize = AtomicUsize::new(0);
    static MEMORY_AND_STARTED: std::sync::OnceLock<(f64, usize)> = std::sync::OnceLock::new();
    fn task() {
        COUNT.fetch_add(1, Relaxed);
        while let Ok(left) = REMAINING_SPAWNS.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
            if left == 1 {
                MEMORY_AND_STARTED.set((get_memory_bytes(), COUNT.load(Relaxed))).unwrap();
            }
            go(task);
        }
        FINISHED.done();
    }
    let before = get_memory_bytes();
    REMAINING_SPAWNS.store(n, Relaxed);
    FINISHED.add(n + 1);
    go(task);
    FINISHED.wait();
    assert_eq!(COUNT.load(Relaxed), n + 1);
    let (peak, started) = MEMORY_AND_STARTED.get().unwrap();
    (peak - before) / (n + 1 - started).max(1) as f64
}

pub fn short_syscall(n: usize) -> f64 {
    let parent = parent_id() as usize;
    let start = Instant::now();
    let sum: usize = (0..n).map(|_| runtime::blocking(parent_id) as usize).sum();
    assert_eq!(sum, parent * n);
    elapsed_ns_per(start, n)
}

pub fn fibs(n: usize) -> f64 {
    let start = Instant::now();
    assert_eq!(join(spawn_tasks(64, |_| move || fib(black_box(n)))), 64 * fib_expected(n));
    elapsed_ms(start)
}

/// 64 tasks that each allocate for several time slices: each builds `n` maps of 1,000 strings.
pub fn string_maps(n: usize) -> f64 {
    let build_map = |_| (0..1000).map(|key: usize| (key.to_string(), key)).collect::<HashMap<String, usize>>().len();
    let start = Instant::now();
    assert_eq!(join(spawn_tasks(64, |_| move || (0..n).map(build_map).sum())), 64 * n * 1000);
    elapsed_ms(start)
}
