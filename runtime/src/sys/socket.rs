//! Calls on sockets. None blocks, and none raises `SIGPIPE`.
//!
//! `recv` and `send` go straight to the kernel: glibc's are cancellation points, at two atomic exchanges a call.

use super::clock::{self, Nanos, SECOND};
use super::fd::{MAX_BUFFERS, as_uninit};
use super::syscall;
use socket2::{Domain, SockAddr, SockRef, Socket};
use std::ffi::c_int;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

const SEND_FLAGS: c_int = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// When a write on a Unix socket that first waited at `started_at` makes its next attempt, if no event comes. While the buffer
/// is full, epoll does not report that one direction has been shut down, by either end. The interval doubles, so that writers
/// to a stalled peer use little CPU.
pub(crate) fn get_unix_write_retry_time(started_at: Nanos) -> Nanos {
    let now = clock::get_timer_time();
    now + now.saturating_sub(started_at).clamp(SECOND, 32 * SECOND)
}

pub(crate) fn is_unix_socket(fd: BorrowedFd<'_>) -> bool {
    SockRef::from(&fd).domain().is_ok_and(|domain| domain == Domain::UNIX)
}

/// What a stream's peer has closed.
#[cfg(feature = "http")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HangUp {
    /// It sends no more. It may or may not still read.
    Write,
    /// The connection is reset, or has failed.
    Both,
}

#[cfg(feature = "http")]
pub(crate) fn get_hang_up(fd: BorrowedFd<'_>) -> Option<HangUp> {
    let mut entry = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: the pointer refers to one entry.
    while unsafe { libc::poll(&mut entry, 1, 0) } < 0 && io::Error::last_os_error().kind() == ErrorKind::Interrupted {}
    match entry.revents {
        0 => None,
        libc::POLLRDHUP => Some(HangUp::Write),
        _ => Some(HangUp::Both),
    }
}

#[inline]
pub(crate) fn recv(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the kernel writes initialized bytes.
    recv_uninit(fd, unsafe { as_uninit(buffer) })
}

#[inline]
pub(crate) fn recv_uninit(fd: BorrowedFd<'_>, buffer: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    recv_with_flags(fd, buffer, 0)
}

pub(crate) fn peek(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the kernel writes initialized bytes.
    recv_with_flags(fd, unsafe { as_uninit(buffer) }, libc::MSG_PEEK)
}

#[inline]
fn recv_with_flags(fd: BorrowedFd<'_>, buffer: &mut [MaybeUninit<u8>], flags: c_int) -> io::Result<usize> {
    let (start, flags) = (buffer.as_mut_ptr().expose_provenance(), (flags | libc::MSG_DONTWAIT) as usize);
    // SAFETY: the buffer is valid for writing, and no address is requested.
    Ok(unsafe { syscall::call(libc::SYS_recvfrom, [fd.as_raw_fd() as usize, start, buffer.len(), flags]) }?)
}

#[inline]
pub(crate) fn send(fd: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    let (start, flags) = (bytes.as_ptr().expose_provenance(), SEND_FLAGS as usize);
    // SAFETY: the bytes are valid for reading, and no address is given.
    Ok(unsafe { syscall::call(libc::SYS_sendto, [fd.as_raw_fd() as usize, start, bytes.len(), flags]) }?)
}

pub(crate) fn send_vectored(fd: BorrowedFd<'_>, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
    SockRef::from(&fd).send_vectored_with_flags(&buffers[..buffers.len().min(MAX_BUFFERS)], SEND_FLAGS)
}

/// Accepts the next connection that was not aborted, as a non-blocking socket.
pub(crate) fn accept(listener: &impl AsFd) -> io::Result<(Socket, SockAddr)> {
    loop {
        match SockRef::from(listener).accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            result => return result,
        }
    }
}

/// Starts to connect, or returns the result of an earlier start. `WouldBlock` until the handshake is over.
pub(crate) fn connect(stream: &TcpStream, address: SocketAddr) -> io::Result<()> {
    let (stream, address) = (SockRef::from(stream), address.into());
    loop {
        let Err(error) = stream.connect(&address) else { return Ok(()) };
        match error.raw_os_error() {
            // On loopback the handshake is already over.
            Some(libc::EINPROGRESS) => {}
            Some(libc::EALREADY) => return Err(ErrorKind::WouldBlock.into()),
            _ => return Err(error),
        }
    }
}
