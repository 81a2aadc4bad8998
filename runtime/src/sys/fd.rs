//! Calls on descriptors of any kind.

use super::syscall;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

/// The kernel refuses a longer list of buffers.
pub(crate) const MAX_BUFFERS: usize = libc::UIO_MAXIOV as usize;
/// A pipe that is ready for writing accepts this many bytes without blocking.
pub(crate) const PIPE_BUF: usize = libc::PIPE_BUF;

static PLACEHOLDER: OnceLock<OwnedFd> = OnceLock::new();

/// Opens the [placeholder](get_placeholder_fd) now, since it is needed where nothing may fail.
pub(crate) fn init() -> io::Result<()> {
    _ = PLACEHOLDER.set(io::pipe()?.0.into());
    Ok(())
}

/// Returns the substitute for a closed descriptor. It is a pipe with no writer: reads return 0, and other calls fail.
pub(crate) fn get_placeholder_fd() -> BorrowedFd<'static> {
    PLACEHOLDER.get().expect("the runtime has started").as_fd()
}

/// Closes the file behind `fd`, which the caller owns, and keeps the number for the [placeholder](get_placeholder_fd).
pub(crate) fn replace_with_placeholder(fd: BorrowedFd<'_>) {
    // SAFETY: both numbers are open, and stay so.
    unsafe { libc::dup3(get_placeholder_fd().as_raw_fd(), fd.as_raw_fd(), libc::O_CLOEXEC) };
}

/// Returns the previous mode. Duplicates share it, also in other processes.
pub(crate) fn replace_nonblocking(fd: BorrowedFd<'_>, nonblocking: bool) -> io::Result<bool> {
    let mut flags = OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?);
    let previous = flags.contains(OFlag::O_NONBLOCK);
    flags.set(OFlag::O_NONBLOCK, nonblocking);
    fcntl(fd, FcntlArg::F_SETFL(flags))?;
    Ok(previous)
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum FileKind {
    /// A regular file or a block device: always ready, though a call may wait for the disk.
    Storage,
    Socket,
    Other,
}

pub(crate) fn get_kind(fd: BorrowedFd<'_>) -> io::Result<FileKind> {
    Ok(match nix::sys::stat::fstat(fd)?.st_mode & libc::S_IFMT {
        libc::S_IFREG | libc::S_IFBLK => FileKind::Storage,
        libc::S_IFSOCK => FileKind::Socket,
        _ => FileKind::Other,
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// Whether a call in `direction` would return at once.
pub(crate) fn is_ready(fd: BorrowedFd<'_>, direction: Direction) -> io::Result<bool> {
    let events = if direction == Direction::Write { PollFlags::POLLOUT } else { PollFlags::POLLIN };
    Ok(poll(&mut [PollFd::new(fd, events)], PollTimeout::ZERO)? > 0)
}

pub(crate) fn read(fd: BorrowedFd<'_>, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let (start, buffer_count) = (buffers.as_mut_ptr().expose_provenance(), buffers.len().min(MAX_BUFFERS));
    // SAFETY: an `IoSliceMut` is an `iovec` that is valid for writing.
    Ok(unsafe { syscall::call(libc::SYS_readv, [fd.as_raw_fd() as usize, start, buffer_count]) }?)
}

pub(crate) fn read_uninit(fd: BorrowedFd<'_>, buffer: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    let start = buffer.as_mut_ptr().expose_provenance();
    // SAFETY: the buffer is valid for writing.
    Ok(unsafe { syscall::call(libc::SYS_read, [fd.as_raw_fd() as usize, start, buffer.len()]) }?)
}

/// # Safety
/// No uninitialized byte is written through the result.
#[inline]
pub(crate) unsafe fn as_uninit(buffer: &mut [u8]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: the two types have the same layout, and the bytes stay initialized.
    unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), buffer.len()) }
}

pub(crate) fn write(fd: BorrowedFd<'_>, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
    let (start, buffer_count) = (buffers.as_ptr().expose_provenance(), buffers.len().min(MAX_BUFFERS));
    // SAFETY: an `IoSlice` is an `iovec` that is valid for reading.
    Ok(unsafe { syscall::call(libc::SYS_writev, [fd.as_raw_fd() as usize, start, buffer_count]) }?)
}
