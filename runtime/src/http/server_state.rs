//! What a server's connections share, and its shutdown.
//!
//! Each phase of a shutdown is stored, and then every registered waker is called. A connection stores its task's waker,
//! under the lock that its registered waker takes, before it reads the phase. So it sees the phase or is woken.

use super::admission::Admission;
use super::limits::Limits;
use super::timer::get_deadline;
use crate::sync::{Mutex, WaitGroup};
use crate::sys::clock::{NEVER, Nanos};
use crate::tuning::HTTP_SHUTDOWN_GRACE;
use slab::Slab;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::Waker;

pub(super) type ErrorHook = Box<dyn Fn(&io::Error) + Send + Sync>;

pub(super) struct ServerState {
    pub(super) limits: Limits,
    #[cfg(feature = "tls")]
    pub(super) tls_config: Option<std::sync::Arc<rustls::ServerConfig>>,
    pub(super) error_hook: ErrorHook,
    /// The open sockets, and the handlers that run on tasks of their own.
    pub(super) active_work: WaitGroup,
    pub(super) admission: Admission,
    pub(super) connections: Mutex<Slab<Waker>>,
    /// `NEVER` until the shutdown begins. Then the time at which a connection that has no request yet is closed.
    grace_deadline: AtomicU64,
    is_aborted: AtomicBool,
}

impl ServerState {
    pub(super) fn new(error_hook: ErrorHook) -> ServerState {
        ServerState {
            limits: Limits::DEFAULT,
            #[cfg(feature = "tls")]
            tls_config: None,
            error_hook,
            active_work: WaitGroup::new(),
            admission: Admission::new(),
            connections: Mutex::new(Slab::new()),
            grace_deadline: AtomicU64::new(NEVER),
            is_aborted: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn get_grace_deadline(&self) -> Nanos {
        self.grace_deadline.load(Relaxed)
    }

    /// Returns `deadline`, or during a shutdown the end of the grace period for a wait that began `since` that time.
    pub(super) fn limit_by_grace(&self, deadline: Nanos, since: Nanos) -> Nanos {
        deadline.min(self.get_grace_deadline().max(since + HTTP_SHUTDOWN_GRACE))
    }

    #[inline]
    pub(super) fn is_shutting_down(&self) -> bool {
        self.get_grace_deadline() != NEVER
    }

    /// Whether the shutdown has timed out.
    pub(super) fn is_aborted(&self) -> bool {
        self.is_aborted.load(Relaxed)
    }

    pub(super) fn begin_shutdown(&self) {
        self.grace_deadline.store(get_deadline(HTTP_SHUTDOWN_GRACE), Relaxed);
        self.wake_connections();
    }

    /// Closes every connection.
    pub(super) fn abort(&self) {
        self.is_aborted.store(true, Relaxed);
        self.wake_connections();
    }

    fn wake_connections(&self) {
        let wakers = Vec::from_iter(self.connections.lock().iter().map(|(_, waker)| waker.clone()));
        wakers.into_iter().for_each(Waker::wake);
    }
}
