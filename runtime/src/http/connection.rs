//! The state of a connection that its task, its handlers and the server share.
//!
//! An HTTP/1 handler may block the connection's task, which then cannot notice a disconnect. So the connection is itself a
//! waker, which the netpoller calls during a request, and the server at each phase of its shutdown.

use super::handler::Handler;
use super::server_state::ServerState;
use crate::context::Context;
use crate::future::AsyncWait;
use crate::net::TcpStream;
use crate::sync::{Mutex, OwnedSemaphorePermit};
use crate::sys::socket::HangUp;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Wake, Waker};

pub(super) struct Connection {
    pub(super) server: Arc<ServerState>,
    pub(super) stream: TcpStream,
    pub(super) peer_address: SocketAddr,
    pub(super) handler: Handler,
    pub(super) progress: Progress,
    #[cfg(feature = "tls")]
    pub(super) tls_info: std::sync::OnceLock<super::tls_info::TlsInfo>,
    state: Mutex<ConnectionState>,
    /// For `max_connections`. A handler that outlives the socket keeps it, so reconnecting does not add handlers.
    _permit: Option<OwnedSemaphorePermit>,
}

/// What the parts that hyper owns tell the connection's task. They run on that task.
#[derive(Default)]
pub(super) struct Progress {
    /// Wraps around.
    pub(super) request_count: AtomicU32,
    /// Whether the response to the last HTTP/1 request has yet to end.
    pub(super) is_responding: AtomicBool,
    /// These two are cleared before each poll.
    pub(super) is_awaiting_head: AtomicBool,
    pub(super) has_read: AtomicBool,
    pub(super) is_write_blocked: AtomicBool,
    /// Whether the last HTTP/1 response switched protocols.
    pub(super) is_upgraded: AtomicBool,
    /// Whether an HTTP/1.0 client may take the end of the connection for the end of a response.
    pub(super) is_delimited_by_close: AtomicBool,
    /// Whether closing the socket must reset the connection.
    pub(super) needs_reset: AtomicBool,
}

#[derive(Default)]
struct ConnectionState {
    /// The connection's task, or the reader of an upgraded connection.
    waker: Option<Waker>,
    /// That of the HTTP/1 request in progress.
    context: Option<Context>,
    /// Active only while there is a `context`. It then holds a reference to the connection.
    hang_up_wait: AsyncWait,
    is_aborted: bool,
}

/// Counts a connection as open, and closes its socket when it is dropped. Handlers may hold the connection for longer.
pub(super) struct OpenConnection {
    connection: Arc<Connection>,
    key: usize,
}

impl OpenConnection {
    pub(super) fn new(
        server: Arc<ServerState>,
        (stream, peer_address): (TcpStream, SocketAddr),
        handler: Handler,
        permit: Option<OwnedSemaphorePermit>,
    ) -> OpenConnection {
        let connection = Arc::new(Connection {
            server,
            stream,
            peer_address,
            handler,
            progress: Progress::default(),
            #[cfg(feature = "tls")]
            tls_info: std::sync::OnceLock::new(),
            state: Mutex::default(),
            _permit: permit,
        });
        connection.server.active_work.add(1);
        let key = connection.server.connections.lock().insert(connection.clone().into());
        OpenConnection { connection, key }
    }
}

impl std::ops::Deref for OpenConnection {
    type Target = Arc<Connection>;

    fn deref(&self) -> &Arc<Connection> {
        &self.connection
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.close_socket();
        let state = std::mem::take(&mut *self.state.lock());
        state.cancel_request(DISCONNECTED);
        self.server.connections.lock().remove(self.key);
        self.server.active_work.done();
    }
}

const DISCONNECTED: &str = "the client has disconnected";

impl Connection {
    /// Sets what is woken at a shutdown or a reset.
    pub(super) fn set_waker(&self, waker: &Waker) {
        self.state.lock().waker = Some(waker.clone());
    }

    /// Whether the peer has reset the connection during a request, or the shutdown has timed out.
    pub(super) fn is_aborted(&self) -> bool {
        self.state.lock().is_aborted
    }

    /// Makes a disconnect cancel `context`, until [`Connection::end_request`] gets the result or the next request begins.
    pub(super) fn begin_request(self: &Arc<Self>, context: &Context) -> u32 {
        let request_id = self.progress.request_count.load(Relaxed).wrapping_add(1);
        self.progress.request_count.store(request_id, Relaxed);
        self.progress.is_responding.store(true, Relaxed);
        self.progress.is_awaiting_head.store(false, Relaxed);
        let mut state = self.state.lock();
        state.context = Some(context.clone());
        self.watch_hang_up(&mut state);
        request_id
    }

    pub(super) fn end_request(&self, request_id: u32) {
        if request_id == self.progress.request_count.load(Relaxed) {
            self.progress.is_responding.store(false, Relaxed);
            let mut state = self.state.lock();
            state.context = None;
            state.hang_up_wait.cancel();
        }
    }

    /// Frees what only a request needs.
    pub(super) fn shrink(&self) {
        self.state.lock().hang_up_wait = AsyncWait::default();
    }

    fn watch_hang_up(self: &Arc<Self>, state: &mut ConnectionState) {
        let hang_up = self.stream.watch_hang_up(&mut state.hang_up_wait, &self.clone().into());
        if hang_up.is_some() {
            // A client that has only shut down its write side looks the same, so the response is still sent.
            state.cancel_request(DISCONNECTED);
        }
        if hang_up == Some(HangUp::Both) {
            state.is_aborted = true;
            state.wake_task();
        }
    }

    fn close_socket(&self) {
        if self.progress.needs_reset.load(Relaxed) {
            _ = socket2::SockRef::from(&self.stream).set_linger(Some(std::time::Duration::ZERO));
        }
        _ = self.stream.close();
    }
}

impl ConnectionState {
    fn cancel_request(&self, cause: &'static str) {
        if let Some(context) = &self.context {
            context.cancel_with(cause);
        }
    }

    fn wake_task(&self) {
        if let Some(waker) = &self.waker {
            waker.wake_by_ref();
        }
    }
}

impl Wake for Connection {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        if self.server.is_aborted() {
            state.cancel_request("the server's `shutdown_timeout` has expired");
            state.is_aborted = true;
            self.progress.needs_reset.store(true, Relaxed);
            self.close_socket();
        } else if state.context.is_some() {
            self.watch_hang_up(&mut state);
        }
        if self.server.is_shutting_down() {
            state.wake_task();
        }
    }
}
