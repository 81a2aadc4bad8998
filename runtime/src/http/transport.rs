//! The byte stream that hyper gets: a socket, with or without TLS.

use super::connection::Connection;
use super::socket::Socket;
#[cfg(feature = "tls")]
use super::{tls::TlsSession, tls_info::TlsInfo};
use bytes::{Buf, Bytes};
use hyper::rt::{Read, ReadBuf, ReadBufCursor, Write};
use std::io::{self, IoSlice};
use std::mem::{self, MaybeUninit};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

pub(super) struct Transport {
    pub(super) socket: Socket,
    /// Input that has been read, and that hyper has yet to get.
    pub(super) unread: Bytes,
    #[cfg(feature = "tls")]
    tls: Option<Box<TlsSession>>,
}

impl Transport {
    pub(super) fn new(socket: Socket) -> Transport {
        Transport {
            socket,
            unread: Bytes::new(),
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    pub(super) fn connection(&self) -> &Arc<Connection> {
        &self.socket.connection
    }

    /// Makes the TLS handshake, if the server has a TLS configuration.
    #[cfg(feature = "tls")]
    pub(super) fn poll_handshake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(config) = &self.socket.connection.server.tls_config else { return Poll::Ready(Ok(())) };
        let tls = match &mut self.tls {
            Some(tls) => tls,
            slot => slot.insert(Box::new(TlsSession::new(config.clone())?)),
        };
        ready!(tls.poll_handshake(&mut self.socket, cx))?;
        _ = self.socket.connection.tls_info.set(TlsInfo::new(&tls.0));
        Poll::Ready(Ok(()))
    }

    /// Appends input to `unread`, and holds no buffer while it waits. The end of the input is an error.
    #[inline(never)]
    pub(super) fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut storage = [MaybeUninit::uninit(); 2048];
        let mut buffer = ReadBuf::uninit(&mut storage);
        ready!(self.poll_receive(cx, buffer.unfilled()))?;
        if buffer.filled().is_empty() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.unread = [&self.unread, buffer.filled()].concat().into();
        Poll::Ready(Ok(()))
    }

    /// Takes back the input that hyper has not parsed. It is copied, so that hyper's buffer is freed.
    pub(super) fn restore_input(&mut self, input: &[u8]) {
        self.unread = [input, &mem::take(&mut self.unread)].concat().into();
    }

    #[inline]
    fn poll_receive(&mut self, cx: &mut Context<'_>, cursor: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.poll_read(&mut self.socket, cx, cursor);
        }
        self.socket.poll_read(cx, cursor)
    }
}

impl Read for Transport {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return self.poll_receive(cx, cursor);
        }
        let byte_count = self.unread.len().min(cursor.remaining());
        cursor.put_slice(&self.unread[..byte_count]);
        self.unread.advance(byte_count);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for Transport {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut this.tls {
            return tls.poll_write(&mut this.socket, cx, buffers);
        }
        this.socket.poll_write(cx, buffers)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        #[cfg(feature = "tls")]
        if let Transport { socket, tls: Some(tls), .. } = self.get_mut() {
            return tls.poll_flush(socket, _cx);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            tls.0.send_close_notify();
        }
        ready!(self.as_mut().poll_flush(cx))?;
        Poll::Ready(self.socket.shut_down_writes())
    }
}
