//! What the Rust peers share: the list of workloads, the command line and the arithmetic.
//!
//! A peer is run as `PROG WORKLOAD PROCS N`, checks its own result, and prints one line, `WORKLOAD VALUE UNIT`. Lower
//! is better. [`catalog::Size`] says what N means.

pub mod catalog;
mod command_line;

use std::hint::black_box;
use std::time::{Duration, Instant};

use nix::time::ClockId;

pub use command_line::{Args, exit_not_applicable};

/// User and system time of all threads so far.
pub fn get_cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap().into()
}

pub fn split_count(n: usize, parts: usize) -> usize {
    (n / parts).max(1)
}

pub fn sum_range(n: usize) -> usize {
    n * (n - 1) / 2
}

pub fn millis(n: usize) -> Duration {
    Duration::from_millis(n as u64)
}

pub fn elapsed_ns_per(start: Instant, n: usize) -> f64 {
    start.elapsed().as_nanos() as f64 / n as f64
}

pub fn elapsed_ms(start: Instant) -> f64 {
    elapsed_ns_per(start, 1_000_000)
}

pub fn measure_oversleep(start: Instant, requested: Duration) -> Duration {
    start.elapsed().checked_sub(requested).expect("a sleep ended early")
}

pub fn p99_us(delays: Vec<Duration>) -> f64 {
    percentile_us(delays, 99)
}

pub fn median_us(delays: Vec<Duration>) -> f64 {
    percentile_us(delays, 50)
}

fn percentile_us(mut delays: Vec<Duration>, percent: usize) -> f64 {
    delays.sort_unstable();
    delays[(delays.len() * percent).div_ceil(100) - 1].as_nanos() as f64 / 1e3
}

/// VmRSS + VmPTE in bytes.
pub fn get_memory_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let lines = status.lines().filter(|l| l.starts_with("VmRSS:") || l.starts_with("VmPTE:"));
    lines.map(|l| l.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0).sum()
}

/// The `i`th echo request.
pub fn make_request(i: usize) -> [u8; 64] {
    let mut bytes = [0; 64];
    (bytes[0], bytes[63]) = (i as u8, i as u8);
    bytes
}

/// A 32-bit digest of `value`. Each round depends on the previous one, about 2 ns, so that no compiler can vectorize it.
#[inline(never)]
pub fn compute_digest(value: usize, rounds: usize) -> usize {
    let mut x = (value as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    for _ in 0..rounds {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
    }
    (x >> 32) as usize
}

pub fn spin() {
    black_box(compute_digest(black_box(1), 100_000));
}

pub fn block() {
    std::thread::sleep(millis(20));
}

/// Repeats `background_load` until `end` without yielding; returns 1.
pub fn repeat_until(end: Instant, background_load: fn()) -> usize {
    while Instant::now() < end {
        background_load();
    }
    1
}

pub fn fib(n: usize) -> usize {
    if n < 2 {
        return n;
    }
    fib(n - 1) + fib(n - 2)
}

pub fn fib_expected(n: usize) -> usize {
    (0..n).fold((0, 1), |(a, b), _| (b, a + b)).0
}
