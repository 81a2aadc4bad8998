//! The scheduler's only calls to a higher layer. The crate's root supplies them.

use crate::sched::dispatch::THREADS;
use crate::sys::signal::preempt::SignalSource;

pub(super) const HOOKS: Hooks = crate::HOOKS;

pub(crate) struct Hooks {
    /// Called once, when the Ps exist and no task does. All signals are blocked, and it must not call `start`.
    pub(crate) on_start: fn(),
    /// Called on the service thread, about once a second.
    pub(crate) on_service_interval: fn(),
    /// Called on the service thread, whenever that wakes.
    pub(crate) on_service_wakeup: fn(),
    /// Called in the preemption handler: whether the interrupted task may leave its thread.
    pub(crate) may_migrate: fn(SignalSource) -> bool,
}

/// Has [`Hooks::on_service_wakeup`] called soon. Async-signal-safe.
pub(crate) fn wake_service_thread() {
    THREADS.service.unpark();
}
