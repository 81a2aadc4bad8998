//! `park_blocking_calls!`. Every test runs in a child process, because it counts threads or parked calls.

#![cfg(target_env = "gnu")]
// Each `unsafe` block is a libc call on the test's own valid data.
#![allow(clippy::undocumented_unsafe_blocks)]

mod allocator;
mod capacity;
#[path = "../process/children.rs"]
mod children;
mod descriptors;
mod diagnostics;
mod differential;
mod futex;
mod libraries;
mod restrictions;
mod signals;
mod virtual_time;

use std::time::Duration;
use support::Child;

runtime::park_blocking_calls!(allocator: allocator::BlockingAlloc = allocator::BlockingAlloc);

const MILLISECOND: Duration = Duration::from_millis(1);

/// A child process in which calls park, whatever `RUNTIME_DEBUG` the test suite runs with.
fn create_child(proc_count: usize) -> Child {
    Child::new().procs(proc_count).debug("owntls=1,parkcalls=1")
}

/// Runs `body` in a child process with 2 Ps.
#[track_caller]
fn run_in_child(body: impl FnOnce()) {
    create_child(2).run(body);
}

/// Runs `body` in a task that is not the main task.
fn run_in_task<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    runtime::scope(|scope| scope.spawn(body).join().unwrap())
}

fn get_parked_call_count() -> u64 {
    runtime::metrics().parked_calls
}

/// Runs `body` in a task, and returns how many calls parked meanwhile.
fn count_parked_calls(body: impl FnOnce() + Send) -> u64 {
    let initial_count = get_parked_call_count();
    run_in_task(body);
    get_parked_call_count() - initial_count
}

/// Call it outside a task. `waiting` alone also counts a task that a worker has dequeued and not yet run.
#[track_caller]
fn wait_until_parked(task_count: usize) {
    support::wait_until("the tasks are parked", || {
        let metrics = runtime::metrics();
        metrics.waiting == task_count && metrics.runnable == 0 && metrics.idle_procs == metrics.procs
    });
}

extern "C" fn sleep_briefly() {
    std::thread::sleep(MILLISECOND);
}
