//! Any descriptor on the netpoller.

use super::async_call::{AsyncCall, CallState};
use super::async_methods::async_stream_methods;
use super::descriptor::Descriptor;
use super::methods::{deadline_methods, impl_fd_traits, timeout_methods};
use crate::spawn::blocking;
use crate::sys::fd::{self, Direction, FileKind};
use crate::sys::socket;
use std::fmt;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, IsTerminal, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::task::{Context, Poll};

/// A pipe, a terminal, a child's output or any other descriptor, whose reads and writes park only the calling task.
///
/// ```
/// use std::io::read_to_string;
/// use std::process::{Command, Stdio};
///
/// let mut child = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
/// let output = runtime::io::Pollable::new(child.stdout.take().unwrap())?;
/// assert_eq!(read_to_string(output)?, "hello\n");
/// runtime::blocking(|| child.wait())?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// `Read` and `Write` go straight to the descriptor, past any buffer that `T` has. As on a socket, a `write` returns when all
/// its bytes are written or it must stop, and concurrent writes through one `Pollable` do not interleave.
///
/// | Descriptor | How it is used |
/// |---|---|
/// | A terminal, or standard input, output or error | Its mode is left alone, since `println!` and the shell share it. A call waits until the descriptor is ready, then runs under [`blocking`]. |
/// | A regular file | It is always ready, so calls run under [`blocking`]. A deadline is checked before each. |
/// | Any other | It is in non-blocking mode while it is wrapped, and gets its previous mode back afterwards. |
///
/// Duplicates of a descriptor share its mode. So if several wrappers use one file, drop the first one last: once that has
/// restored the mode, the others' calls block their thread, and neither a deadline nor `close` ends them.
///
/// Writing to a socket never raises `SIGPIPE`. Writing to a broken pipe does as with std: Rust programs ignore that
/// signal, and get [`ErrorKind::BrokenPipe`].
pub struct Pollable<T: AsFd> {
    descriptor: Descriptor<ModeGuard<T>>,
    kind: FileKind,
    /// Whether the descriptor is in non-blocking mode for certain.
    never_blocks: bool,
}

/// Restores the mode when its value is taken or dropped.
struct ModeGuard<T: AsFd> {
    value: Option<T>,
    was_blocking: bool,
}

impl<T: AsFd> Pollable<T> {
    /// Wraps `value`, which may own its descriptor or borrow it.
    ///
    /// # Errors
    /// If `fstat` or `fcntl` fails on the descriptor.
    pub fn new(value: T) -> io::Result<Pollable<T>> {
        let (fd, standard_streams) = (value.as_fd(), 0..=2);
        let kind = fd::get_kind(fd)?;
        let never_blocks =
            !(kind == FileKind::Storage || standard_streams.contains(&fd.as_raw_fd()) || fd.is_terminal());
        let was_blocking = never_blocks && !fd::replace_nonblocking(fd, true)?;
        Ok(Pollable {
            descriptor: Descriptor::from_foreign(ModeGuard { value: Some(value), was_blocking }),
            kind,
            never_blocks,
        })
    }

    /// Returns the wrapped value, which then lives until `self` is dropped.
    ///
    /// # Errors
    /// If `self` is closed.
    pub fn get_ref(&self) -> io::Result<&T> {
        self.descriptor.borrow_value().map(ModeGuard::value)
    }

    /// Returns the value in its previous mode.
    ///
    /// # Errors
    /// If `self` is closed.
    pub fn into_inner(self) -> io::Result<T> {
        Ok(self.descriptor.into_inner()?.take().expect("only this and drop take the value"))
    }

    /// Runs `attempt`, and again each time that the descriptor becomes readable, until it does not fail with
    /// [`ErrorKind::WouldBlock`]. For calls other than `read`.
    ///
    /// # Errors
    /// Any other error of `attempt`, or one that [ends a wait](crate::net#ending-a-wait).
    pub fn read_with<R>(&self, attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.retry(Direction::Read, attempt)
    }

    /// As [`read_with`](Self::read_with), for calls that need the descriptor to be writable. It is not serialized
    /// with other writes.
    ///
    /// # Errors
    /// As for `read_with`.
    pub fn write_with<R>(&self, attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.retry(Direction::Write, attempt)
    }

    /// As [`read_with`](Self::read_with), for [async code](crate::net#async-code).
    ///
    /// # Errors
    /// As for `read_with`.
    pub fn read_with_async<R>(
        &self,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        AsyncCall::create_future(move |state, context| self.poll_attempt(state, context, Direction::Read, &mut attempt))
    }

    /// As [`write_with`](Self::write_with), for [async code](crate::net#async-code).
    ///
    /// # Errors
    /// As for `read_with`.
    pub fn write_with_async<R>(
        &self,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        AsyncCall::create_future(move |state, context| {
            self.poll_attempt(state, context, Direction::Write, &mut attempt)
        })
    }

    /// Makes waiting and later calls fail with an error that [`is_closed`](super::is_closed), a second `close` too.
    ///
    /// The value is dropped as soon as the calls have returned, unless [`get_ref`](Self::get_ref) or `as_fd` has borrowed it.
    ///
    /// # Errors
    /// If `self` is already closed.
    pub fn close(&self) -> io::Result<()> {
        self.descriptor.close()
    }

    deadline_methods!();
    timeout_methods!();
    async_stream_methods!();

    fn poll_attempt<R>(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        direction: Direction,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.descriptor
            .poll_with(state, context, direction, |guard| self.run_attempt(guard.value(), direction, &mut attempt))
    }

    fn poll_read_call(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        buffer: &mut [MaybeUninit<u8>],
    ) -> Poll<io::Result<usize>> {
        self.poll_attempt(state, context, Direction::Read, |value| fd::read_uninit(value.as_fd(), buffer))
    }

    fn poll_write_call(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored_call(state, context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored_call(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.descriptor.poll_write(state, context, |guard| {
            self.run_attempt(guard.value(), Direction::Write, |value| self.write_once(value.as_fd(), buffers))
        })
    }

    fn retry<R>(&self, direction: Direction, mut attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.descriptor.get()?.retry(direction, |guard| self.run_attempt(guard.value(), direction, &mut attempt))
    }

    /// Runs `attempt` once, so that it does not block a P.
    fn run_attempt<R>(
        &self,
        value: &T,
        direction: Direction,
        attempt: impl FnOnce(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        if self.never_blocks {
            attempt(value)
        } else if self.kind == FileKind::Storage || fd::is_ready(value.as_fd(), direction)? {
            blocking(|| attempt(value))
        } else {
            Err(ErrorKind::WouldBlock.into())
        }
    }

    fn read_buffers(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.read_with(|value| fd::read(value.as_fd(), buffers))
    }

    fn write_buffers(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.descriptor.get()?.write_whole_vectored(buffers, |guard, unwritten| {
            self.run_attempt(guard.value(), Direction::Write, |value| self.write_once(value.as_fd(), unwritten))
        })
    }

    fn write_once(&self, fd: BorrowedFd<'_>, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.kind {
            FileKind::Socket => socket::send_vectored(fd, buffers),
            FileKind::Other if !self.never_blocks => {
                let first: &[u8] = buffers.iter().find(|buffer| !buffer.is_empty()).map_or(&[], |buffer| buffer);
                fd::write(fd, &[IoSlice::new(&first[..first.len().min(fd::PIPE_BUF)])])
            }
            _ => fd::write(fd, buffers),
        }
    }
}

macro_rules! impl_read_and_write {
    ($($target:ty),*) => {$(
        impl<T: AsFd> Read for $target {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.read_buffers(&mut [IoSliceMut::new(buffer)])
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                self.read_buffers(buffers)
            }
        }

        impl<T: AsFd> Write for $target {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.write_buffers(&[IoSlice::new(bytes)])
            }

            fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
                self.write_buffers(buffers)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}

impl_read_and_write!(Pollable<T>, &Pollable<T>);
impl_fd_traits!(Pollable<T>);

impl<T: AsFd + fmt::Debug> fmt::Debug for Pollable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.descriptor.get() {
            Ok(guard) => f.debug_tuple("Pollable").field(guard.value()).finish(),
            Err(_) => f.write_str("Pollable(closed)"),
        }
    }
}

impl<T: AsFd> ModeGuard<T> {
    fn value(&self) -> &T {
        self.value.as_ref().expect("the value is taken last")
    }

    fn take(&mut self) -> Option<T> {
        let value = self.value.take()?;
        if self.was_blocking {
            _ = fd::replace_nonblocking(value.as_fd(), false);
        }
        Some(value)
    }
}

impl<T: AsFd> AsFd for ModeGuard<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.value().as_fd()
    }
}

impl<T: AsFd> Drop for ModeGuard<T> {
    fn drop(&mut self) {
        self.take();
    }
}
