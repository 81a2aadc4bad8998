//! Hooks that wait for the exit of one child, on a pidfd. No descriptor reports a stop, or the exit of any child.

use super::call::Call;
use super::caller::{Caller, run_uncancellable_hook};
use super::query;
use crate::driver::fd_table;
use crate::interpose::interrupt::Restart;
use crate::interpose::symbols::original;
use crate::sys::clock::{Nanos, SECOND};
use crate::sys::fd::Direction;
use crate::sys::pidfd;
use crate::task::WaitReason;
use libc::{WNOHANG, c_int, id_t, idtype_t, pid_t, rusage, siginfo_t};
use nix::errno::Errno;
use std::os::fd::AsRawFd;
use std::ptr;

/// A wait also reports the stops of a traced child, which its pidfd does not. So it makes an attempt this often.
const TRACE_POLL_INTERVAL: Nanos = SECOND;

/// Repeats `attempt`, which fails with `EAGAIN` while the child of `pidfd` runs.
fn wait_on_pidfd(
    caller: Caller<'_>,
    pidfd: c_int,
    attempt: impl Fn() -> Result<c_int, Errno>,
) -> Option<Result<c_int, Errno>> {
    let mut call = Call::begin(caller, pidfd, Direction::Read)?;
    call.set_timeout(TRACE_POLL_INTERVAL, Restart::IfRequested);
    call.set_reason(WaitReason::Child);
    loop {
        match call.retry(&attempt) {
            Err(Errno::EAGAIN) => call.restart_timeout(),
            result => return Some(result),
        }
    }
}

fn wait_on_pid(
    caller: Caller<'_>,
    pid: pid_t,
    attempt: impl Fn() -> Result<c_int, Errno>,
) -> Option<Result<c_int, Errno>> {
    match attempt() {
        Err(Errno::EAGAIN) => {}
        result => return Some(result),
    }
    let pidfd = pidfd::open(pid).ok()?;
    let result = wait_on_pidfd(caller, pidfd.as_raw_fd(), attempt);
    // There is no waiter, so the hook for `close` need not wake the service thread.
    fd_table::find_entry(pidfd.as_raw_fd())?.end_generation();
    result
}

pub(in crate::interpose) unsafe fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> Option<pid_t> {
    // SAFETY: this is the same call, without the resource usage.
    unsafe { wait4(pid, status, options, ptr::null_mut()) }
}

pub(in crate::interpose) unsafe fn wait4(
    pid: pid_t,
    status: *mut c_int,
    options: c_int,
    usage: *mut rusage,
) -> Option<pid_t> {
    if pid <= 0 || options & !libc::__WALL != 0 {
        return None;
    }
    // SAFETY: the pointers are unchanged.
    let attempt = || match Errno::result(unsafe { original::wait4(pid, status, options | WNOHANG, usage) }) {
        Ok(0) => Err(Errno::EAGAIN),
        result => result,
    };
    run_uncancellable_hook(|caller| wait_on_pid(caller, pid, attempt))
}

pub(in crate::interpose) unsafe fn waitid(
    kind: idtype_t,
    id: id_t,
    info: *mut siginfo_t,
    options: c_int,
) -> Option<c_int> {
    if info.is_null() || options & !(libc::WNOWAIT | libc::__WALL) != libc::WEXITED {
        return None;
    }
    let attempt = || {
        // SAFETY: `info` is unchanged.
        Errno::result(unsafe { original::waitid(kind, id, info, options | WNOHANG) })?;
        // SAFETY: a successful call has written `si_pid`, which is 0 if the child still runs.
        if unsafe { (*info).si_pid() } == 0 { Err(Errno::EAGAIN) } else { Ok(0) }
    };
    run_uncancellable_hook(|caller| match kind {
        libc::P_PID => wait_on_pid(caller, id.cast_signed(), attempt),
        libc::P_PIDFD => {
            query::get_flags_if_blocking(id.cast_signed())?;
            wait_on_pidfd(caller, id.cast_signed(), attempt)
        }
        _ => None,
    })
}
