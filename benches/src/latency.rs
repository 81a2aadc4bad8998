//! How late tasks run, and how much CPU waiting and spinning take.

use std::thread;
use std::time::{Duration, Instant};

use harness::*;
use runtime::{chan, time};

use crate::blocking::{RunConcurrently, run_on_threads};
use crate::{join, spawn_tasks};

fn measure_sleep_delay(requested: Duration) -> Duration {
    let start = Instant::now();
    time::sleep(requested);
    measure_oversleep(start, requested)
}

pub fn sleep(n: usize) -> f64 {
    let tasks = spawn_tasks(n, |i| move || [millis(i % 10 + 1); 10].map(measure_sleep_delay));
    p99_us(tasks.into_iter().flat_map(|task| task.join().unwrap()).collect())
}

pub fn short_sleep(n: usize) -> f64 {
    median_us((0..n).map(|_| measure_sleep_delay(Duration::from_micros(50))).collect())
}

/// Takes samples for `n` ms, while `per_proc` tasks for each P repeat `background_load`.
pub fn sample_under_load(
    n: usize,
    per_proc: usize,
    background_load: fn(),
    sample: impl Fn() -> Duration,
) -> Vec<Duration> {
    let tasks = per_proc * runtime::max_procs();
    let end = Instant::now() + millis(n);
    let others = spawn_tasks(tasks, |_| move || repeat_until(end, background_load));
    let mut samples = Vec::with_capacity(n);
    while samples.is_empty() || Instant::now() < end {
        samples.push(sample());
    }
    assert_eq!(join(others), tasks);
    samples
}

/// How late sleeps of 1 ms end under `background_load`.
pub fn sleep_under_load(n: usize, per_proc: usize, background_load: fn()) -> f64 {
    p99_us(sample_under_load(n, per_proc, background_load, || measure_sleep_delay(millis(1))))
}

/// The cores that `tasks` tasks use over `n` ms. Each is given its index and the time to end.
fn measure_cores_used(n: usize, tasks: usize, task: fn(usize, Instant) -> usize) -> f64 {
    let (start, cpu_before) = (Instant::now(), get_cpu_time());
    assert_eq!(join(spawn_tasks(tasks, |i| move || task(i, start + millis(n)))), tasks);
    (get_cpu_time() - cpu_before).div_duration_f64(start.elapsed())
}

pub fn spinners(n: usize) -> f64 {
    measure_cores_used(n, 8, |_, end| repeat_until(end, spin))
}

/// Fifty tasks sleep 10 ms at a time, 200 µs apart.
pub fn sleepers_cpu(n: usize) -> f64 {
    100.0
        * measure_cores_used(n, 50, |i, end| {
            time::sleep(Duration::from_micros(200) * i as u32);
            repeat_until(end, || time::sleep(millis(10)))
        })
}

/// The floor of `sleepers_cpu`: one OS thread, without the runtime, that wakes as often.
pub fn sleepers_floor(n: usize) -> f64 {
    let (start, cpu_before) = (Instant::now(), get_cpu_time());
    let wake_count = 5 * n as u32;
    let sleep_until = |index: u32| thread::sleep((index * Duration::from_micros(200)).saturating_sub(start.elapsed()));
    run_on_threads(1, &|_| (1..=wake_count).for_each(sleep_until));
    100.0 * (get_cpu_time() - cpu_before).div_duration_f64(start.elapsed())
}

/// 64 tasks or threads make `n` kernel sleeps of 300 µs in all, through `run_blocking`. Returns the elapsed time and the
/// CPU time for each, in nanoseconds.
pub fn loop_over_calls(n: usize, run_concurrently: RunConcurrently, run_blocking: fn(fn())) -> (f64, f64) {
    const CALLER_COUNT: usize = 64;
    let (start, cpu_before, count_per_caller) = (Instant::now(), get_cpu_time(), split_count(n, CALLER_COUNT));
    let block = || thread::sleep(Duration::from_micros(300));
    run_concurrently(CALLER_COUNT, &|_| (0..count_per_caller).for_each(|_| run_blocking(block)));
    let call_count = count_per_caller * CALLER_COUNT;
    (elapsed_ns_per(start, call_count), (get_cpu_time() - cpu_before).as_nanos() as f64 / call_count as f64)
}

/// A thousand tasks each take `n` ticks of a 1 ms ticker of their own.
pub fn tickers(n: usize) -> f64 {
    let (start, cpu_before) = (Instant::now(), get_cpu_time());
    assert_eq!(join(spawn_tasks(1000, |_| move || time::Ticker::new(millis(1)).iter().take(n).count())), 1000 * n);
    assert!(start.elapsed() >= millis(n), "ticks came early");
    (get_cpu_time() - cpu_before).as_nanos() as f64 / (1000 * n) as f64
}

/// How long a new task waits to start when its spawner goes straight into a 5 ms kernel sleep, through `run_blocking`.
pub fn behind_blocking(n: usize, run_blocking: fn(fn())) -> f64 {
    let block = || thread::sleep(millis(5));
    let delay = |_| {
        let start = Instant::now();
        let task = runtime::spawn(move || start.elapsed());
        run_blocking(block);
        task.join().unwrap()
    };
    median_us((0..n).map(delay).collect())
}

/// How long a woken task waits to run when its waker computes for another millisecond.
pub fn behind_waker(n: usize) -> f64 {
    let (tx, rx) = chan::bounded::<Instant>(0);
    let woken = runtime::spawn(move || rx.iter().map(|sent| sent.elapsed()).collect::<Vec<Duration>>());
    for _ in 0..n {
        time::sleep(millis(1));
        tx.send(Instant::now()).unwrap();
        repeat_until(Instant::now() + millis(1), || {});
    }
    drop(tx);
    let delays = woken.join().unwrap();
    assert_eq!(delays.len(), n);
    median_us(delays)
}
