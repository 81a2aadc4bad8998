//! A preemption timer that does not wait for the kernel's tick: perf's task clock.
//!
//! It expires only in user mode, so its signal interrupts no system call. Nothing here allocates.

use super::action::Action;
use super::cpu_timer;
use crate::sys::clock::Nanos;
use crate::sys::errno::LastErrno;
use crate::sys::syscall::{self, BypassGuard};
use crate::sys::{seccomp, thread::Tid};
use libc::{SYS_close, SYS_dup3, SYS_fcntl, SYS_ioctl, SYS_perf_event_open, c_int, c_void, siginfo_t};
use nix::errno::Errno;
use std::ptr;

/// Why no timer can be opened. `EPERM` also stands for a seccomp filter.
pub(crate) static LAST_ERRNO: LastErrno = LastErrno::new();

const PERF_FLAG_FD_CLOEXEC: usize = 8;
const PERF_EVENT_IOC_REFRESH: usize = 0x2402;
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;
/// The `si_code` of the last overflow that `PERF_EVENT_IOC_REFRESH` allowed, and of the others.
const POLL_HUP: c_int = 6;
const POLL_IN: c_int = 1;

/// A timer for one thread at a time. Its descriptor is opened on first use and never closed, so a signal that is still
/// pending names no other file.
#[derive(Clone, Default)]
pub(crate) struct PerfTimer(Option<(PerfTimerRef, libc::pid_t)>);

impl PerfTimer {
    /// Has `thread` signalled once it has computed for `period`, which is the same in every call. Best effort.
    pub(crate) fn arm(&mut self, thread: Tid, period: Nanos) {
        match self.attach(thread, period) {
            Ok(timer) => timer.rearm(),
            Err(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ESRCH) => {}
            Err(errno) => LAST_ERRNO.set(errno),
        }
    }

    fn attach(&mut self, thread: Tid, period: Nanos) -> Result<PerfTimerRef, Errno> {
        if let Some((timer, _)) = self.0.filter(|&(_, attached)| attached == thread.0) {
            return Ok(timer);
        }
        let opened = open_event(thread, period)?;
        let descriptor = self.0.map_or(opened, |(timer, _)| timer.0);
        if descriptor != opened {
            // SAFETY: this timer owns both descriptors, and keeps the first.
            unsafe {
                let result = syscall::call(SYS_dup3, [opened, descriptor, libc::O_CLOEXEC as usize]);
                _ = syscall::call(SYS_close, [opened]);
                result?;
            }
        }
        self.0 = Some((PerfTimerRef(descriptor), thread.0));
        direct_signal(descriptor, thread)?;
        Ok(PerfTimerRef(descriptor))
    }
}

/// The descriptor of a [`PerfTimer`].
#[derive(Clone, Copy)]
pub(crate) struct PerfTimerRef(usize);

impl PerfTimerRef {
    /// The timer that sent the signal, if one did.
    pub(super) fn decode(info: &siginfo_t) -> Option<PerfTimerRef> {
        const FD_INDEX: usize = 6;
        // SAFETY: a `siginfo_t` is 32 initialized integers.
        let descriptor = unsafe { ptr::from_ref(info).cast::<c_int>().add(FD_INDEX).read() };
        matches!(info.si_code, POLL_HUP | POLL_IN).then_some(PerfTimerRef(descriptor as usize))
    }

    /// Allows one more signal. Async-signal-safe.
    pub(crate) fn rearm(self) {
        // SAFETY: the request takes no pointer.
        _ = unsafe { syscall::call(SYS_ioctl, [self.0, PERF_EVENT_IOC_REFRESH, 1]) };
    }
}

fn open_event(thread: Tid, period: Nanos) -> Result<usize, Errno> {
    /// The first version of `perf_event_attr`.
    #[repr(C)]
    struct Attributes {
        kind: u32,
        size: u32,
        config: u64,
        sample_period: u64,
        formats: [u64; 2],
        flags: u64,
        rest: [u64; 2],
    }
    const TYPE_SOFTWARE: u32 = 1;
    const TASK_CLOCK: u64 = 1;
    const DISABLED: u64 = 1;
    const EXCLUDE_KERNEL: u64 = 1 << 5;

    if let Some(errno) = LAST_ERRNO.get() {
        return Err(errno);
    }
    // A filter can be installed at any time, and may kill the process for this call.
    if seccomp::is_filtered() {
        return Err(Errno::EPERM);
    }
    catch_sigio();
    let attributes = Attributes {
        kind: TYPE_SOFTWARE,
        size: size_of::<Attributes>() as u32,
        config: TASK_CLOCK,
        sample_period: period,
        formats: [0; 2],
        flags: DISABLED | EXCLUDE_KERNEL,
        rest: [0; 2],
    };
    let (attributes, any_cpu, no_group) = (ptr::from_ref(&attributes).expose_provenance(), usize::MAX, usize::MAX);
    // SAFETY: the kernel only reads `attributes`, whose `size` it supports.
    unsafe {
        syscall::call(SYS_perf_event_open, [attributes, thread.0 as usize, any_cpu, no_group, PERF_FLAG_FD_CLOEXEC])
    }
}

/// The signal reports the descriptor on which `O_ASYNC` was set, so call this on the one that stays open.
fn direct_signal(descriptor: usize, thread: Tid) -> Result<(), Errno> {
    let (owner, signal) = ([F_OWNER_TID, thread.0], cpu_timer::signal().ok_or(Errno::EINVAL)?);
    let owner = ptr::from_ref(&owner).expose_provenance();
    for (command, value) in [(F_SETOWN_EX, owner), (F_SETSIG, signal as usize), (libc::F_SETFL, libc::O_ASYNC as usize)]
    {
        // SAFETY: the only pointer is `owner`, a `struct f_owner_ex` that the kernel reads.
        unsafe { syscall::call(SYS_fcntl, [descriptor, command as usize, value]) }?;
    }
    Ok(())
}

/// At `RLIMIT_SIGPENDING` the kernel sends `SIGIO` instead of the timer's signal, and its default action is to kill.
fn catch_sigio() {
    let _bypass = BypassGuard::new();
    if Action::get(libc::SIGIO).is_ok_and(|action| action.is_default()) {
        // SAFETY: the handler does nothing.
        _ = unsafe { create_sigio_action().install(libc::SIGIO) };
    }
}

/// Whether `SIGIO` has the runtime's handler. Async-signal-safe.
pub(crate) fn is_sigio_caught() -> bool {
    Action::get(libc::SIGIO).is_ok_and(|action| action.has_same_handler(&create_sigio_action()))
}

#[inline(never)]
fn create_sigio_action() -> Action {
    extern "C" fn ignore_signal(_signal: c_int, _info: *mut siginfo_t, _context: *mut c_void) {}
    Action::new(ignore_signal, libc::SA_RESTART | libc::SA_ONSTACK)
}
