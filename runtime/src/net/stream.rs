//! Reading and writing byte streams.

use crate::io::{CallState, Descriptor, Direction, FdRef};
use crate::sys::{fd, socket};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::task::{Context, Poll};

pub(super) trait Stream: AsFd {
    /// Whether a short read leaves the socket empty. A Unix socket also stops where descriptors were passed.
    const SHORT_READ_DRAINS: bool;
}

#[inline]
pub(super) fn read<T: Stream>(stream: &FdRef<'_, T>, buffer: &mut [u8]) -> io::Result<usize> {
    read_up_to(stream, buffer.len(), |stream| socket::recv(stream.as_fd(), buffer))
}

pub(super) fn read_vectored<T: Stream>(stream: &FdRef<'_, T>, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let capacity: usize = buffers.iter().take(fd::MAX_BUFFERS).map(|buffer| buffer.len()).sum();
    read_up_to(stream, capacity, |stream| fd::read(stream.as_fd(), buffers))
}

#[inline]
fn read_up_to<T: Stream>(
    stream: &FdRef<'_, T>,
    capacity: usize,
    read: impl FnMut(&T) -> io::Result<usize>,
) -> io::Result<usize> {
    match capacity {
        0 => stream.retry(Direction::Read, |_| Ok(0)),
        _ if T::SHORT_READ_DRAINS => stream.read_tcp(capacity, read),
        _ => stream.retry(Direction::Read, read),
    }
}

#[inline]
pub(super) fn write<T: Stream>(stream: &FdRef<'_, T>, bytes: &[u8]) -> io::Result<usize> {
    stream.write_whole(bytes.len(), |stream, offset| socket::send(stream.as_fd(), &bytes[offset..]))
}

pub(super) fn write_vectored<T: Stream>(stream: &FdRef<'_, T>, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
    stream.write_whole_vectored(buffers, |stream, unwritten| socket::send_vectored(stream.as_fd(), unwritten))
}

#[inline]
pub(super) fn poll_read<T: Stream>(
    stream: &Descriptor<T>,
    state: CallState<'_>,
    context: &mut Context<'_>,
    buffer: &mut [MaybeUninit<u8>],
) -> Poll<io::Result<usize>> {
    let (capacity, read) = (buffer.len(), |stream: &T| socket::recv_uninit(stream.as_fd(), buffer));
    match capacity {
        0 => stream.poll_with(state, context, Direction::Read, |_| Ok(0)),
        _ if T::SHORT_READ_DRAINS => stream.poll_read_tcp(state, context, capacity, read),
        _ => stream.poll_with(state, context, Direction::Read, read),
    }
}

/// The asynchronous methods of a stream.
macro_rules! impl_async_stream {
    ($name:ty) => {
        impl $name {
            $crate::io::async_stream_methods!();

            #[inline]
            fn poll_read_call(
                &self,
                state: $crate::io::CallState<'_>,
                context: &mut std::task::Context<'_>,
                buffer: &mut [std::mem::MaybeUninit<u8>],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::net::stream::poll_read(&self.descriptor, state, context, buffer)
            }

            #[inline]
            fn poll_write_call(
                &self,
                state: $crate::io::CallState<'_>,
                context: &mut std::task::Context<'_>,
                bytes: &[u8],
            ) -> std::task::Poll<std::io::Result<usize>> {
                self.descriptor.poll_write(state, context, |stream| $crate::sys::socket::send(stream.as_fd(), bytes))
            }

            fn poll_write_vectored_call(
                &self,
                state: $crate::io::CallState<'_>,
                context: &mut std::task::Context<'_>,
                buffers: &[std::io::IoSlice<'_>],
            ) -> std::task::Poll<std::io::Result<usize>> {
                self.descriptor
                    .poll_write(state, context, |stream| $crate::sys::socket::send_vectored(stream.as_fd(), buffers))
            }
        }
    };
}

/// `Read` and `Write` for a stream and for a reference to it.
macro_rules! impl_read_and_write {
    ($name:ty) => {
        $crate::net::stream::impl_read_and_write!($name, get_mut);
        $crate::net::stream::impl_read_and_write!(&$name, get);
    };
    ($target:ty, $get:ident) => {
        impl std::io::Read for $target {
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                $crate::net::stream::read(&self.descriptor.$get()?, buffer)
            }

            fn read_vectored(&mut self, buffers: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                $crate::net::stream::read_vectored(&self.descriptor.$get()?, buffers)
            }
        }

        impl std::io::Write for $target {
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                $crate::net::stream::write(&self.descriptor.$get()?, bytes)
            }

            fn write_vectored(&mut self, buffers: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                $crate::net::stream::write_vectored(&self.descriptor.$get()?, buffers)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    };
}

pub(super) use {impl_async_stream, impl_read_and_write};
