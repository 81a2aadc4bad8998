//! Unix sockets, as in [`std::os::unix::net`]. The sockets are also in [`net`](super), whose page applies to them.

use super::socket::{datagram_methods, forward_methods, impl_incoming, impl_socket, wrap_socket};
use super::stream::{Stream, impl_async_stream, impl_read_and_write};
use crate::io::{Descriptor, Direction, FdRef, timeout_methods};
use crate::spawn::blocking;
use crate::sys;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::path::Path;

pub use std::os::unix::net::SocketAddr;

/// Constructors that std's socket provides. They run under `blocking`, since they may wait for a file system.
macro_rules! constructors {
    ($std:ty: $($(#[$doc:meta])* fn $by_path:ident, $by_address:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        /// The system call's error, or `InvalidInput` if `path` is too long or contains a NUL byte.
        pub fn $by_path<P: AsRef<Path>>(path: P) -> io::Result<Self> {
            Self::$by_address(&SocketAddr::from_pathname(path)?)
        }

        #[doc = concat!("As [`", stringify!($by_path), "`](Self::", stringify!($by_path), "), for any address.")]
        ///
        /// # Errors
        /// The system call's error.
        pub fn $by_address(address: &SocketAddr) -> io::Result<Self> {
            Ok(Self { descriptor: wrap_socket(blocking(|| <$std>::$by_address(address))?)? })
        }
    )*};
}

/// What streams and datagram sockets share.
macro_rules! endpoint_methods {
    ($std:ty) => {
        /// Returns two unnamed sockets, connected to each other.
        ///
        /// # Errors
        /// The system call's error.
        pub fn pair() -> io::Result<(Self, Self)> {
            let (first, second) = <$std>::pair()?;
            Ok((Self { descriptor: wrap_socket(first)? }, Self { descriptor: wrap_socket(second)? }))
        }

        timeout_methods!();

        forward_methods! { $std:
            fn local_addr() -> SocketAddr;
            fn peer_addr() -> SocketAddr;
            fn shutdown(how: Shutdown) -> ();
        }
    };
}

/// A Unix server socket, like [`std::os::unix::net::UnixListener`].
pub struct UnixListener {
    descriptor: Descriptor<std::os::unix::net::UnixListener>,
}

impl UnixListener {
    constructors! { std::os::unix::net::UnixListener:
        /// Listens at `path`, which must not exist. As with std, the file outlives the listener.
        fn bind, bind_addr;
    }

    /// Waits for a connection, as [`TcpListener::accept`](super::TcpListener::accept) does.
    ///
    /// # Errors
    /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let listener = self.descriptor.get()?;
        listener.retry(Direction::Read, |_| Self::try_accept(&listener))
    }

    fn try_accept(listener: &FdRef<'_, std::os::unix::net::UnixListener>) -> io::Result<(UnixStream, SocketAddr)> {
        let (socket, _) = sys::socket::accept(&**listener)?;
        let stream = UnixStream { descriptor: Descriptor::from_socket(socket.into()) };
        stream.peer_addr().map(|peer| (stream, peer))
    }

    forward_methods! { std::os::unix::net::UnixListener:
        fn local_addr() -> SocketAddr;
    }
}

impl_socket!(UnixListener, std::os::unix::net::UnixListener);
impl_incoming!(UnixListener, UnixStream);

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = Incoming<'a>;

    fn into_iter(self) -> Incoming<'a> {
        self.incoming()
    }
}

/// A Unix stream socket, like [`std::os::unix::net::UnixStream`].
///
/// ```
/// use std::io::{self, Write};
///
/// let (mut writer, reader) = runtime::net::UnixStream::pair()?;
/// runtime::go(move || writer.write_all(b"hello").unwrap());
/// assert_eq!(io::read_to_string(reader)?, "hello");
/// # Ok::<(), io::Error>(())
/// ```
pub struct UnixStream {
    descriptor: Descriptor<std::os::unix::net::UnixStream>,
}

impl UnixStream {
    constructors! { std::os::unix::net::UnixStream:
        /// Connects to the listener at `path`. While its backlog is full, this waits under [`blocking`].
        fn connect, connect_addr;
    }

    endpoint_methods!(std::os::unix::net::UnixStream);

    /// Waits for data as `read` does, and does not consume it.
    ///
    /// # Errors
    /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.descriptor.get()?.retry(Direction::Read, |stream| sys::socket::peek(stream.as_fd(), buffer))
    }
}

impl_socket!(UnixStream, std::os::unix::net::UnixStream);
impl_read_and_write!(UnixStream);
impl_async_stream!(UnixStream);

impl Stream for std::os::unix::net::UnixStream {
    const SHORT_READ_DRAINS: bool = false;
}

/// A Unix datagram socket, like [`std::os::unix::net::UnixDatagram`].
pub struct UnixDatagram {
    descriptor: Descriptor<std::os::unix::net::UnixDatagram>,
}

impl UnixDatagram {
    constructors! { std::os::unix::net::UnixDatagram:
        /// Binds to `path`, which must not exist.
        fn bind, bind_addr;
    }

    /// Returns a socket with no address.
    ///
    /// # Errors
    /// The system call's error.
    pub fn unbound() -> io::Result<UnixDatagram> {
        Ok(UnixDatagram { descriptor: wrap_socket(std::os::unix::net::UnixDatagram::unbound()?)? })
    }

    /// Sets the peer that [`send`](Self::send) sends to, and the only one to receive from.
    ///
    /// # Errors
    /// The system call's error, or if `self` is closed.
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Sends one datagram to `path`.
    ///
    /// The kernel does not tell an unconnected sender when a full receiver has capacity again, so this retries every few
    /// milliseconds. [`send`](Self::send) is woken at once.
    ///
    /// # Errors
    /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
    pub fn send_to<P: AsRef<Path>>(&self, bytes: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr(bytes, &SocketAddr::from_pathname(path)?)
    }

    /// As [`send_to`](Self::send_to), for any address.
    ///
    /// # Errors
    /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
    pub fn send_to_addr(&self, bytes: &[u8], address: &SocketAddr) -> io::Result<usize> {
        self.descriptor.get()?.retry_with_backoff(|socket| socket.send_to_addr(bytes, address))
    }

    datagram_methods!();
    endpoint_methods!(std::os::unix::net::UnixDatagram);

    forward_methods! { std::os::unix::net::UnixDatagram, Read:
        fn recv_from(buffer: &mut [u8]) -> (usize, SocketAddr);
    }

    forward_methods! { std::os::unix::net::UnixDatagram:
        fn connect_addr(address: &SocketAddr) -> ();
    }
}

impl_socket!(UnixDatagram, std::os::unix::net::UnixDatagram);
