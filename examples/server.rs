//! `kv_server`'s accept loop, and a connection that answers pipelined requests in batches.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use runtime::net::{Shutdown, TcpListener, TcpStream};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Replies are buffered only up to this size.
const BATCH_SIZE: usize = 16 << 10;
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Listens where the first argument says, and runs `serve` as a task for each connection. Returns only on failure.
pub fn run(default_address: &str, serve: fn(&mut Connection) -> io::Result<()>) -> ExitCode {
    let address = std::env::args().nth(1).unwrap_or(default_address.to_owned());
    let Err(error) = listen(address.trim(), serve);
    eprintln!("cannot listen on {address:?}: {error}");
    ExitCode::FAILURE
}

fn listen(address: &str, serve: fn(&mut Connection) -> io::Result<()>) -> io::Result<std::convert::Infallible> {
    // Each connection takes a descriptor, and the soft limit is often 1,024.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;

    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        match listener.accept() {
            // An error ends only its own connection.
            Ok((stream, _)) => runtime::go(move || _ = handle_connection(stream, serve)),
            Err(error) => {
                eprintln!("cannot accept: {error}");
                runtime::time::sleep(Duration::from_millis(100));
            }
        }
    }
}

fn handle_connection(stream: TcpStream, serve: fn(&mut Connection) -> io::Result<()>) -> io::Result<()> {
    stream.set_read_timeout(Some(IDLE_TIMEOUT))?;
    stream.set_write_timeout(Some(IDLE_TIMEOUT))?;
    let mut connection =
        Connection { input: BufReader::with_capacity(4096, BatchingStream { stream, replies: Vec::new() }) };
    serve(&mut connection)?;
    connection.flush()?;

    // Closing with input unread would reset the connection, and the peer might lose the last reply.
    let mut stream = connection.input.into_inner().stream;
    stream.shutdown(Shutdown::Write)?;
    stream.set_deadline(Some(Instant::now() + Duration::from_secs(1)))?;
    io::copy(&mut stream, &mut io::sink()).map(drop)
}

/// What is written to it is sent just before the next wait for input.
pub struct Connection {
    pub input: BufReader<BatchingStream>,
}

pub struct BatchingStream {
    stream: TcpStream,
    replies: Vec<u8>,
}

impl Connection {
    /// Whether the peer has finished, which it may do between requests.
    pub fn is_at_eof(&mut self) -> io::Result<bool> {
        Ok(self.input.fill_buf()?.is_empty())
    }

    /// Replaces `line` with the next line, without its terminator. One over `limit` bytes is `InvalidData`.
    pub fn read_line(&mut self, line: &mut Vec<u8>, limit: usize) -> io::Result<()> {
        line.clear();
        let length = (&mut self.input).take(limit as u64).read_until(b'\n', line)?;
        if line.pop() != Some(b'\n') {
            return Err(if length == limit {
                new_protocol_error("line too long")
            } else {
                ErrorKind::UnexpectedEof.into()
            });
        }
        line.pop_if(|last| *last == b'\r');
        Ok(())
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (batching, length) = (self.input.get_mut(), bytes.len().min(BATCH_SIZE));
        if batching.replies.len() >= BATCH_SIZE {
            batching.send()?;
        }
        batching.replies.write(&bytes[..length])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.input.get_mut().send()
    }
}

impl BatchingStream {
    fn send(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.replies)?;
        self.replies.clear();
        Ok(())
    }
}

impl Read for BatchingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.send()?;
        self.stream.read(buffer)
    }
}

/// Returns the error for input that violates the protocol.
pub fn new_protocol_error(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

/// Parses a number that has only digits.
pub fn parse_number(digits: &[u8]) -> Option<usize> {
    str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?.parse().ok()
}
