//! Drives a rustls session over a socket.
//!
//! After the handshake a read never waits for a write, since another task may be waiting for that. What a read makes the
//! session send, such as a key update, goes out with the next write.

use super::socket::Socket;
use hyper::rt::{ReadBuf, ReadBufCursor};
use rustls::{ServerConfig, ServerConnection};
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

pub(super) struct TlsSession(pub(super) ServerConnection);

impl TlsSession {
    pub(super) fn new(config: Arc<ServerConfig>) -> io::Result<TlsSession> {
        ServerConnection::new(config).map(TlsSession).map_err(io::Error::other)
    }

    pub(super) fn poll_handshake(&mut self, socket: &mut Socket, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(socket, cx))?;
            if !self.0.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            match ready!(self.poll_receive(socket, cx)) {
                Ok(0) => return Poll::Ready(Err(ErrorKind::UnexpectedEof.into())),
                Ok(_) => {}
                Err(error) => {
                    // The alert tells the client why.
                    _ = self.poll_flush(socket, cx);
                    return Poll::Ready(Err(error));
                }
            }
        }
    }

    pub(super) fn poll_read(
        &mut self,
        socket: &mut Socket,
        cx: &mut Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut reader = self.0.reader();
            if let Poll::Ready(plaintext) = convert_to_poll(reader.fill_buf())? {
                let byte_count = plaintext.len().min(cursor.remaining());
                cursor.put_slice(&plaintext[..byte_count]);
                reader.consume(byte_count);
                return Poll::Ready(Ok(()));
            }
            ready!(self.poll_receive(socket, cx))?;
        }
    }

    /// Takes more only when everything earlier is sent. The last bytes need a flush.
    pub(super) fn poll_write(
        &mut self,
        socket: &mut Socket,
        cx: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(socket, cx))?;
        Poll::Ready(self.0.writer().write_vectored(buffers))
    }

    pub(super) fn poll_flush(&mut self, socket: &mut Socket, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.0.wants_write() {
            ready!(convert_to_poll(self.0.write_tls(&mut NonblockingSocket { socket, cx })))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_receive(&mut self, socket: &mut Socket, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let byte_count = ready!(convert_to_poll(self.0.read_tls(&mut NonblockingSocket { socket, cx })))?;
        self.0.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        Poll::Ready(Ok(byte_count))
    }
}

fn convert_to_poll<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

fn convert_to_result<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        Poll::Ready(result) => result,
    }
}

struct NonblockingSocket<'a, 'b> {
    socket: &'a mut Socket,
    cx: &'a mut Context<'b>,
}

impl Read for NonblockingSocket<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        convert_to_result(self.socket.poll_read(self.cx, buffer.unfilled()))?;
        Ok(buffer.filled().len())
    }
}

impl Write for NonblockingSocket<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        convert_to_result(self.socket.poll_write(self.cx, buffers))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
