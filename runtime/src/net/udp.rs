//! UDP.

use super::address::{resolve, try_each_address};
use super::socket::{datagram_methods, forward_methods, impl_socket, wrap_socket};
use crate::context::Context;
use crate::io::{CallState, Descriptor, Direction, async_methods, timeout_methods};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::task::{self, Poll};

/// A UDP socket, like [`std::net::UdpSocket`].
///
/// ```
/// let socket = runtime::net::UdpSocket::bind("127.0.0.1:0")?;
/// socket.send_to(b"ping", socket.local_addr()?)?;
/// let mut buffer = [0; 16];
/// let (length, _sender) = socket.recv_from(&mut buffer)?;
/// assert_eq!(&buffer[..length], b"ping");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UdpSocket {
    descriptor: Descriptor<std::net::UdpSocket>,
}

impl UdpSocket {
    /// Binds to the first of `addresses` that can be bound. Port 0 requests a free port.
    ///
    /// # Errors
    /// The error of the name lookup, or that of the last address if none can be bound.
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<UdpSocket> {
        Ok(UdpSocket { descriptor: wrap_socket(try_each_address(addresses, std::net::UdpSocket::bind)?)? })
    }

    /// Sets the peer that [`send`](Self::send) sends to, and the only one to receive from.
    ///
    /// # Errors
    /// The error of the name lookup or of the last address, or if `self` is closed.
    pub fn connect<A: ToSocketAddrs>(&self, addresses: A) -> io::Result<()> {
        try_each_address(addresses, |address| self.descriptor.get()?.connect(address))
    }

    /// Sends one datagram to the first of `addresses`.
    ///
    /// # Errors
    /// The error of the name lookup or of the system call, or one that [ends a wait](super#ending-a-wait).
    pub fn send_to<A: ToSocketAddrs>(&self, bytes: &[u8], addresses: A) -> io::Result<usize> {
        let (address, _) = resolve(&addresses, &Context::background())?;
        self.descriptor.get()?.retry(Direction::Write, |socket| socket.send_to(bytes, address))
    }

    async_methods! {
        /// As [`send_to`](Self::send_to), for an address that needs no lookup.
        fn send_to_async, poll_send_to(bytes: &[u8], address: SocketAddr) -> usize = poll_send_to_call;
    }

    fn poll_send_to_call(
        &self,
        state: CallState<'_>,
        context: &mut task::Context<'_>,
        bytes: &[u8],
        address: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        self.descriptor.poll_with(state, context, Direction::Write, |socket| socket.send_to(bytes, address))
    }

    datagram_methods!();
    timeout_methods!();

    forward_methods! { std::net::UdpSocket, Read:
        fn recv_from(buffer: &mut [u8]) -> (usize, SocketAddr);
        fn peek_from(buffer: &mut [u8]) -> (usize, SocketAddr);
        fn peek(buffer: &mut [u8]) -> usize;
    }

    forward_methods! { std::net::UdpSocket:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn set_broadcast(broadcast: bool) -> ();
        fn broadcast() -> bool;
        fn set_ttl(ttl: u32) -> ();
        fn ttl() -> u32;
        fn set_multicast_loop_v4(enabled: bool) -> ();
        fn multicast_loop_v4() -> bool;
        fn set_multicast_loop_v6(enabled: bool) -> ();
        fn multicast_loop_v6() -> bool;
        fn set_multicast_ttl_v4(ttl: u32) -> ();
        fn multicast_ttl_v4() -> u32;
        fn join_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        fn leave_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        fn join_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
        fn leave_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
    }
}

impl_socket!(UdpSocket, std::net::UdpSocket);
