//! The sending end.

use super::errors::{SendError, SendTimeoutError, TrySendError};
use super::handle::{Handle, SENDER};
use super::state::TryError;
use super::wait::Wait;
use crate::sched::CriticalSection;
use std::time::{Duration, Instant};

/// The sending end of a channel. Dropping the last clone closes the channel.
pub struct Sender<T>(pub(super) Handle<T, SENDER>);

impl<T> Sender<T> {
    /// Waits until the value is in the buffer or with a receiver.
    ///
    /// # Errors
    /// If the channel is closed, or closes meanwhile. The error holds the value.
    #[inline(always)]
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.0.send(value, Wait::Forever).map_err(|(value, _)| SendError(value))
    }

    /// Sends only if that needs no waiting.
    #[inline]
    pub fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        self.0.send(value, Wait::Never).map_err(|(value, error)| match error {
            TryError::WouldBlock => TrySendError::Full(value),
            TryError::Closed => TrySendError::Disconnected(value),
        })
    }

    /// Like [`send`](Self::send), but waits for `timeout` at most.
    pub fn send_timeout(&self, value: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.send_with_timeout(value, Wait::after(timeout))
    }

    /// Like [`send`](Self::send), but waits until `deadline` at most.
    pub fn send_deadline(&self, value: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        self.send_with_timeout(value, Wait::until(deadline))
    }

    fn send_with_timeout(&self, value: T, wait: Wait) -> Result<(), SendTimeoutError<T>> {
        self.0.send(value, wait).map_err(|(value, error)| match error {
            TryError::WouldBlock => SendTimeoutError::Timeout(value),
            TryError::Closed => SendTimeoutError::Disconnected(value),
        })
    }

    /// Closes the channel for all its ends. Buffered values can still be received; waiting and later sends fail.
    /// Closing again does nothing.
    pub fn close(&self) {
        self.0.close();
    }

    /// The receivers and watchers that wait for a value, up to `limit`.
    pub(crate) fn count_receive_waiters(&self, limit: usize) -> usize {
        self.0.lock(&CriticalSection::enter()).count_receive_waiters(limit)
    }
}

super::impl_endpoint!(Sender);
