//! The examples, run as programs. All traffic stays on loopback.

mod experiments;
mod sandbox;
mod server_process;
mod servers;

use runtime::net::{TcpListener, TcpStream};
use std::io::{self, Read, Write};
use std::time::Instant;

/// Asserts that what is written to `writer` is read from `reader`.
#[track_caller]
fn assert_forwards(mut writer: impl Write, mut reader: impl Read) {
    let mut buffer = [0; 4];
    writer.write_all(b"data").unwrap();
    reader.read_exact(&mut buffer).unwrap();
    assert_eq!(&buffer, b"data");
}
