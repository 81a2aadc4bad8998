//! The runtime's threads that run no tasks. Deadlock detection must know each of them.

use crate::sys::thread;
use std::cell::Cell;
use std::ffi::CStr;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

const CHILD_POLL_INTERVAL: Duration = Duration::from_secs(1);

static SERVICE_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Starts a thread that lives as long as the process, even if `body` returns.
pub(crate) fn spawn_service_thread(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::spawn(name, || {
        body();
        loop {
            std::thread::park();
        }
    })?;
    SERVICE_THREAD_COUNT.fetch_add(1, SeqCst);
    Ok(())
}

pub(crate) fn get_service_thread_count() -> usize {
    SERVICE_THREAD_COUNT.load(SeqCst)
}

/// Runs `body`, and makes the thread's exit wait until its child processes have been reaped: the kernel sends a child's
/// `PR_SET_PDEATHSIG` when the thread that created it exits.
///
/// The wait is in the thread's first thread-local, so it follows the destructors of those that `body` initializes, which
/// `main` may be waiting for.
pub(super) fn run_and_outlive_child_processes(body: impl FnOnce()) {
    thread_local!(static GUARD: ChildProcessGuard = const { ChildProcessGuard { has_returned: Cell::new(false) } });
    GUARD.with(|guard| {
        body();
        guard.has_returned.set(true);
    });
}

struct ChildProcessGuard {
    /// False if the destructor runs because a task has called `exit`, which must not wait.
    has_returned: Cell<bool>,
}

impl Drop for ChildProcessGuard {
    fn drop(&mut self) {
        // The thread no longer counts as a worker, so it is not counted twice.
        while self.has_returned.get() && thread::has_child_processes() {
            SERVICE_THREAD_COUNT.fetch_add(1, SeqCst);
            std::thread::sleep(CHILD_POLL_INTERVAL);
            SERVICE_THREAD_COUNT.fetch_sub(1, SeqCst);
        }
    }
}
