//! Reads a descriptor's properties from the kernel. The descriptor may be closed.

use super::flags::{IS_OTHER_KIND, IS_PIPE, IS_SOCKET};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::fd::Direction;
use crate::sys::syscall;
use libc::{c_int, c_short, pollfd, socklen_t, timespec, timeval};
use nix::errno::Errno;
use std::mem::MaybeUninit;
use std::ptr;
use std::time::Duration;

pub(super) const ZERO_TIMEOUT: timespec = timespec { tv_sec: 0, tv_nsec: 0 };

pub(super) fn get_status_flags(fd: c_int) -> Result<c_int, Errno> {
    // SAFETY: `F_GETFL` takes no argument.
    unsafe { syscall::call(libc::SYS_fcntl, [fd as usize, libc::F_GETFL as usize]) }.map(|flags| flags as c_int)
}

/// Returns the status flags, unless the descriptor is closed or non-blocking.
pub(super) fn get_flags_if_blocking(fd: c_int) -> Option<c_int> {
    get_status_flags(fd).ok().filter(|flags| flags & libc::O_NONBLOCK == 0)
}

pub(super) fn get_file_status(fd: c_int) -> Option<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `status` is valid for writing, and a successful call fills it.
    unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

/// Returns one of the flags of `ANY_KIND`.
pub(super) fn get_kind(fd: c_int) -> Option<u64> {
    Some(match get_file_status(fd)?.st_mode & libc::S_IFMT {
        libc::S_IFSOCK => IS_SOCKET,
        libc::S_IFIFO => IS_PIPE,
        _ => IS_OTHER_KIND,
    })
}

/// Whether the first `poll` that sees one of `events` on `fd` may reset it, so that the netpoller would consume it. Files in
/// `/proc` and in cgroups report a change that way, as `POLLPRI` or `POLLERR`, and are always readable.
pub(super) fn has_one_shot_events(fd: c_int, events: c_short) -> bool {
    let waits_for_exception =
        events & libc::POLLOUT == 0 && (events & libc::POLLPRI != 0 || events & libc::POLLIN == 0);
    waits_for_exception && get_file_status(fd).is_some_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFREG)
}

/// # Safety
/// `T` is the type of option `name`, and any bytes are a valid `T`.
unsafe fn get_option<T>(fd: c_int, name: c_int) -> Option<T> {
    let (mut value, mut size) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as socklen_t);
    // SAFETY: `value` is valid for writing `size` bytes.
    let status = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut size) };
    // SAFETY: `value` was zeroed, and any bytes are a valid `T`.
    (status == 0).then(|| unsafe { value.assume_init() })
}

pub(super) fn get_integer_option(fd: c_int, name: c_int) -> Option<c_int> {
    // SAFETY: the kernel writes at most an integer.
    unsafe { get_option(fd, name) }
}

pub(super) fn is_unix_socket(fd: c_int) -> bool {
    get_integer_option(fd, libc::SO_DOMAIN) == Some(libc::AF_UNIX)
}

/// [`NEVER`] if `fd` has no timeout, or is not a socket.
pub(super) fn get_timeout(fd: c_int, direction: Direction) -> Nanos {
    let name = if direction == Direction::Read { libc::SO_RCVTIMEO } else { libc::SO_SNDTIMEO };
    // SAFETY: both options are a `timeval`.
    match unsafe { get_option::<timeval>(fd, name) } {
        None | Some(timeval { tv_sec: 0, tv_usec: 0 }) => NEVER,
        Some(time) => clock::span(Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)).min(NEVER - 1),
    }
}

pub(super) fn get_poll_events(direction: Direction) -> c_short {
    if direction == Direction::Read { libc::POLLIN } else { libc::POLLOUT }
}

/// Returns those of `events` that `fd` has now, and any error or hang-up.
pub(super) fn poll_now(fd: c_int, events: c_short) -> c_short {
    let (mut request, mut timeout) = (pollfd { fd, events, revents: 0 }, ZERO_TIMEOUT);
    let arguments =
        [ptr::from_mut(&mut request).expose_provenance(), 1, ptr::from_mut(&mut timeout).expose_provenance()];
    // SAFETY: both pointers are valid, and there is no signal mask.
    match unsafe { syscall::call(libc::SYS_ppoll, arguments) } {
        // A signal interrupts the call only if there is no event.
        Ok(_) | Err(Errno::EINTR) => request.revents,
        // The caller's real call then decides.
        Err(_) => events,
    }
}

/// Fails with `EAGAIN` if a call in `direction` would wait.
pub(super) fn check_ready(fd: c_int, direction: Direction) -> Result<(), Errno> {
    (poll_now(fd, get_poll_events(direction)) != 0).ok_or(Errno::EAGAIN)
}
