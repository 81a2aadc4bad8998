//! Taking over a connection for another protocol.

use super::blocking::wait_for_io;
use super::limits::{convert_timeout, new_timeout_error};
use super::timer::{Timer, get_deadline};
use crate::future::spawn_async;
use crate::io::CANCELLED;
use crate::sync::Mutex;
use crate::sys::clock::{NEVER, Nanos};
use http::Request;
use hyper::rt::{Read as _, ReadBuf, Write as _};
use hyper::upgrade::OnUpgrade;
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Runs `session` with the connection, on a task of its own, once the handler's response has switched protocols.
///
/// That takes the status 101, or 2xx for `CONNECT`. After any other response, `session` is dropped without a call. It may
/// block, and its panic only closes the connection. `request` may be axum's.
///
/// ```
/// use runtime::http::{self, Body, Request, Response};
///
/// fn echo(mut request: Request<Body>) -> Response<Body> {
///     let response = match http::on_upgrade(&mut request, |stream| _ = std::io::copy(&mut &stream, &mut &stream)) {
///         Ok(()) => Response::builder().status(101).header("connection", "upgrade").header("upgrade", "echo"),
///         Err(_) => Response::builder().status(400),
///     };
///     response.body(Body::empty()).unwrap()
/// }
/// # assert_eq!(echo(Request::default()).status(), 400);
/// ```
///
/// # Errors
/// [`InvalidInput`](ErrorKind::InvalidInput) if the request asks for no upgrade, or this has been called for it.
#[track_caller]
pub fn on_upgrade<B>(request: &mut Request<B>, session: impl FnOnce(Upgraded) + Send + 'static) -> io::Result<()> {
    let Some(upgrade) = request.extensions_mut().remove::<OnUpgrade>() else {
        return Err(io::Error::new(ErrorKind::InvalidInput, "`request` asks for no upgrade, or it has been taken"));
    };
    spawn_async(async move {
        if let Ok(stream) = upgrade.await {
            session(Upgraded {
                stream: Mutex::new(stream),
                read_lock: Mutex::new(()),
                write_lock: Mutex::new(()),
                read_timeout: AtomicU64::new(NEVER),
            });
        }
    });
    Ok(())
}

/// A connection that has switched protocols, inside its TLS if it has any: see [`on_upgrade`]. Dropping it closes it.
///
/// One task can read through a shared reference while another writes. Writes are not buffered, and the server's
/// [`write_timeout`](super::Server::write_timeout) applies. Once the server shuts down, a read that would wait fails with
/// [`ConnectionAborted`](ErrorKind::ConnectionAborted); writes still work, so that the protocol can close in order.
pub struct Upgraded {
    /// Locked only for a poll.
    stream: Mutex<hyper::upgrade::Upgraded>,
    /// The stream keeps one waker for each direction, so one call waits in each.
    read_lock: Mutex<()>,
    write_lock: Mutex<()>,
    read_timeout: AtomicU64,
}

impl Upgraded {
    /// Makes each later read fail with [`TimedOut`](ErrorKind::TimedOut) after waiting that long. The default is `None`.
    pub fn set_read_timeout(&self, timeout: impl Into<Option<Duration>>) {
        self.read_timeout.store(convert_timeout(timeout.into()), Relaxed);
    }

    /// Shuts down the write side, so that the client reads the end of the stream.
    ///
    /// # Errors
    /// If the connection has failed.
    pub fn shutdown_write(&self) -> io::Result<()> {
        let _guard = self.write_lock.lock();
        self.wait(|stream, cx| stream.poll_shutdown(cx))
    }

    fn wait<T>(
        &self,
        mut poll: impl FnMut(Pin<&mut hyper::upgrade::Upgraded>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        wait_for_io(|cx| poll(Pin::new(&mut self.stream.lock()), cx))
    }
}

impl Read for &Upgraded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let _guard = self.read_lock.lock();
        let timeout: Nanos = self.read_timeout.load(Relaxed);
        let (mut buffer, mut timer, deadline) = (ReadBuf::new(buffer), Timer::default(), get_deadline(timeout));
        self.wait(|stream, cx| match stream.poll_read(cx, buffer.unfilled()) {
            Poll::Pending if timer.poll_expired(cx, deadline) => {
                Poll::Ready(Err(new_timeout_error("read_timeout", timeout)))
            }
            poll => poll,
        })?;
        Ok(buffer.filled().len())
    }
}

impl Write for &Upgraded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _guard = self.write_lock.lock();
        let byte_count = self.wait(|stream, cx| stream.poll_write(cx, bytes))?;
        match self.wait(|stream, cx| stream.poll_flush(cx)) {
            // TLS has taken the bytes, so a cancellation leaves them to the next write or flush.
            Err(error) if error.raw_os_error() != Some(CANCELLED as i32) => Err(error),
            _ => Ok(byte_count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let _guard = self.write_lock.lock();
        self.wait(|stream, cx| stream.poll_flush(cx))
    }
}

impl Read for Upgraded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for Upgraded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}

impl Drop for Upgraded {
    /// Without TLS's `close_notify`, the client would take the stream for truncated.
    fn drop(&mut self) {
        _ = Pin::new(self.stream.get_mut()).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl fmt::Debug for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgraded").finish_non_exhaustive()
    }
}
