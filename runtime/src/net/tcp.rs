//! TCP.

use super::address::{resolve_all, resolve_cancellable, try_each_address};
use super::dial::dial;
use super::socket::{forward_methods, impl_incoming, impl_socket};
use super::stream::{Stream, impl_async_stream, impl_read_and_write};
use super::tcp_socket::{connect_stream, create_listener, create_stream};
use crate::context::Context;
use crate::io::{Descriptor, Direction, FdRef, timeout_methods};
use crate::sys;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::os::linux::net::TcpStreamExt;
use std::time::Duration;

/// A TCP server socket, like [`std::net::TcpListener`].
///
/// ```no_run
/// use std::io::Write;
/// use std::time::Duration;
///
/// let listener = runtime::net::TcpListener::bind("127.0.0.1:8080")?;
/// for stream in listener.incoming() {
///     match stream {
///         Ok(mut stream) => runtime::go(move || _ = stream.write_all(b"hello\n")),
///         // An error such as `EMFILE` is temporary.
///         Err(_) => runtime::time::sleep(Duration::from_millis(100)),
///     }
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct TcpListener {
    descriptor: Descriptor<std::net::TcpListener>,
}

impl TcpListener {
    /// Listens on the first of `addresses` that can be bound. Port 0 requests a free port.
    ///
    /// # Errors
    /// The error of the name lookup, or that of the last address if none can be bound.
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<TcpListener> {
        Ok(TcpListener { descriptor: try_each_address(addresses, create_listener)? })
    }

    /// Waits for a connection. One that was aborted while it queued is skipped.
    ///
    /// # Errors
    /// While the process is out of descriptors this fails at once, and connections stay queued. Sleep, and retry.
    /// Only an error that [ends a wait](super#ending-a-wait) is a reason to leave an accept loop.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let listener = self.descriptor.get()?;
        listener.retry(Direction::Read, |_| Self::try_accept(&listener))
    }

    fn try_accept(listener: &FdRef<'_, std::net::TcpListener>) -> io::Result<(TcpStream, SocketAddr)> {
        let (socket, peer) = sys::socket::accept(&**listener)?;
        let peer = peer
            .as_socket()
            .ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, "the listener is not an IP socket"))?;
        let descriptor = Descriptor::from_socket(socket.into());
        if listener.io_state().has_fd_escaped() {
            // A connection inherits its listener's options.
            descriptor.io_state()?.mark_fd_escaped();
        }
        Ok((TcpStream { descriptor }, peer))
    }

    forward_methods! { std::net::TcpListener:
        fn local_addr() -> SocketAddr;
        fn set_ttl(ttl: u32) -> ();
        fn ttl() -> u32;
    }
}

impl_socket!(TcpListener, std::net::TcpListener);
impl_incoming!(TcpListener, TcpStream);

/// A TCP connection, like [`std::net::TcpStream`], with [Go's defaults](super#defaults): `TCP_NODELAY` and keep-alive.
///
/// ```
/// use runtime::net::{TcpListener, TcpStream};
/// use std::io::{ErrorKind, Read};
/// use std::time::{Duration, Instant};
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let mut stream = TcpStream::connect(listener.local_addr()?)?;
/// stream.set_deadline(Some(Instant::now() + Duration::from_millis(5)))?;
/// assert_eq!(stream.read(&mut [0; 16]).unwrap_err().kind(), ErrorKind::TimedOut);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct TcpStream {
    descriptor: Descriptor<std::net::TcpStream>,
}

impl TcpStream {
    /// Connects to the first of `addresses` that answers. Several are [tried concurrently](super#connecting).
    ///
    /// # Errors
    /// The error of the name lookup, or that of the last address if none accepts the connection.
    pub fn connect<A: ToSocketAddrs>(addresses: A) -> io::Result<TcpStream> {
        let context = Context::background();
        Ok(TcpStream { descriptor: dial(&resolve_all(&addresses, &context)?, &context)? })
    }

    /// Connects to `address`, and waits for `timeout` at most.
    ///
    /// # Errors
    /// The connection's error, [`ErrorKind::TimedOut`] after `timeout`, or [`ErrorKind::InvalidInput`] if that is zero.
    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        let mut stream = TcpStream { descriptor: create_stream(*address)? };
        stream.set_write_timeout(Some(timeout))?;
        connect_stream(&mut stream.descriptor, *address).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                io::Error::new(ErrorKind::TimedOut, format!("connection to {address} timed out after {timeout:?}"))
            }
            _ => error,
        })?;
        stream.set_write_timeout(None)?;
        Ok(stream)
    }

    /// As [`connect`](Self::connect), but returns when `context` is done, like Go's `DialContext`. The addresses share the
    /// time until its deadline. It has no effect on the stream once this returns.
    ///
    /// It also ends the lookup of a name given as a string or as `(host, port)`. Your own implementation of
    /// [`ToSocketAddrs`] runs on the calling task, and is not interrupted.
    ///
    /// # Errors
    /// As for `connect`, or the [context's](crate::context::Error).
    pub fn connect_context<A: ToSocketAddrs>(addresses: A, context: &Context) -> io::Result<TcpStream> {
        Ok(TcpStream { descriptor: dial(&resolve_cancellable(&addresses, context)?, context)? })
    }

    /// Waits for data as `read` does, and does not consume it.
    ///
    /// # Errors
    /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.descriptor.get()?.retry(Direction::Read, |stream| sys::socket::peek(stream.as_fd(), buffer))
    }

    /// As [`Descriptor::watch_hang_up`].
    #[cfg(feature = "http")]
    pub(crate) fn watch_hang_up(
        &self,
        wait: &mut crate::future::AsyncWait,
        waker: &std::task::Waker,
    ) -> Option<sys::socket::HangUp> {
        self.descriptor.watch_hang_up(wait, waker)
    }

    timeout_methods!();

    forward_methods! { TcpStreamExt:
        fn set_quickack(quickack: bool) -> ();
        fn quickack() -> bool;
    }

    forward_methods! { std::net::TcpStream:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn shutdown(how: Shutdown) -> ();
        fn set_nodelay(nodelay: bool) -> ();
        fn nodelay() -> bool;
        fn set_ttl(ttl: u32) -> ();
        fn ttl() -> u32;
    }
}

impl_socket!(TcpStream, std::net::TcpStream);
impl_read_and_write!(TcpStream);
impl_async_stream!(TcpStream);

impl Stream for std::net::TcpStream {
    const SHORT_READ_DRAINS: bool = true;
}
