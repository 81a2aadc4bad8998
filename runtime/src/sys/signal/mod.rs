//! Signals: the runtime's own handlers, and the application's subscriptions.

pub(crate) mod action;
mod chain;
pub(crate) mod cpu_timer;
pub(crate) mod fault;
pub(crate) mod frame;
pub(crate) mod futex_wait;
pub(crate) mod perf_timer;
pub(crate) mod preempt;
pub(crate) mod quit;
pub(crate) mod subscription;

use nix::sys::signal::SigSet;
use std::ffi::c_int;

/// The set of `signals`, which may include real-time signals, unlike nix's `Signal`. Async-signal-safe.
pub(crate) fn create_set(signals: impl IntoIterator<Item = c_int>) -> SigSet {
    let mut set = *SigSet::empty().as_ref();
    for signal in signals {
        // SAFETY: `set` is initialized, and the call rejects an invalid number.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    // SAFETY: `set` is initialized.
    unsafe { SigSet::from_sigset_t_unchecked(set) }
}

/// Whether `signal` reports a fault of the instruction that the thread is executing.
pub(crate) fn is_fault(signal: libc::c_int) -> bool {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS)
}
