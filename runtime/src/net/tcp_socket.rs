//! Creating TCP sockets with Go's default options, and connecting one to one address.

use crate::io::{Descriptor, Direction};
use crate::sys;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::ffi::c_int;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
const KEEP_ALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(KEEP_ALIVE_INTERVAL).with_interval(KEEP_ALIVE_INTERVAL).with_retries(9);

/// Returns a listener with the longest backlog that `net.core.somaxconn` allows. Its connections inherit its options.
pub(super) fn create_listener(address: SocketAddr) -> io::Result<Descriptor<TcpListener>> {
    let socket = create_socket(address)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(c_int::MAX)?;
    Ok(Descriptor::from_socket(socket.into()))
}

/// Returns an unconnected socket of the family of `address`.
pub(super) fn create_stream(address: SocketAddr) -> io::Result<Descriptor<TcpStream>> {
    Ok(Descriptor::from_socket(create_socket(address)?.into()))
}

fn create_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEP_ALIVE)?;
    Ok(socket)
}

/// Connects `stream` to `address`, subject to its write timeout and its contexts.
pub(super) fn connect_stream(stream: &mut Descriptor<TcpStream>, address: SocketAddr) -> io::Result<()> {
    let stream = stream.get_mut()?;
    stream.retry(Direction::Write, |stream| sys::socket::connect(stream, address))?;
    // If nothing listens on a local port, the kernel may pick it as the source port, and the socket answers its own SYN.
    let local_address = stream.local_addr()?;
    if local_address.port() == address.port() && stream.peer_addr()? == local_address {
        // Closing with a reset leaves no `TIME_WAIT` entry, which would keep the server from binding its port.
        SockRef::from(&*stream).set_linger(Some(Duration::ZERO))?;
        return Err(io::Error::from_raw_os_error(libc::ECONNREFUSED));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn self_connection_is_refused_and_frees_its_port() {
        support::run_in_child_process(|| {
            // Binding first selects the source port that the kernel otherwise picks by chance.
            let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
            let mut stream = create_stream(any_port).unwrap();
            SockRef::from(&*stream.get().unwrap()).bind(&any_port.into()).unwrap();
            let address = stream.get().unwrap().local_addr().unwrap();
            assert_eq!(connect_stream(&mut stream, address).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
            drop(stream);
            create_listener(address).unwrap();
        });
    }
}
