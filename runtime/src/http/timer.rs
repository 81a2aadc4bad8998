//! A timer whose deadline is given at each poll.

use crate::future::AsyncWait;
use crate::sys::clock::{self, NEVER, Nanos};
use std::task::Context;

/// A later deadline costs no timer operation: the task is woken at the earlier one, and its poll sets the timer again.
#[derive(Default)]
pub(super) struct Timer(AsyncWait);

impl Timer {
    /// Returns whether `deadline` has passed. If not, the task is woken at that time or earlier.
    #[inline]
    pub(super) fn poll_expired(&mut self, cx: &Context<'_>, deadline: Nanos) -> bool {
        if clock::has_passed(deadline) {
            return true;
        }
        if deadline != NEVER && !self.0.try_continue(cx.waker(), deadline) {
            self.0.start_timer(cx.waker(), deadline);
        }
        false
    }
}

/// Returns the time that is `timeout` from now.
#[inline]
pub(super) fn get_deadline(timeout: Nanos) -> Nanos {
    clock::get_timer_time().saturating_add(timeout)
}
