//! Sending and receiving from async code.
//!
//! A send joins the wait list with its value, as a task's does. A receive only watches the channel, and takes a value in the
//! poll that returns it, so that cancelling loses nothing.

use super::channel::Channel;
use super::errors::{RecvError, SendError};
use super::receiver::Receiver;
use super::sender::Sender;
use super::state::{CAN_RECEIVE, SlotState, TryError, WaiterSlot};
use super::wait::Wait;
use crate::future::AsyncWaiter;
use crate::sched::CriticalSection;
use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

impl<T> Sender<T> {
    /// Like [`send`](Self::send), for async code under any executor.
    ///
    /// From its first poll, the future is queued with the other senders. Dropping it dequeues and drops the value,
    /// unless a receiver has taken it since the last poll.
    pub fn send_async(&self, value: T) -> SendFuture<'_, T> {
        SendFuture { channel: &self.0, value: Some(value), waiter: None }
    }
}

impl<T> Receiver<T> {
    /// Like [`recv`](Self::recv), for async code under any executor.
    ///
    /// It is cancel-safe: a value leaves the channel only in the poll that returns it. So waiting tasks and threads are
    /// served first, and on an unbuffered channel only a send that waits can pair with it: `try_send` cannot. If the sender is
    /// a `select!` that has yet to evaluate its value, the poll waits for that.
    ///
    /// ```
    /// let (tx, rx) = runtime::chan::bounded(0);
    /// runtime::spawn_async(async move { tx.send_async("hello").await });
    /// assert_eq!(runtime::block_on(rx.recv_async()), Ok("hello"));
    /// ```
    pub fn recv_async(&self) -> RecvFuture<'_, T> {
        RecvFuture { channel: self.0.get_channel(), waiter: None }
    }
}

/// See [`Sender::send_async`].
#[must_use = "a future does nothing until it is awaited"]
pub struct SendFuture<'a, T> {
    channel: &'a Channel<T>,
    /// Until the first poll.
    value: Option<T>,
    /// Set once it has joined the channel's senders.
    waiter: Option<Arc<AsyncWaiter<WaiterSlot<T>>>>,
}

// SAFETY: like a sender, it only moves a value, under the channel's lock.
unsafe impl<T: Send> Send for SendFuture<'_, T> {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl<T: Send> Sync for SendFuture<'_, T> {}
impl<T> Unpin for SendFuture<'_, T> {}

impl<T> SendFuture<'_, T> {
    /// Leaves the wait list, and returns the value if no receiver has taken it.
    fn dequeue(&mut self) -> Option<T> {
        let waiter = self.waiter.take()?;
        // SAFETY: the waiter joined this list, and was just taken from the future, so it is dequeued once.
        unsafe { waiter.dequeue(&mut self.channel.lock(&CriticalSection::enter()).state.senders) };
        match waiter.data().take() {
            SlotState::Value(value) => Some(value),
            _ => None,
        }
    }
}

impl<T> Future for SendFuture<'_, T> {
    type Output = Result<(), SendError<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let channel = self.channel;
        if let Some(waiter) = &self.waiter {
            waiter.set_waker(context.waker());
            if channel.inspect(|_| waiter.is_waiting()) {
                return Poll::Pending;
            }
            return Poll::Ready(self.dequeue().map_or(Ok(()), |value| Err(SendError(value))));
        }
        let value = self.value.take().expect("a `SendFuture` was polled after it had finished");
        let value = match channel.send(value, Wait::Never) {
            Err((value, TryError::WouldBlock)) => value,
            result => return Poll::Ready(result.map_err(|(value, _)| SendError(value))),
        };
        // The waker cannot be cloned under the lock, so the send must be attempted again.
        let waiter = AsyncWaiter::new(context.waker(), WaiterSlot::new(SlotState::Empty));
        let section = CriticalSection::enter();
        let mut locked = channel.lock(&section);
        match locked.state.send(value) {
            Ok(receiver) => {
                drop(locked);
                section.wake_if_any(receiver);
                Poll::Ready(Ok(()))
            }
            Err((value, TryError::Closed)) => Poll::Ready(Err(SendError(value))),
            Err((value, TryError::WouldBlock)) => {
                waiter.data().put(SlotState::Value(value));
                // SAFETY: the waiter is new, and a claimer takes a sender's value under the lock.
                unsafe { waiter.enqueue(&mut locked.state.senders) };
                self.waiter = Some(waiter);
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for SendFuture<'_, T> {
    fn drop(&mut self) {
        self.dequeue();
    }
}

/// See [`Receiver::recv_async`].
#[must_use = "a future does nothing until it is awaited"]
pub struct RecvFuture<'a, T> {
    /// `None` for [`never`](super::never).
    channel: Option<&'a Channel<T>>,
    /// Set once it has joined the channel's watchers.
    waiter: Option<Arc<AsyncWaiter<Cell<usize>>>>,
}

// SAFETY: like a receiver, it only moves a value, under the channel's lock.
unsafe impl<T: Send> Send for RecvFuture<'_, T> {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl<T: Send> Sync for RecvFuture<'_, T> {}

impl<T> Future for RecvFuture<'_, T> {
    type Output = Result<T, RecvError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(channel) = self.channel else { return Poll::Pending };
        if let Some(waiter) = &self.waiter {
            waiter.set_waker(context.waker());
        }
        let result = match channel.receive(Wait::Never) {
            Ok(value) => Ok(value),
            Err(TryError::Closed) => Err(RecvError),
            Err(TryError::WouldBlock) => {
                if !self.waiter.as_ref().is_some_and(|waiter| channel.inspect(|_| waiter.is_waiting())) {
                    let waiter = self.waiter.insert(AsyncWaiter::new(context.waker(), Cell::new(0)));
                    // SAFETY: the waiter is new. If a value has arrived since, unlocking wakes a watcher for it.
                    unsafe { waiter.enqueue(channel.lock(&CriticalSection::enter()).watchers(CAN_RECEIVE)) };
                }
                return Poll::Pending;
            }
        };
        self.dequeue();
        Poll::Ready(result)
    }
}

impl<T> RecvFuture<'_, T> {
    /// Stops watching. If this future was woken for a value that it did not take, unlocking wakes the next watcher.
    fn dequeue(&mut self) {
        if let (Some(channel), Some(waiter)) = (self.channel, self.waiter.take()) {
            // SAFETY: the waiter joined this list, and was just taken from the future, so it is dequeued once.
            unsafe { waiter.dequeue(channel.lock(&CriticalSection::enter()).watchers(CAN_RECEIVE)) };
        }
    }
}

impl<T> Drop for RecvFuture<'_, T> {
    fn drop(&mut self) {
        self.dequeue();
    }
}

impl<T> fmt::Debug for SendFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendFuture").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for RecvFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecvFuture").finish_non_exhaustive()
    }
}
