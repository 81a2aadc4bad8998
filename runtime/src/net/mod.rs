//! TCP, UDP and Unix sockets, as in [`std::net`] and [`std::os::unix::net`]: only the import changes.
//!
//! A call that must wait parks its task and holds no thread. Outside a task, it blocks the thread.
//!
//! ```
//! use runtime::net::{Shutdown, TcpListener, TcpStream};
//! use std::io::{self, Write};
//! use std::time::Duration;
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let mut client = TcpStream::connect(listener.local_addr()?)?;
//! runtime::go(move || {
//!     for stream in listener.incoming() {
//!         match stream {
//!             Ok(stream) => runtime::go(move || _ = io::copy(&mut &stream, &mut &stream)),
//!             // An error such as `EMFILE` is temporary.
//!             Err(_) => runtime::time::sleep(Duration::from_millis(100)),
//!         }
//!     }
//! });
//! client.write_all(b"echo")?;
//! client.shutdown(Shutdown::Write)?;
//! assert_eq!(io::read_to_string(client)?, "echo");
//! # Ok::<(), io::Error>(())
//! ```
//!
//! # Ending a wait
//!
//! | Means | Applies to | Error |
//! |---|---|---|
//! | [`set_read_timeout`](TcpStream::set_read_timeout), [`set_write_timeout`](TcpStream::set_write_timeout) | Each later call that has to wait | `WouldBlock`, as with std |
//! | [`set_deadline`](TcpStream::set_deadline), and its forms for reading and writing | Waiting and later calls, even with data ready | `TimedOut` |
//! | [`cancel_on`](TcpStream::cancel_on) | Waiting and later calls, while its guard lives | The [context's](crate::context::Error) |
//! | [`close`](TcpStream::close) | Waiting and later calls | One that [`is_closed`](crate::io::is_closed) |
//!
//! Only `close` is final. A `write` that is stopped part of the way returns the count so far, as std's does.
//!
//! # Clones
//!
//! `&TcpStream` can read and write, so tasks may share a socket by reference or in an `Arc`. As in Go, a `write` sends all
//! its bytes, and concurrent ones do not interleave. An event wakes one waiting task, so many may wait in `accept`.
//! `try_clone` makes another descriptor for the same socket. Clones share every setting, deadlines included, but each is
//! closed by itself.
//!
//! # Async code
//!
//! [`readable`](TcpStream::readable), [`writable`](TcpStream::writable) and the methods that end in `_async` return futures.
//! They work under any executor, are `Send`, and have no effect unless they complete, so they can be dropped at any time.
//! Any number of them, and of blocked tasks, may wait for one socket; an event wakes all the futures. Everything that
//! [ends a wait](#ending-a-wait) applies, and `set_nonblocking` does not. Under [`spawn_async`](crate::spawn_async), a
//! connection waits without a stack or a buffer, in less than 1 KB, and can still be served by blocking code:
//!
//! ```
//! use runtime::net::TcpStream;
//! use std::io::{self, Read, Write};
//!
//! fn echo_once(mut stream: &TcpStream) -> io::Result<usize> {
//!     let mut buffer = [0; 4096];
//!     let length = stream.read(&mut buffer)?;
//!     stream.write_all(&buffer[..length]).map(|()| length)
//! }
//!
//! let listener = runtime::net::TcpListener::bind("127.0.0.1:0")?;
//! let mut client = TcpStream::connect(listener.local_addr()?)?;
//! let (stream, _) = listener.accept()?;
//! runtime::spawn_async(async move { while stream.readable().await.is_ok() && matches!(echo_once(&stream), Ok(1..)) {} });
//! client.write_all(b"echo")?;
//! client.read_exact(&mut [0; 4])?;
//! # Ok::<(), io::Error>(())
//! ```
//!
//! Each future has a *poll method*, such as [`poll_read`](TcpStream::poll_read), on which to implement the I/O traits of hyper,
//! tokio or futures-io. Those allocate only at a handle's first wait in each direction. A handle keeps one waker for each
//! direction, that of the latest poll. A timeout counts from the first pending poll after a ready one.
//!
//! When a socket is always ready, an occasional poll is pending anyway and wakes itself, so that other futures run.
//!
//! # Connecting
//!
//! [`TcpStream::connect`] alternates between IPv6 and IPv4 addresses, as in RFC 8305. It starts the next attempt when one
//! fails, or after a delay: 250 ms before an address of the other family, 2 s before one of the same, and less if the
//! addresses must share a context's deadline. Earlier attempts continue, and the first connection wins. A socket that the
//! kernel has connected to itself counts as refused.
//!
//! Names are looked up under [`blocking`](crate::blocking), so a slow resolver holds a thread but no P. At most 500 lookups
//! run at once, and further ones park. A numeric address never waits for them.
//!
//! # Defaults
//!
//! They are Go's, not std's. A TCP stream has `TCP_NODELAY` on, so each `write` is sent at once: buffer small ones. It
//! also has keep-alive on: after 15 s without traffic it probes every 15 s, and fails after 9 probes with no answer. A socket
//! converted from std or from a descriptor keeps its own options, and such a listener passes those to its connections.
//!
//! Listeners have `SO_REUSEADDR`, and the longest backlog that `net.core.somaxconn` allows. No call raises `SIGPIPE`.
//! For other options, pass the socket to `socket2::SockRef`, and leave the descriptor in non-blocking mode.

// Each module uses only those above it.
pub(crate) mod lookup_pool;
mod socket;
mod stream;
mod tcp_socket;

mod address;
mod dial;

mod tcp;
mod udp;
pub mod unix;

pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6, ToSocketAddrs,
};
pub use tcp::{Incoming, TcpListener, TcpStream};
pub use udp::UdpSocket;
#[doc(no_inline)]
pub use unix::{UnixDatagram, UnixListener, UnixStream};
