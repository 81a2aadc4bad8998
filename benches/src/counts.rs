//! The operations of the `counts` group. Each performs `n` operations, with a load that does not depend on the P count.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use harness::{compute_digest, elapsed_ns_per, millis, split_count};
use runtime::net::UdpSocket;

use crate::{join, spawn_tasks};

/// Returns the nanoseconds for one operation. The driver ignores that, and counts from outside the process.
pub fn run(operation: &str, n: usize) -> f64 {
    let start = Instant::now();
    match operation {
        "join" | "round_trip" | "tcp" => _ = crate::run(operation, n),
        "yield" => yield_in_four_tasks(n),
        "sleep" => (0..n).for_each(|_| runtime::time::sleep(Duration::from_micros(50))),
        "external_wake" => run_on_external_thread(move || _ = crate::run("round_trip", n)),
        "idle_search" => run_on_external_thread(move || spawn_into_idle_runtime(n)),
        "socket" => (0..n).for_each(|_| drop(UdpSocket::bind("127.0.0.1:0").unwrap())),
        "monitor" => {
            let deadline = start + millis(n);
            assert_eq!(join(spawn_tasks(2, |_| move || repeat_load(deadline))), 2);
        }
        _ => panic!("unknown operation {operation:?}"),
    }
    elapsed_ns_per(start, n)
}

fn yield_in_four_tasks(n: usize) {
    let yield_count = split_count(n, 4);
    let task = move || (0..yield_count).inspect(|_| runtime::yield_now()).count();
    assert_eq!(join(spawn_tasks(4, |_| task)), 4 * yield_count);
}

/// The calling task parks meanwhile, so it holds no P.
fn run_on_external_thread(body: impl FnOnce() + Send + 'static) {
    let (sender, receiver) = runtime::chan::bounded(1);
    // The driver does not count the system calls of a thread that has the process's name.
    let builder = thread::Builder::new().name("external".to_owned());
    let run_and_notify = move || {
        body();
        sender.send(()).unwrap();
    };
    builder.spawn(run_and_notify).unwrap();
    receiver.recv().unwrap();
}

/// Each spawn wakes a worker, which runs the empty task, searches for another and parks.
fn spawn_into_idle_runtime(n: usize) {
    for _ in 0..n {
        runtime::go(|| ());
        thread::sleep(millis(1));
    }
}

/// Computes until `deadline`, and yields about every 20 µs.
fn repeat_load(deadline: Instant) -> usize {
    while Instant::now() < deadline {
        run_excluded_load();
        runtime::yield_now();
    }
    1
}

/// The driver leaves out the instructions of each thread that calls the function of this name,
/// [`harness::catalog::EXCLUDED_FUNCTION`]. Callgrind would not notice a thread that only resumes inside it.
#[inline(never)]
fn run_excluded_load() {
    black_box(compute_digest(black_box(1), 10_000));
}
