//! The workloads on this runtime. Most have an equivalent of the same name in `go/`, and each checks its own result.

mod basics;
pub mod blocking;
mod counts;
mod descriptors;
mod features;
mod floors;
mod latency;
mod network;
mod programs;

use harness::catalog::COUNT_PREFIX;
use harness::{block, spin, split_count};
use runtime::JoinHandle;

/// Runs one round of `workload` on the calling task or thread, and returns its figure.
pub fn run(workload: &str, n: usize) -> f64 {
    match workload {
        "spawn" => basics::spawn(n),
        "skynet" => basics::skynet(n),
        "yield" => basics::yields(n),
        "pingpong" => basics::ring(2, 0, n),
        "ring" => basics::ring(1000, 1, split_count(n, 1000)) / 1000.0,
        "mpmc" => basics::mpmc(n),
        "select" => basics::select_four(n),
        "mutex" => basics::mutex(n),
        "large_ring" => basics::large_ring(n),
        "parked_mem" => basics::parked_mem(n),
        "parked_time" => basics::parked_time(n),
        "stacks_floor" => floors::stacks_floor(n),
        "resume_floor" => floors::resume_floor(n),
        "unstarted_mem" => basics::unstarted_mem(n),
        "short_syscall" => basics::short_syscall(n),
        "fib" => basics::fibs(n),
        "string_maps" => basics::string_maps(n),
        "echo" => network::echo(n),
        "fan_out" => network::fan_out(n),
        "echo_yielding" => network::echo_yielding(n),
        "sleep" => latency::sleep(n),
        "short_sleep" => latency::short_sleep(n),
        "sleepers_cpu" => latency::sleepers_cpu(n),
        "sleepers_floor" => latency::sleepers_floor(n),
        "tickers" => latency::tickers(n),
        "spinners" => latency::spinners(n),
        "hog_latency" => latency::sleep_under_load(n, 2, spin),
        "pairs_latency" => latency::sleep_under_load(n, 100, || _ = basics::ring(2, 0, 10_000)),
        // `block` is a plain `std::thread::sleep`: the runtime is not told.
        "block_latency" => latency::sleep_under_load(n, 4, block),
        "behind_declared" => latency::behind_blocking(n, runtime::blocking),
        "behind_undeclared" => latency::behind_blocking(n, |call| call()),
        "declared_loop" => latency::loop_over_calls(n, blocking::run_in_tasks, runtime::blocking).0,
        "declared_loop_cpu" => latency::loop_over_calls(n, blocking::run_in_tasks, runtime::blocking).1,
        "undeclared_loop" => latency::loop_over_calls(n, blocking::run_in_tasks, |call| call()).0,
        "undeclared_loop_cpu" => latency::loop_over_calls(n, blocking::run_in_tasks, |call| call()).1,
        "thread_loop_cpu" => latency::loop_over_calls(n, blocking::run_on_threads, |call| call()).1,
        "behind_waker" => latency::behind_waker(n),
        _ if let Some(operation) = workload.strip_prefix(COUNT_PREFIX) => counts::run(operation, n),
        _ => programs::run(workload, n)
            .or_else(|| features::run(workload, n))
            .or_else(|| blocking::run(workload, n, blocking::run_on_threads))
            .expect("unknown workload"),
    }
}

fn spawn_tasks<T, F>(k: usize, task: impl FnMut(usize) -> F) -> Vec<JoinHandle<T>>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    (0..k).map(task).map(runtime::spawn).collect()
}

fn join(handles: impl IntoIterator<Item = JoinHandle<usize>>) -> usize {
    handles.into_iter().map(|handle| handle.join().unwrap()).sum()
}
