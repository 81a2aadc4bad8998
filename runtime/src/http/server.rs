//! The builder, the accept loop and the shutdown.

use super::body::{Body, BoxError};
use super::connection::OpenConnection;
use super::handler::{Handler, wrap_function, wrap_service};
use super::limits::{convert_timeout, new_timeout_error};
use super::server_state::ServerState;
use super::session::serve_connection;
use crate::context::Context;
use crate::future::spawn_async;
use crate::net::TcpListener;
use crate::sync::Semaphore;
use crate::tuning::{HTTP_MAX_ACCEPT_DELAY, HTTP_MIN_ACCEPT_DELAY};
use http::{Request, Response};
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use tower_service::Service;

/// Serves HTTP/1.1 and HTTP/2 on a listener. Each setting states its default; `None` disables a timeout.
///
/// ```
/// use runtime::context::Context;
/// use runtime::http::{Body, Response, Server};
/// use runtime::net::{TcpListener, TcpStream};
/// use std::io::Write;
///
/// let listener = TcpListener::bind("127.0.0.1:0")?;
/// let mut client = TcpStream::connect(listener.local_addr()?)?;
/// let shutdown = Context::background().with_cancel();
/// let server = Server::new(listener).shutdown_on(&shutdown).max_body_size(1 << 20);
/// let task = runtime::spawn(|| server.serve(|_request| Response::new(Body::from("hello"))));
///
/// client.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")?;
/// assert!(std::io::read_to_string(client)?.ends_with("hello"));
/// shutdown.cancel();
/// task.join().unwrap()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "a server does nothing until `serve` or `serve_service` is called"]
pub struct Server {
    listener: TcpListener,
    shutdown: Context,
    state: ServerState,
}

impl Server {
    /// A server with the default settings.
    pub fn new(listener: TcpListener) -> Server {
        let print_error = |error: &io::Error| _ = writeln!(io::stderr(), "runtime: http: {error}");
        Server { listener, shutdown: Context::background(), state: ServerState::new(Box::new(print_error)) }
    }

    /// Shuts down gracefully once `context` is done: closes the listener and the idle connections, finishes the requests
    /// in flight, and then returns from `serve`. It does not cancel their contexts.
    pub fn shutdown_on(mut self, context: &Context) -> Server {
        self.shutdown = context.clone();
        self
    }

    /// How long a shutdown waits: 30 s. The server then resets the remaining connections and cancels their requests'
    /// contexts, and `serve` fails with [`TimedOut`](io::ErrorKind::TimedOut).
    pub fn shutdown_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Server {
        self.state.limits.shutdown_timeout = convert_timeout(timeout.into());
        self
    }

    /// The time for a request's whole head: 10 s. It counts from the head's first byte; for a connection's first request
    /// it counts from the accept, and includes the TLS handshake. An incomplete head gets 408.
    pub fn header_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Server {
        self.state.limits.header_timeout = convert_timeout(timeout.into());
        self
    }

    /// How long a read of a request's body may wait: 30 s. The read then fails with
    /// [`TimedOut`](io::ErrorKind::TimedOut), and the response is 408.
    pub fn body_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Server {
        self.state.limits.body_timeout = convert_timeout(timeout.into());
        self
    }

    /// The lowest rate of a request's body, in bytes per second: 100. A body times out once it is
    /// [`body_timeout`](Self::body_timeout) behind this rate. Only the time that reads wait counts. With 0, any byte restarts
    /// the timeout.
    pub fn min_body_rate(mut self, bytes_per_second: u32) -> Server {
        self.state.limits.min_body_rate = bytes_per_second;
        self
    }

    /// How long a response may wait for a client that does not read: 30 s. The connection, or the HTTP/2 stream, is then
    /// reset. It does not limit the handler, or the duration of a response that makes progress.
    pub fn write_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Server {
        self.state.limits.write_timeout = convert_timeout(timeout.into());
        self
    }

    /// How long a connection stays open between requests: 120 s.
    pub fn idle_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Server {
        self.state.limits.idle_timeout = convert_timeout(timeout.into());
        self
    }

    /// The largest head of a request, in bytes: 64 KiB. A larger one gets 431.
    pub fn max_header_size(mut self, size: usize) -> Server {
        self.state.limits.max_header_size = size;
        self
    }

    /// The most header fields in an HTTP/1 request: 100. More get 431.
    pub fn max_header_count(mut self, count: usize) -> Server {
        self.state.limits.max_header_count = Some(count);
        self
    }

    /// The largest body of a request, in bytes. There is no limit by default, since bodies stream. A larger one gets 413:
    /// without a call of the handler if its length is declared, and otherwise after a read has failed.
    pub fn max_body_size(mut self, size: u64) -> Server {
        self.state.limits.max_body_size = size;
        self
    }

    /// The most streams of one HTTP/2 connection, and the most handlers that run for it: 200.
    pub fn max_concurrent_streams(mut self, count: u32) -> Server {
        self.state.limits.max_concurrent_streams = count;
        self
    }

    /// The most open connections. A closed one counts until its handlers return. Further ones wait in the
    /// listener's backlog. By default only descriptors limit them.
    pub fn max_connections(mut self, count: usize) -> Server {
        self.state.limits.max_connections = Some(count);
        self
    }

    /// Calls `hook` when `accept` begins to fail, a service returns an error, or a response is invalid or its body fails.
    /// By default the error is printed to stderr. A client's faults are not reported.
    pub fn on_error(mut self, hook: impl Fn(&io::Error) + Send + Sync + 'static) -> Server {
        self.state.error_hook = Box::new(hook);
        self
    }

    /// Serves only TLS. If `config` names no ALPN protocols, it offers `h2` and `http/1.1`. This needs the feature `tls`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, config: impl Into<Arc<rustls::ServerConfig>>) -> Server {
        let mut config = config.into();
        if config.alpn_protocols.is_empty() {
            Arc::make_mut(&mut config).alpn_protocols =
                vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        }
        self.state.tls_config = Some(config);
        self
    }

    /// Calls `handler` for each request, on a task, until the [shutdown](Self::shutdown_on) has finished. The handler may
    /// block. If it panics, the response is 500 and the server goes on.
    ///
    /// # Errors
    /// If a setting is invalid, the listener fails permanently, or the [shutdown times out](Self::shutdown_timeout).
    /// Other errors of `accept`, such as `EMFILE`, are retried.
    pub fn serve<F>(self, handler: F) -> io::Result<()>
    where
        F: Fn(Request<Body>) -> Response<Body> + Send + Sync + 'static,
    {
        let handler = Arc::new(handler);
        self.run(&|| wrap_function(handler.clone()))
    }

    /// As [`serve`](Self::serve), for a tower service such as an `axum::Router`. Each request gets a clone of it. Its
    /// futures may block, and an error from it gives 500.
    ///
    /// # Errors
    /// As for `serve`.
    pub fn serve_service<S, B>(self, service: S) -> io::Result<()>
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        self.run(&|| wrap_service(service.clone()))
    }

    fn run(self, create_handler: &dyn Fn() -> Handler) -> io::Result<()> {
        self.state.limits.validate()?;
        let server = Arc::new(self.state);
        let result = accept_connections(self.listener, &self.shutdown, &server, create_handler);
        server.begin_shutdown();
        let timeout = server.limits.shutdown_timeout;
        if server.active_work.wait_timeout(Duration::from_nanos(timeout)) {
            return result;
        }
        server.abort();
        result.and(Err(new_timeout_error("shutdown_timeout", timeout)))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("listener", &self.listener).finish_non_exhaustive()
    }
}

/// Returns `Ok` once `shutdown` is done.
fn accept_connections(
    listener: TcpListener,
    shutdown: &Context,
    server: &Arc<ServerState>,
    create_handler: &dyn Fn() -> Handler,
) -> io::Result<()> {
    let start_connection = |accepted, permit| {
        spawn_async(serve_connection(OpenConnection::new(server.clone(), accepted, create_handler(), permit)));
    };
    listener.set_nonblocking(false)?;
    let permits =
        server.limits.max_connections.map(|count| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS))));
    let cancel_guard = listener.cancel_on(shutdown);
    let mut retry_delay = Duration::ZERO;
    loop {
        let Ok(permit) = permits.as_ref().map(|permits| permits.acquire_owned_context(shutdown)).transpose() else {
            break;
        };
        match listener.accept() {
            Ok(accepted) => {
                start_connection(accepted, permit);
                retry_delay = Duration::ZERO;
            }
            Err(_) if shutdown.is_done() => break,
            Err(error) if is_permanent(&error) => return Err(error),
            Err(error) => {
                if retry_delay.is_zero() {
                    (server.error_hook)(&io::Error::new(error.kind(), format!("accept failed, retrying: {error}")));
                }
                retry_delay = (2 * retry_delay).clamp(HTTP_MIN_ACCEPT_DELAY, HTTP_MAX_ACCEPT_DELAY);
                _ = shutdown.done().recv_timeout(retry_delay);
            }
        }
    }
    // Closing the listener resets the connections in its backlog, whose clients have sent their requests.
    drop(cancel_guard);
    listener.set_nonblocking(true)?;
    let free_count = permits.map_or(usize::MAX, |permits| permits.available_permits());
    for _ in 0..free_count.min(libc::SOMAXCONN as usize) {
        let Ok(accepted) = listener.accept() else { break };
        start_connection(accepted, None);
    }
    listener.set_nonblocking(false)
}

/// The other errors concern one connection, or a resource that may become free.
fn is_permanent(error: &io::Error) -> bool {
    let permanent_codes = [libc::EBADF, libc::EINVAL, libc::ENOTSOCK, libc::EOPNOTSUPP, libc::ECANCELED];
    match error.raw_os_error() {
        Some(code) => permanent_codes.contains(&code),
        // The listener's own timeout is not an error of the server.
        None => error.kind() != io::ErrorKind::WouldBlock,
    }
}
