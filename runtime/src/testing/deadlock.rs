//! Finding tests that nothing in the process can wake.
//!
//! This is the program's deadlock check, in which the supervisors and the harness's main thread count as waiting. A test
//! may wait for a lock or a message of another, so a deadlock is found only once every other test has ended or waits too.
//! What finished tests have left behind can defeat that check, and [`super::leftovers`] decides then.

use super::leftovers::LeftoverMonitor;
use crate::sys::mutex::Mutex;
use crate::sys::thread::Tid;
use crate::task::TestContext;
use crate::{diagnostics, sched};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// A test whose function has been spawned and whose supervisor waits.
struct SupervisedTest {
    test: &'static TestContext,
    is_on_main_thread: bool,
    timeout: Option<Duration>,
}

static SUPERVISED: Mutex<Vec<SupervisedTest>> = Mutex::new(Vec::new());
/// Locked after `SUPERVISED`.
static LEFTOVER_MONITOR: Mutex<LeftoverMonitor> = Mutex::new(LeftoverMonitor::new());
static IS_CHECK_REQUESTED: AtomicBool = AtomicBool::new(false);

/// While it lives, the calling thread does nothing that could wake a task.
pub(super) struct Registration(&'static TestContext);

impl Registration {
    pub(super) fn new(test: &'static TestContext, timeout: Option<Duration>) -> Registration {
        SUPERVISED.lock().push(SupervisedTest { test, is_on_main_thread: Tid::current().0 == Tid::main().0, timeout });
        Registration(test)
    }

    pub(super) fn request_check(&self) {
        if sched::is_quiescent() {
            IS_CHECK_REQUESTED.store(true, Relaxed);
            sched::wake_service_thread();
        }
    }

    /// Marks all running tests as stalled, if they are. One with a `timeout` waits for that, and may then release others.
    pub(super) fn check_for_stall(&self) {
        let Some(supervised) = SUPERVISED.try_lock() else { return };
        if supervised.iter().any(|entry| entry.timeout.is_some()) {
            return;
        }
        let tests: Vec<&TestContext> = supervised.iter().map(|entry| entry.test).collect();
        if LEFTOVER_MONITOR.lock().detect_stall(&tests, || count_idle_threads(&supervised)) {
            for test in tests {
                test.update_state(|state| state.is_stalled = true);
                test.supervisor.unpark();
            }
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut supervised = SUPERVISED.lock();
        supervised.retain(|entry| !ptr::eq(entry.test, self.0));
        LEFTOVER_MONITOR.lock().add_finished_test(self.0);
    }
}

/// Counts the harness's threads that wake nothing.
fn count_idle_threads(supervised: &[SupervisedTest]) -> usize {
    let is_main_thread_listed = supervised.iter().any(|entry| entry.is_on_main_thread);
    // Unless it sleeps, the main thread may be about to start another test.
    let has_idle_main_thread = !is_main_thread_listed && Tid::main().is_asleep() == Some(true);
    supervised.len() + usize::from(has_idle_main_thread)
}

/// Runs on the service thread, whenever that wakes.
pub(crate) fn check_for_deadlock() {
    if !IS_CHECK_REQUESTED.swap(false, Relaxed) {
        return;
    }
    let supervised = SUPERVISED.lock();
    if !supervised.is_empty() && diagnostics::find_deadlock(count_idle_threads(&supervised)).is_some() {
        for SupervisedTest { test, .. } in supervised.iter() {
            test.update_state(|state| state.is_deadlocked = true);
            test.supervisor.unpark();
        }
    }
}
