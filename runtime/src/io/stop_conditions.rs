//! What blocking and asynchronous calls check, and set up, before they wait.

use super::cancel_scope::CancelScope;
use super::descriptor::FdRef;
use super::error;
use crate::context::CancelHook;
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::fd::Direction;
use crate::sys::socket;
use std::io;
use std::os::fd::AsFd;

impl<T: AsFd> FdRef<'_, T> {
    /// Fails if the descriptor is closed, a context is cancelled or the deadline has passed. Returns the deadline.
    #[inline]
    pub(super) fn check_stop_conditions(&self, direction: Direction) -> io::Result<Nanos> {
        let io_state = self.io_state();
        self.descriptor.check_open()?;
        if io_state.is_cancelled()
            && let Some(error) = io_state.get_cancel_error()
        {
            return Err(error.into());
        }
        let deadline = io_state.deadline(direction);
        if clock::has_passed(deadline) { Err(error::new_deadline_error()) } else { Ok(deadline) }
    }

    /// Whether the stop conditions are as they were when the check returned `deadline`. Call under a queue's lock.
    #[inline]
    pub(super) fn may_wait_until(&self, direction: Direction, deadline: Nanos) -> bool {
        let io_state = self.io_state();
        io_state.deadline(direction) >= deadline
            && !self.descriptor.is_closed()
            && !io_state.is_cancelled()
            && !CancelScope::is_current_cancelled()
    }

    /// Makes the contexts of `cancel_io` interrupt the descriptor's calls, until the result is dropped. It uses hooks and not
    /// the contexts' queues, because a future's wait outlives the scope that those are borrowed from.
    #[inline]
    pub(super) fn watch_cancel_scope(&self) -> Option<Vec<CancelHook>> {
        CancelScope::with_current(|scope| {
            let (scope, io_state) = (scope?, self.io_state().clone());
            Some(scope.on_cancel(move || io_state.interrupt_all_calls()))
        })
    }

    /// When to make another attempt if no event comes. `get_start` returns the time of the call's first wait.
    #[inline]
    pub(super) fn get_retry_time(&self, direction: Direction, get_start: impl FnOnce() -> Nanos) -> Nanos {
        let may_miss_shutdown = direction == Direction::Write && socket::is_unix_socket(self.as_fd());
        if may_miss_shutdown { socket::get_unix_write_retry_time(get_start()) } else { NEVER }
    }

    #[inline]
    pub(super) fn ensure_registered(&self) -> io::Result<()> {
        let io_state = self.io_state();
        if io_state.registration.is_registered() {
            return Ok(());
        }
        io_state.registration.register(io_state.source, self.as_fd())
    }
}
