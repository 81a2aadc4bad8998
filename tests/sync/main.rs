//! Locks, scopes, timers and contexts. A test that sets the P count or measures the process runs in a child process.

mod condvar;
mod context;
mod err_group;
mod mutex;
mod rendezvous;
mod rwlock;
mod scope;
mod semaphore;
mod time;

use std::time::{Duration, Instant};
use support::tasks_migrate;

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);
/// The largest memory growth that counts as flat.
const MAX_GROWTH_BYTES: usize = 4 << 20;

/// Runs `body` as a task at 1 P and at 4, and on an external thread.
#[track_caller]
fn run_on_thread_and_task(body: impl Fn() + Sync) {
    support::run_with_proc_counts(&[1, 4], || {
        runtime::run(&body);
        body();
    });
}

/// Runs `body` as a task at 1 P, where [`run_until_idle`] puts tasks in a known order.
#[track_caller]
fn run_with_one_proc(body: impl Fn() + Sync) {
    support::run_with_proc_counts(&[1], || runtime::run(&body));
}

/// At 1 P, lets every other task run until it waits.
fn run_until_idle() {
    for _ in 0..10 {
        runtime::yield_now();
        // Tasks that keep their threads may have to wait for one.
        if !tasks_migrate() {
            runtime::time::sleep(MILLISECOND);
        }
    }
}

/// Runs `body` with each index at once: every fourth on an external thread, the others as tasks.
fn run_concurrently(count: usize, body: impl Fn(usize) + Sync) {
    let body = &body;
    std::thread::scope(|threads| {
        runtime::scope(|tasks| {
            for index in 0..count {
                match index % 4 {
                    3 => _ = threads.spawn(move || body(index)),
                    _ => _ = tasks.spawn(move || body(index)),
                }
            }
        });
    });
}

#[track_caller]
fn assert_times_out(timeout: Duration, succeeds: impl FnOnce(Duration) -> bool) {
    let start = Instant::now();
    assert!(!succeeds(timeout), "the call did not time out");
    assert!(start.elapsed() >= timeout, "the call returned before its timeout");
}

#[track_caller]
fn assert_memory_is_flat(rounds: usize, round: impl Fn()) {
    (0..1000).for_each(|_| round());
    let before = support::memory_bytes();
    (0..rounds).for_each(|_| round());
    let growth = support::memory_bytes().saturating_sub(before);
    assert!(growth < MAX_GROWTH_BYTES, "memory grew by {growth} bytes");
}

/// Returns the message that `body` panics with.
#[track_caller]
fn panic_message<T>(body: impl FnOnce() -> T) -> String {
    let payload = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).err().expect("`body` did not panic");
    payload
        .downcast_ref::<&str>()
        .map_or_else(|| payload.downcast_ref::<String>().unwrap().clone(), |&text| text.into())
}

/// Calls its closure when dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
