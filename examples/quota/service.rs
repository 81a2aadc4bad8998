//! The service under test; `service.go` is its equivalent. It prints its address, and runs a task for each connection.
//!
//! A request is a number of rounds to compute. The reply is the result and the P count. Each is a little-endian `u64`.

use runtime::net::{TcpListener, TcpStream};
use std::io::{self, Read, Write};
use std::time::Duration;

pub fn serve() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    loop {
        match listener.accept() {
            Ok((stream, _)) => runtime::go(move || _ = handle_connection(stream)),
            Err(error) => {
                eprintln!("cannot accept: {error}");
                runtime::time::sleep(Duration::from_millis(100));
            }
        }
    }
}

fn handle_connection(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = [0; 8];
    loop {
        stream.read_exact(&mut request)?;
        let reply = [run_rounds(u64::from_le_bytes(request)), runtime::max_procs() as u64];
        stream.write_all(reply.map(u64::to_le_bytes).as_flattened())?;
    }
}

/// Xorshift: each step needs the one before, which leaves neither compiler anything to gain.
pub fn run_rounds(rounds: u64) -> u64 {
    (0..rounds).fold(1, |state, _| xorshift(state))
}

pub fn xorshift(mut state: u64) -> u64 {
    state ^= state << 13;
    state ^= state >> 7;
    state ^ (state << 17)
}
