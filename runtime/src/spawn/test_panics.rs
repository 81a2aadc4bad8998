//! Panics in a test's tasks that nothing receives. They fail that test, instead of ending the process.

use crate::sched::{self, CriticalSection};
use crate::sys::process;
use crate::task::{TestContext, TestPhase, TestState};
use std::any::Any;
use std::thread;

impl TestContext {
    pub(crate) fn update_state<R>(&self, f: impl FnOnce(&mut TestState) -> R) -> R {
        let _section = CriticalSection::enter();
        f(&mut self.state.lock())
    }

    /// Call before the task unwinds, since its destructors may cause the test's function to return.
    pub(super) fn record_uncaught_panic(&self) {
        self.update_state(|state| state.has_uncaught_panic = true);
        self.supervisor.unpark();
    }

    #[cold]
    pub(super) fn fail(&self, payload: Box<dyn Any + Send>) {
        let mut payload = Some(payload);
        let phase = self.update_state(|state| {
            state.has_uncaught_panic = true;
            if state.phase == TestPhase::Running && state.panic_payload.is_none() {
                state.panic_payload = payload.take();
            }
            state.phase
        });
        self.supervisor.unpark();
        // The harness no longer shows what the panic hook has printed.
        if let (TestPhase::Passed, Some(payload)) = (phase, &payload) {
            let task = sched::with_current_task(ToString::to_string).unwrap_or_else(|| "a task".into());
            let (name, message) = (self.name, get_panic_message(&**payload));
            process::warn(format_args!("{task} panicked after its test `{name}` had passed: {message}"));
        }
        // Its destructor could panic, and nothing would catch that.
        std::mem::forget(payload);
    }
}

pub(crate) fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied()).unwrap_or("Box<dyn Any>")
}

/// Drops the result of a task whose handle was dropped. A handle that a panic drops may have been about to be joined.
#[inline]
pub(crate) fn discard_result<T>(result: thread::Result<T>) {
    if let Err(payload) = result
        && let Some(test) = TestContext::get_current().filter(|_| !thread::panicking())
    {
        test.fail(payload);
    }
}
