//! Helpers for unit and integration tests.
//!
//! There is one runtime per process, so a test that picks a P count, counts threads or crashes runs in a process of
//! its own:
//!
//! ```ignore
//! #[test]
//! fn holds_at_any_count() {
//!     support::run_with_proc_counts(&[1, 4], || assert_eq!(runtime::run(|| 7), 7));
//! }
//!
//! #[test]
//! fn crashes() {
//!     let output = support::Child::new().procs(1).debug("owntls=0").output(|| panic!("boom"));
//!     assert_eq!(output.status.code(), Some(101), "{output}");
//! }
//! ```
//!
//! A child is the test binary, run again on that one test. **The test's code before the call runs again in the child**,
//! which is how the body gets what it captures; earlier children are not started again, but return their recorded output.

mod c_library;
mod cgroup;
mod child;
mod journal;
mod process;

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use c_library::build_c_library;
pub use cgroup::ChildCgroup;
pub use child::{Child, Output, command};
pub use process::{compute_for, cpu_time, has_descriptors, memory_bytes, socket_count, thread_count};

const SKIP_PREFIX: &str = "SKIPPED ";
const WAIT_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs `body` in a child process with the default P count, and fails unless it returns.
#[track_caller]
pub fn run_in_child_process(body: impl FnOnce()) {
    Child::new().run(body);
}

/// Runs `body` in one child process for each P count, and fails unless it returns in all.
#[track_caller]
pub fn run_with_proc_counts(counts: &[usize], body: impl Fn()) {
    assert!(!counts.is_empty(), "`counts` is empty");
    for &count in counts {
        Child::new().procs(count).run(&body);
    }
}

/// Whether started tasks can leave their threads. They cannot with `owntls=0`, of which the last setting counts, or on musl.
pub fn tasks_migrate() -> bool {
    let settings = std::env::var("RUNTIME_DEBUG").unwrap_or_default();
    cfg!(target_env = "gnu") && settings.rsplit(',').find(|setting| setting.starts_with("owntls=")) != Some("owntls=0")
}

/// Prints why the test is about to return early. With `CI=true` nothing may be skipped, so it panics.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "a test must not be skipped when CI=true: {reason}");
    print_uncaptured(&format!("{SKIP_PREFIX}{}: {reason}", thread::current().name().unwrap_or("a test")));
}

/// Polls until `condition` holds, and panics after 20 seconds. It sleeps the OS thread, so a task would keep its P.
#[track_caller]
pub fn wait_until(description: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(WAIT_TIMEOUT, condition), "timed out after {WAIT_TIMEOUT:?} waiting until {description}");
}

/// Polls `condition` each millisecond, and returns whether it held before `timeout`.
#[must_use]
pub fn holds_within(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}

/// The test harness hides what a passing test prints with `eprintln!`, but not what it writes.
fn print_uncaptured(line: &str) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).expect("write to stderr");
}
