//! The receiving end, and its iterators.

use super::errors::{RecvError, RecvTimeoutError, TryRecvError};
use super::handle::{Handle, RECEIVER};
use super::state::{CAN_RECEIVE, TryError};
use super::wait::Wait;
use crate::sched::CriticalSection;
use crate::sys::atomic::Ordering::{Acquire, Relaxed};
use crate::task::WaitReason;
use std::fmt;
use std::iter::FusedIterator;
use std::time::{Duration, Instant};

/// The receiving end of a channel. Each value goes to one clone. Dropping the last clone closes the channel, and drops
/// the values in it.
pub struct Receiver<T>(pub(super) Handle<T, RECEIVER>);

impl<T> Receiver<T> {
    /// Waits for a value.
    ///
    /// # Errors
    /// If the channel is closed and drained.
    #[inline(always)]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.receive(Wait::Forever).map_err(|_| RecvError)
    }

    /// Takes a value only if one is buffered or a sender is waiting.
    #[inline]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.receive(Wait::Never).map_err(|error| match error {
            TryError::WouldBlock => TryRecvError::Empty,
            TryError::Closed => TryRecvError::Disconnected,
        })
    }

    /// Like [`recv`](Self::recv), but waits for `timeout` at most.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_with_timeout(Wait::after(timeout))
    }

    /// Like [`recv`](Self::recv), but waits until `deadline` at most.
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_with_timeout(Wait::until(deadline))
    }

    fn recv_with_timeout(&self, wait: Wait) -> Result<T, RecvTimeoutError> {
        self.receive(wait).map_err(|error| match error {
            TryError::WouldBlock => RecvTimeoutError::Timeout,
            TryError::Closed => RecvTimeoutError::Disconnected,
        })
    }

    #[inline(always)]
    fn receive(&self, wait: Wait) -> Result<T, TryError> {
        match self.0.get_channel() {
            Some(channel) => channel.receive(wait),
            None => Err(wait_for_timeout(wait)),
        }
    }

    /// An iterator that waits for each value, until the channel is closed and drained.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// An iterator over the values that are available without waiting.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }

    /// Closes the channel, as [`Sender::close`](super::Sender::close) does. The receivers of timers and contexts, and
    /// that from [`never`](super::never), ignore this.
    pub fn close(&self) {
        if let Some(channel) = self.0.get_channel() {
            channel.close_from_receiver();
        }
    }

    /// Closes a channel on which nothing is sent, even if receivers may not. It takes no lock if the channel is closed.
    pub(crate) fn close_as_sender(&self) {
        if let Some(channel) =
            self.0.get_channel().filter(|channel| channel.header.readiness.load(Acquire) & CAN_RECEIVE == 0)
        {
            channel.close();
        }
    }

    /// A false result stays so while the caller has the only reference to `self`.
    pub(crate) fn has_clones(&self) -> bool {
        self.0.get_channel().is_some_and(|channel| channel.handle_counts[RECEIVER].load(Relaxed) > 1)
    }

    /// Keeps `attachment` until a `close` that has an effect or the drop of the last clone, and then drops it outside any section.
    pub(crate) fn attach(&self, attachment: Box<dyn Send>) {
        self.0.get_channel().expect("`never` takes no attachment").attach(attachment);
    }
}

super::impl_endpoint!(Receiver);

/// Receives from [`never`](super::never).
#[cold]
fn wait_for_timeout(mut wait: Wait) -> TryError {
    let mut section = CriticalSection::enter();
    if let Some(deadline) = wait.resolve_deadline() {
        // SAFETY: the waiter was made for this deadline, and joins no list.
        unsafe { section.park(&section.waiter(0, deadline), WaitReason::ChanReceive, deadline, None) };
    }
    TryError::WouldBlock
}

/// See [`Receiver::iter`].
pub struct Iter<'a, T>(&'a Receiver<T>);

/// See [`Receiver::try_iter`].
pub struct TryIter<'a, T>(&'a Receiver<T>);

/// Like [`Iter`], but owns the receiver.
pub struct IntoIter<T>(Receiver<T>);

/// Unlike a derived implementation, this does not require `T: Debug`.
macro_rules! impl_debug {
    ($($iterator:ident $(<$lifetime:lifetime>)?),*) => {$(
        impl<T> fmt::Debug for $iterator<$($lifetime,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($iterator)).field(&self.0).finish()
            }
        }
    )*};
}

impl_debug!(Iter<'_>, TryIter<'_>, IntoIter);

impl<T> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> Iterator for TryIter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> FusedIterator for Iter<'_, T> {}
impl<T> FusedIterator for IntoIter<T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}
