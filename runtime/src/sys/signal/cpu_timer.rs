//! The preemption signal, and the timer that sends it to a thread only while that computes.
//!
//! The timer counts the thread's CPU time. The kernel checks it on a tick and delivers on the way back to user mode,
//! so the signal interrupts no system call. `perf_timer` and `futex_wait` send the same signal, and keep that guarantee.

use super::action::Action;
use super::frame::replace_mask;
use crate::sys::clock::Nanos;
use crate::sys::errno::LastErrno;
use crate::sys::syscall;
use crate::sys::thread::Tid;
use nix::sys::time::TimeSpec;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::Duration;
use std::{mem, ptr};

static SIGNAL: OnceLock<c_int> = OnceLock::new();
pub(crate) static LAST_ERRNO: LastErrno = LastErrno::new();

/// Chooses a real-time signal that has no handler.
pub(super) fn choose_signal() -> Option<c_int> {
    // Applications count up from `SIGRTMIN`, while valgrind and qemu reserve the highest two.
    let mut candidates = (libc::SIGRTMIN()..libc::SIGRTMAX() - 3).rev();
    let signal = candidates.find(|&signal| Action::get(signal).is_ok_and(|action| action.is_default()))?;
    Some(*SIGNAL.get_or_init(|| signal))
}

/// The preemption signal, if there is one.
pub(crate) fn signal() -> Option<c_int> {
    SIGNAL.get().copied()
}

/// Sends the signal to the calling thread.
#[cold]
pub(crate) fn raise() {
    let Some(signal) = signal() else { return };
    // A task that migrates between the two calls would signal its previous thread, which may be in a system call.
    let mask = replace_mask(u64::MAX);
    // SAFETY: the call takes no pointer.
    _ = unsafe {
        syscall::call(libc::SYS_tgkill, [std::process::id() as usize, Tid::current().0 as usize, signal as usize])
    };
    replace_mask(mask);
}

/// The kernel's id of a timer. Using one that was deleted does nothing.
#[derive(Clone, Copy)]
pub(crate) struct CpuTimer(pub(crate) c_int);

impl CpuTimer {
    /// A timer for the calling thread, on which it unblocks the signal. `None` if there is no signal or
    /// `timer_create` fails.
    pub(crate) fn create() -> Option<CpuTimer> {
        let (signal, thread, mut id) = (signal()?, Tid::current(), 0);
        _ = super::create_set([signal]).thread_unblock();
        // SAFETY: all zeroes are a valid `sigevent`, and both pointers outlive the call.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = thread.0;
            event.sigev_signo = signal;
            let status = libc::syscall(libc::SYS_timer_create, thread.cpu_clock(), &raw const event, &raw mut id);
            LAST_ERRNO.check(status).then_some(CpuTimer(id))
        }
    }

    /// Fires once, on the first kernel tick after the thread has computed for `cpu_time`. Async-signal-safe.
    ///
    /// The kernel may discard the timer's pending signal. The new expiry replaces it, so each call can delay the signal by
    /// a tick, and a caller that repeats must leave more than a tick of CPU time between two calls.
    pub(crate) fn arm(self, cpu_time: Nanos) {
        let to_timespec = |nanos: Nanos| *TimeSpec::from_duration(Duration::from_nanos(nanos)).as_ref();
        let setting = libc::itimerspec { it_interval: to_timespec(0), it_value: to_timespec(cpu_time) };
        let setting = ptr::from_ref(&setting).expose_provenance();
        // SAFETY: the kernel only reads `setting`.
        _ = unsafe { syscall::call(libc::SYS_timer_settime, [self.0 as usize, 0, setting]) };
    }

    pub(crate) fn delete(self) {
        // SAFETY: the call takes no pointer.
        _ = unsafe { syscall::call(libc::SYS_timer_delete, [self.0 as usize]) };
    }
}
