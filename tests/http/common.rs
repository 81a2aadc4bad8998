//! A server on a free port, and the clients that several test files use.

use runtime::JoinHandle;
use runtime::context::Context;
use runtime::http::{Body, Request, Response, Server};
use runtime::net::TcpListener;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Output};
use std::time::Duration;

/// How long a test waits for anything. Every default timeout of the server is longer, except `header_timeout`.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(20);
/// For a timeout that is expected to expire.
pub const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

pub struct TestServer {
    pub address: SocketAddr,
    pub shutdown: Context,
    task: JoinHandle<io::Result<()>>,
}

impl TestServer {
    pub fn start(handler: impl Fn(Request<Body>) -> Response<Body> + Send + Sync + 'static) -> TestServer {
        TestServer::run(|server| server.serve(handler))
    }

    pub fn run(serve: impl FnOnce(Server) -> io::Result<()> + Send + 'static) -> TestServer {
        let (listener, shutdown) = (TcpListener::bind("127.0.0.1:0").unwrap(), Context::background().with_cancel());
        let address = listener.local_addr().unwrap();
        let server = Server::new(listener).shutdown_on(&shutdown).header_timeout(2 * TEST_TIMEOUT);
        TestServer { address, shutdown, task: runtime::spawn(|| serve(server)) }
    }

    pub fn connect(&self) -> Client {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
        Client(BufReader::new(stream))
    }

    /// Connects, and sends `bytes`.
    pub fn send(&self, bytes: impl AsRef<[u8]>) -> Client {
        let mut client = self.connect();
        client.send(bytes);
        client
    }

    pub fn format_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Shuts down, and returns what `serve` did.
    pub fn stop(self) -> io::Result<()> {
        self.shutdown.cancel();
        self.task.join_timeout(TEST_TIMEOUT).expect("`serve` did not return").unwrap()
    }

    /// Begins the shutdown, and waits until the listener is closed.
    pub fn begin_shutdown(&self) {
        self.shutdown.cancel();
        support::wait_until("the listener is closed", || TcpStream::connect(self.address).is_err());
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }
}

/// An HTTP/1 client that sends exactly what it is given.
pub struct Client(pub BufReader<TcpStream>);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Client {
    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream().write_all(bytes.as_ref()).unwrap();
    }

    pub fn get(&mut self, path: &str) -> Reply {
        self.send(format_get(path));
        self.read_reply()
    }

    pub fn read_head(&mut self) -> Reply {
        let head = self.read_through("\r\n\r\n").to_lowercase();
        Reply { status: head[9..12].parse().unwrap(), head, body: String::new() }
    }

    /// Reads a head, and as many bytes as its `Content-Length` says.
    pub fn read_reply(&mut self) -> Reply {
        let mut reply = self.read_head();
        let length = reply.head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        reply.body = String::from_utf8(body).unwrap();
        reply
    }

    /// Reads lines until the text ends with `suffix`.
    pub fn read_through(&mut self, suffix: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(suffix) {
            assert_ne!(self.0.read_line(&mut text).unwrap(), 0, "the connection closed after {text:?}");
        }
        text
    }

    pub fn read_remainder(&mut self) -> io::Result<String> {
        io::read_to_string(&mut self.0)
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.read_remainder().unwrap(), "");
    }

    #[track_caller]
    pub fn assert_reset(&mut self) {
        assert_eq!(io::copy(&mut self.0, &mut io::sink()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }

    pub fn reset(self) {
        socket2::SockRef::from(self.stream()).set_linger(Some(Duration::ZERO)).unwrap();
    }
}

pub fn format_get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n")
}

/// The head of a POST request with one more header field.
pub fn format_post(field: &str) -> String {
    format!("POST / HTTP/1.1\r\nhost: test\r\n{field}\r\n\r\n")
}

pub fn reply_with(body: impl Into<Body>) -> Response<Body> {
    Response::new(body.into())
}

pub fn reply_with_path(request: Request<Body>) -> Response<Body> {
    reply_with(request.uri().path().to_owned())
}

/// Replies with the body's length, or the kind of its error.
pub fn count_body(mut request: Request<Body>) -> Response<Body> {
    reply_with(format!("{:?}", io::copy(request.body_mut(), &mut io::sink()).map_err(|error| error.kind())))
}

pub fn get_context<B>(request: &Request<B>) -> Context {
    request.extensions().get::<Context>().unwrap().clone()
}

/// Returns `None`, and skips the test, if the program is not installed.
pub fn run_tool(program: &str, arguments: &[&str]) -> Option<Output> {
    match Command::new(program).args(arguments).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            support::skip(&format!("{program} is not installed"));
            None
        }
        result => Some(result.unwrap()),
    }
}

pub fn run_curl(arguments: &[&str]) -> Option<Output> {
    run_tool("curl", &[&["--silent", "--show-error", "--noproxy", "*", "--max-time", "20"], arguments].concat())
}

#[track_caller]
pub fn get_stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Waits for a value that a handler sends.
#[track_caller]
pub fn receive<T>(receiver: &runtime::chan::Receiver<T>) -> T {
    receiver.recv_timeout(TEST_TIMEOUT).unwrap()
}

#[track_caller]
pub fn wait_until_cancelled(context: &Context) {
    support::wait_until("the context is cancelled", || context.err().is_some());
}

/// A handler that sends its request's context, waits until the returned sender is dropped, and replies `done`.
pub fn create_gated_handler()
-> (impl Fn(Request<Body>) -> Response<Body> + Send + Sync, runtime::chan::Receiver<Context>, runtime::chan::Sender<()>)
{
    let ((started, contexts), (release, released)) = (runtime::chan::unbounded(), runtime::chan::bounded(0));
    let handler = move |request: Request<Body>| {
        _ = started.send(get_context(&request));
        _ = released.recv();
        reply_with("done")
    };
    (handler, contexts, release)
}

/// A body that never ends. It sends the error that stops it.
pub fn create_endless_body(errors: runtime::chan::Sender<ErrorKind>) -> Body {
    Body::from_writer(move |writer| {
        _ = errors.send(io::copy(&mut io::repeat(b'x'), writer).unwrap_err().kind());
        Ok(())
    })
}
