//! Descriptors for processes. One becomes readable when its process has exited, so the netpoller can wait for a child.

use super::syscall;
use nix::errno::Errno;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Opens a close-on-exec descriptor for process `pid`, which may be a zombie. Needs Linux 5.3.
pub(crate) fn open(pid: libc::pid_t) -> Result<OwnedFd, Errno> {
    // SAFETY: the call takes no pointer.
    let fd = unsafe { syscall::call(libc::SYS_pidfd_open, [pid as usize, 0]) }?;
    // SAFETY: the kernel has just opened `fd`.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
