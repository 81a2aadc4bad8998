//! What both servers share. Each takes its count of workers from `TOKIO_WORKER_THREADS`.

use std::io;
use tokio::net::{TcpListener, TcpSocket};

/// Listens with the longest backlog that the kernel allows, as Go and the runtime do, and prints the address.
pub fn listen(address: &str) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    // Connections inherit it.
    socket.set_nodelay(true)?;
    socket.bind(address.parse().map_err(io::Error::other)?)?;
    let listener = socket.listen(u16::MAX.into())?;
    println!("listening on {}", listener.local_addr()?);
    Ok(listener)
}
