//! Dumps, deadlock reports, panics, metrics and traces. Every test runs in a child process.

mod deadlock;
mod dump;
mod lock_holders;
mod metrics;
mod panics;
mod quit;
mod stacks;
mod trace;

use runtime::{Builder, Dump, JoinHandle, TaskGroup};
use std::time::{Duration, Instant};
use support::tasks_migrate;

const MILLISECOND: Duration = Duration::from_millis(1);

#[track_caller]
fn spawn_named<T: Send + 'static>(name: &str, f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().name(name).spawn(f).unwrap()
}

fn find_group<'a>(dump: &'a Dump, name: &str) -> Option<&'a TaskGroup> {
    dump.groups().iter().find(|group| group.tasks().any(|(task, _)| task.name() == Some(name)))
}

/// Polls `read_value` until `condition`, letting tasks run meanwhile.
#[track_caller]
fn poll_until<T: std::fmt::Debug>(read_value: impl Fn() -> T, condition: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        let value = read_value();
        if condition(&value) {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out with: {value:?}");
        runtime::time::sleep(MILLISECOND);
    }
}

fn spin_forever() {
    loop {
        std::hint::spin_loop();
    }
}

fn block_forever() {
    std::thread::sleep(Duration::MAX);
}

#[inline(never)]
fn wait_forever() {
    let (_sender, receiver) = runtime::chan::bounded::<()>(0);
    receiver.recv().unwrap();
}
