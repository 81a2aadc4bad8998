//! Turns a fault in a fiber's guard into a message that names the task.

use std::fmt;
use std::sync::OnceLock;

use super::Stack;
use crate::sys::process;
use crate::sys::signal::fault::{self, Fault};

/// What a thread is running.
pub(crate) struct Running<'a> {
    pub(crate) stack: &'a Stack,
    pub(crate) task: &'a dyn fmt::Display,
}

/// Calls its argument if the calling thread is running a task. Must be async-signal-safe.
type WithRunning = fn(&mut dyn FnMut(Running<'_>));

static WITH_RUNNING: OnceLock<WithRunning> = OnceLock::new();

/// From now on a task's stack overflow is reported, and aborts. Other faults go to the previous handler.
pub(crate) fn install_overflow_handler(with_running: WithRunning) {
    WITH_RUNNING.get_or_init(|| with_running);
    fault::observe(report_overflow);
}

pub(in crate::fiber) fn with_running(mut f: impl FnMut(Running<'_>)) {
    if let Some(with_running) = WITH_RUNNING.get() {
        with_running(&mut f);
    }
}

fn report_overflow(fault: &Fault) {
    with_running(|Running { stack, task }| {
        let guard = stack.slot.guard();
        let has_overflowed = match fault.address {
            Some(address) => guard.contains(&address),
            None => (guard.start..guard.end + fault::signal_frame_size()).contains(&fault.stack_pointer),
        };
        if has_overflowed {
            process::abort_with(format_args!(
                "{task} has overflowed its stack of {} bytes\nfatal runtime error: stack overflow; give the task a \
                 larger stack with `runtime::Builder::stack_size`",
                stack.size()
            ));
        }
    });
}
