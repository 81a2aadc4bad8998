//! A select over a list of operations that is built at run time.

use super::arms::{RecvArm, SendArm};
use super::case::Arm;
use super::operation::{self, Operation};
use crate::chan::channel::Channel;
use crate::chan::errors::{ReadyTimeoutError, RecvError, SelectTimeoutError, SendError, TryReadyError, TrySelectError};
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use crate::chan::state::{CAN_RECEIVE, CAN_SEND};
use crate::chan::wait::Wait;
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{fmt, mem, ptr, thread};

/// Waits for one of any number of channel operations: [`select!`](crate::select) for a list built at run time.
///
/// The `select` methods commit to one operation, which the caller must then complete. The `ready` methods only report
/// one that could proceed, and another task may perform it first. An operation on a closed channel is ready.
///
/// ```
/// use runtime::chan::{self, Select};
///
/// let (senders, receivers): (Vec<_>, Vec<_>) = (0..3).map(|_| chan::bounded(1)).unzip();
/// senders[2].send("hello").unwrap();
///
/// let mut select = Select::new();
/// for receiver in &receivers {
///     select.recv(receiver);
/// }
/// let operation = select.select();
/// let index = operation.index();
/// assert_eq!((index, operation.recv(&receivers[index])), (2, Ok("hello")));
/// ```
#[derive(Clone, Default)]
pub struct Select<'a> {
    /// In the order of their indices.
    operations: Vec<Operation<'a>>,
    /// The indices of receives from [`never`](crate::chan::never), in ascending order.
    disabled_indices: Vec<usize>,
    next_index: usize,
    biased: bool,
}

// SAFETY: a select moves values under their channels' locks, and never drops or shows one. Only a caller who has the
// channel's end on this thread can put one in or get one out.
unsafe impl Send for Select<'_> {}
// SAFETY: a shared reference can only be cloned.
unsafe impl Sync for Select<'_> {}

impl<'a> Select<'a> {
    /// An empty list. Of several ready operations, it chooses one at random.
    pub fn new() -> Select<'a> {
        Select::default()
    }

    /// An empty list. Of several ready operations, it chooses the one that was added first.
    pub fn new_biased() -> Select<'a> {
        Select { biased: true, ..Select::default() }
    }

    /// Adds a send, and returns its index. Indices count from 0, and are not reused.
    pub fn send<T>(&mut self, sender: &'a Sender<T>) -> usize {
        self.add_operation(sender.0.get_channel(), CAN_SEND)
    }

    /// Adds a receive, and returns its index.
    pub fn recv<T>(&mut self, receiver: &'a Receiver<T>) -> usize {
        self.add_operation(receiver.0.get_channel(), CAN_RECEIVE)
    }

    fn add_operation<T>(&mut self, channel: Option<&'a Channel<T>>, direction: u8) -> usize {
        let index = self.next_index;
        match channel {
            Some(channel) => self.operations.push(Operation { channel, direction, index }),
            None => self.disabled_indices.push(index),
        }
        self.next_index += 1;
        index
    }

    /// Removes an operation, such as one whose channel has closed. The others keep their indices.
    ///
    /// # Panics
    /// If no operation has this index.
    #[track_caller]
    pub fn remove(&mut self, index: usize) {
        if let Ok(position) = self.operations.binary_search_by_key(&index, |operation| operation.index) {
            self.operations.remove(position);
        } else if let Ok(position) = self.disabled_indices.binary_search(&index) {
            self.disabled_indices.remove(position);
        } else {
            panic!("this `Select` has no operation with index {index}");
        }
    }

    /// Waits until an operation is ready, and commits to it.
    ///
    /// # Panics
    /// If the list is empty.
    #[track_caller]
    pub fn select(&mut self) -> SelectedOperation<'a> {
        self.select_with_timeout(self.get_unlimited_wait()).expect("a select without a timeout timed out")
    }

    /// Like [`select`](Self::select), but does not wait.
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        self.select_with_timeout(Wait::Never).ok_or(TrySelectError)
    }

    /// Like [`select`](Self::select), but waits for `timeout` at most.
    pub fn select_timeout(&mut self, timeout: Duration) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_with_timeout(Wait::after(timeout)).ok_or(SelectTimeoutError)
    }

    /// Like [`select`](Self::select), but waits until `deadline` at most.
    pub fn select_deadline(&mut self, deadline: Instant) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_with_timeout(Wait::until(deadline)).ok_or(SelectTimeoutError)
    }

    fn select_with_timeout(&self, wait: Wait) -> Option<SelectedOperation<'a>> {
        let (operation, arm) = operation::perform_operation(&self.operations, wait, self.biased)?;
        Some(SelectedOperation { operation, arm: Some(arm) })
    }

    /// Waits until an operation is ready, and returns its index. Follow it with `try_recv` or `try_send`, and wait again
    /// if that fails.
    ///
    /// # Panics
    /// If the list is empty.
    #[track_caller]
    pub fn ready(&mut self) -> usize {
        operation::wait_for_ready(&self.operations, self.get_unlimited_wait(), self.biased)
            .expect("a select without a timeout timed out")
    }

    /// Like [`ready`](Self::ready), but does not wait.
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        operation::wait_for_ready(&self.operations, Wait::Never, self.biased).ok_or(TryReadyError)
    }

    /// Like [`ready`](Self::ready), but waits for `timeout` at most.
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        operation::wait_for_ready(&self.operations, Wait::after(timeout), self.biased).ok_or(ReadyTimeoutError)
    }

    /// Like [`ready`](Self::ready), but waits until `deadline` at most.
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        operation::wait_for_ready(&self.operations, Wait::until(deadline), self.biased).ok_or(ReadyTimeoutError)
    }

    #[track_caller]
    fn get_unlimited_wait(&self) -> Wait {
        let is_empty = self.operations.is_empty() && self.disabled_indices.is_empty();
        assert!(!is_empty, "no operations have been added to `Select`, so it would wait indefinitely");
        Wait::Forever
    }
}

impl fmt::Debug for Select<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Select").finish_non_exhaustive()
    }
}

/// The operation that a [`Select`] has committed to. Complete it soon with [`send`](Self::send) or
/// [`recv`](Self::recv): a send keeps a slot, or a receiver, waiting.
///
/// # Panics
/// Dropping it instead panics, unless the task is panicking already. A send then releases its slot, and the value of a
/// receive is leaked.
#[must_use = "a selected operation must be completed"]
pub struct SelectedOperation<'a> {
    operation: Operation<'a>,
    /// Until it is completed.
    arm: Option<Box<dyn Arm + 'a>>,
}

impl SelectedOperation<'_> {
    /// The index that the operation was given when it was added.
    pub fn index(&self) -> usize {
        self.operation.index
    }

    /// Completes a send. It fails if the channel is closed.
    ///
    /// # Panics
    /// If the operation is not a send on this channel.
    #[track_caller]
    pub fn send<T>(self, sender: &Sender<T>, value: T) -> Result<(), SendError<T>> {
        // SAFETY: that is the arm of a send on a channel of `T`.
        unsafe { Box::from_raw(self.into_arm(sender.0.as_non_null(), CAN_SEND).cast::<SendArm<'_, T>>()) }.finish(value)
    }

    /// Completes a receive. It fails if the channel is closed and drained.
    ///
    /// # Panics
    /// If the operation is not a receive from this channel.
    #[track_caller]
    pub fn recv<T>(self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        // SAFETY: that is the arm of a receive from a channel of `T`.
        unsafe { Box::from_raw(self.into_arm(receiver.0.as_non_null(), CAN_RECEIVE).cast::<RecvArm<'_, T>>()) }.finish()
    }

    /// Two live channels at one address are one channel, and so have one type.
    #[track_caller]
    fn into_arm<T>(mut self, channel: NonNull<Channel<T>>, direction: u8) -> *mut () {
        let is_selected =
            ptr::addr_eq(self.operation.channel, channel.as_ptr()) && self.operation.direction == direction;
        let arm = self.arm.take_if(|_| is_selected).expect("this is not the channel end that `Select` selected");
        Box::into_raw(arm).cast()
    }
}

impl Drop for SelectedOperation<'_> {
    fn drop(&mut self) {
        let Some(arm) = self.arm.take() else { return };
        if self.operation.direction == CAN_RECEIVE {
            // The value need not be `Send`, and the `Select` may have come from another thread.
            mem::forget(arm);
        }
        assert!(thread::panicking(), "dropped `SelectedOperation` without completing the operation");
    }
}

impl fmt::Debug for SelectedOperation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SelectedOperation").field("index", &self.index()).finish_non_exhaustive()
    }
}
