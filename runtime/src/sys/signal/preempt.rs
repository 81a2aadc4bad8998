//! The handler of the preemption signal.

use super::action::Action;
use super::cpu_timer;
use super::frame::{SignalFrame, create_handler_mask};
use super::futex_wait::FutexWait;
use super::perf_timer::PerfTimerRef;
use nix::errno::Errno;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

/// What sent a preemption signal.
#[derive(Clone, Copy)]
pub(crate) enum SignalSource {
    /// A [`cpu_timer::CpuTimer`], or [`cpu_timer::raise`].
    Tick,
    Perf(PerfTimerRef),
    /// The monitor, which has found the thread asleep in this wait.
    Blocked(FutexWait),
}

static ON_SIGNAL: OnceLock<fn(SignalSource, &SignalFrame)> = OnceLock::new();

/// Installs the handler, if a real-time signal is free. `on_signal` runs in it, on the interrupted stack.
pub(crate) fn install_handler(on_signal: fn(SignalSource, &SignalFrame)) {
    let Some(signal) = cpu_timer::choose_signal() else { return };
    ON_SIGNAL.get_or_init(|| on_signal);
    // SAFETY: `handle` preserves `errno`, and `on_signal` is async-signal-safe.
    _ = unsafe { Action::new(handle, libc::SA_RESTART).with_mask(create_handler_mask()).install(signal) };
}

/// Tells the handler's frame from that of an application's handler.
pub(crate) fn get_handler_address() -> usize {
    (handle as *const ()).addr()
}

#[inline(never)]
extern "C" fn handle(_signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: these are the kernel's arguments, which stay valid until this function returns.
    let (info, frame) = unsafe { (&*info, SignalFrame::new(context)) };
    let source = PerfTimerRef::decode(info).map(SignalSource::Perf);
    let source = source.or_else(|| FutexWait::decode(info).map(SignalSource::Blocked));
    if let Some(on_signal) = ON_SIGNAL.get() {
        on_signal(source.unwrap_or(SignalSource::Tick), &frame);
    }
    Errno::set_raw(errno);
}
