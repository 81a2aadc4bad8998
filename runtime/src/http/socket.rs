//! A connection's TCP socket, under the write timeout.

use super::connection::OpenConnection;
use super::limits::new_timeout_error;
use super::timer::{Timer, get_deadline};
use crate::sys::clock::Nanos;
use crate::tuning::HTTP_MAX_COALESCED_WRITE_SIZE;
use hyper::rt::{ReadBuf, ReadBufCursor};
use std::io::{self, ErrorKind, IoSlice};
use std::mem::{self, MaybeUninit};
use std::net::Shutdown;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

pub(super) struct Socket {
    pub(super) connection: OpenConnection,
    /// Present while writes make no progress.
    write_deadline: Option<Box<(Timer, Nanos)>>,
    is_shut_down: bool,
}

impl Socket {
    pub(super) fn new(connection: OpenConnection) -> Socket {
        Socket { connection, write_deadline: None, is_shut_down: false }
    }

    #[inline]
    pub(super) fn poll_read(&self, cx: &mut Context<'_>, mut cursor: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        // SAFETY: `poll_read_uninit` writes only initialized bytes.
        let buffer = unsafe { cursor.as_mut() };
        let Poll::Ready(byte_count) = self.connection.stream.poll_read_uninit(cx, buffer)? else {
            return self.poll_shutdown_error(cx).map(Err);
        };
        // SAFETY: the read has initialized that many bytes at the start of the cursor.
        unsafe { cursor.advance(byte_count) };
        self.connection.progress.has_read.store(true, Relaxed);
        Poll::Ready(Ok(()))
    }

    /// An upgraded connection has no request to finish, so a shutdown ends its reads.
    #[inline]
    fn poll_shutdown_error(&self, cx: &Context<'_>) -> Poll<io::Error> {
        if self.connection.progress.is_upgraded.load(Relaxed) {
            self.connection.set_waker(cx.waker());
            if self.connection.server.is_shutting_down() {
                return Poll::Ready(io::Error::new(ErrorKind::ConnectionAborted, "the server is shutting down"));
            }
        }
        Poll::Pending
    }

    #[inline]
    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>, buffers: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let poll = self.poll_send(cx, buffers);
        self.connection.progress.is_write_blocked.store(poll.is_pending(), Relaxed);
        if poll.is_ready() {
            self.write_deadline = None;
            return poll;
        }
        let timeout = self.connection.server.limits.write_timeout;
        let (timer, deadline) =
            &mut **self.write_deadline.get_or_insert_with(|| Box::new((Timer::default(), get_deadline(timeout))));
        if !timer.poll_expired(cx, *deadline) {
            return Poll::Pending;
        }
        // Otherwise the kernel would keep the unsent bytes.
        self.connection.progress.needs_reset.store(true, Relaxed);
        Poll::Ready(Err(new_timeout_error("write_timeout", timeout)))
    }

    fn poll_send(&self, cx: &mut Context<'_>, buffers: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let stream = &self.connection.stream;
        if let [buffer] = buffers {
            return stream.poll_write(cx, buffer);
        }
        if buffers.iter().map(|buffer| buffer.len()).sum::<usize>() > HTTP_MAX_COALESCED_WRITE_SIZE {
            return stream.poll_write_vectored(cx, buffers);
        }
        let mut storage = [MaybeUninit::uninit(); HTTP_MAX_COALESCED_WRITE_SIZE];
        let mut coalesced = ReadBuf::uninit(&mut storage);
        buffers.iter().for_each(|buffer| coalesced.unfilled().put_slice(buffer));
        stream.poll_write(cx, coalesced.filled())
    }

    pub(super) fn shut_down_writes(&mut self) -> io::Result<()> {
        let was_shut_down = mem::replace(&mut self.is_shut_down, true);
        if was_shut_down { Ok(()) } else { self.connection.stream.shutdown(Shutdown::Write) }
    }

    /// Discards input, and is ready at its end or at an error.
    pub(super) fn poll_discard(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        while let Ok(1..) = ready!(self.connection.stream.poll_read_uninit(cx, &mut buffer)) {
            self.connection.progress.has_read.store(true, Relaxed);
        }
        Poll::Ready(())
    }
}
