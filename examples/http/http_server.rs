//! The smallest HTTP server: one handler, which may block.
//!
//! ```text
//! cd examples/http
//! cargo run --release --bin http_server [ADDRESS]
//! wrk -t2 -c10000 -d10s http://127.0.0.1:8080/
//! ```

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use runtime::http::{Body, Response, Server};
use runtime::net::TcpListener;

#[runtime::main]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Each connection takes a descriptor, and the soft limit is often 1,024.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".to_owned());
    let listener = TcpListener::bind(address.trim()).map_err(|error| format!("cannot listen on {address}: {error}"))?;
    println!("listening on {}", listener.local_addr()?);
    Ok(Server::new(listener).serve(|_request| Response::new(Body::from("Hello, world!\n")))?)
}
