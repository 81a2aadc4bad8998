//! Sending and receiving as cases of a select.

use super::case::{Arm, Borrowed, Case};
use super::coercion::Coercion;
use crate::chan::channel::Channel;
use crate::chan::errors::{RecvError, SendError};
use crate::chan::handle::RECEIVER;
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use crate::chan::state::{CAN_RECEIVE, CAN_SEND, Received, SlotKind, SlotState, TryError, WaiterSlot};
use crate::chan::transfer::wait_for_deferred_send;
use crate::sched::CriticalSection;
use crate::sys::atomic::Ordering::Acquire;
use crate::sys::clock::{NEVER, Nanos};
use crate::task::{Node, Waiter, Wakeup, Wakeups};
use std::{mem, ptr};

/// A `recv` case.
pub struct RecvArm<'a, T> {
    /// `None` for [`never`](crate::chan::never).
    channel: Option<Borrowed<'a, Channel<T>>>,
    /// Whether the receiver is a temporary of the select's.
    owns_receiver: bool,
    node: Node<WaiterSlot<T>>,
}

impl<'a, T> RecvArm<'a, T> {
    /// An arm that has received nothing.
    #[inline(always)]
    pub fn new(receiver: &'a Receiver<T>) -> RecvArm<'a, T> {
        RecvArm::with_channel(Borrowed::from_handle(&receiver.0))
    }

    /// As [`RecvArm::new`], where `temporary` is the result of a call, and dereferences to `receiver`. If their addresses are
    /// equal, it is the receiver itself and not a reference.
    #[inline(always)]
    pub fn from_temporary<U>(temporary: &U, receiver: &'a Receiver<T>) -> RecvArm<'a, T> {
        RecvArm { owns_receiver: ptr::addr_eq(temporary, receiver), ..RecvArm::new(receiver) }
    }

    #[inline(always)]
    pub(super) fn with_channel(channel: Option<Borrowed<'a, Channel<T>>>) -> RecvArm<'a, T> {
        RecvArm { channel, owns_receiver: false, node: Node::new(WaiterSlot::new(SlotState::Empty)) }
    }

    /// Borrows the arm for one [`run`](super::algorithm::run).
    #[inline(always)]
    pub fn case(&mut self) -> Case<'_> {
        match &self.channel {
            Some(channel) => {
                let is_exclusive = self.owns_receiver && channel.handle_counts[RECEIVER].load(Acquire) == 1;
                Case { is_exclusive, ..Case::new(self, &channel.header, CAN_RECEIVE) }
            }
            None => Case::new_disabled(self),
        }
    }

    /// The result of the receive, if the arm was chosen.
    #[inline(always)]
    pub fn finish(self) -> Result<T, RecvError> {
        self.node.data.take_value().ok_or(RecvError)
    }

    #[inline(always)]
    fn channel(&self) -> &Borrowed<'a, Channel<T>> {
        self.channel.as_ref().expect("a select ignores disabled cases")
    }
}

impl<T> Arm for RecvArm<'_, T> {
    #[inline(always)]
    unsafe fn attempt(&self, section: &CriticalSection) -> Option<Option<Wakeup>> {
        // SAFETY: the caller holds the channel's lock.
        match unsafe { self.channel().borrow_locked(section) }.state.receive() {
            Received::Value(value, sender) => {
                self.node.data.put(SlotState::Value(value));
                return Some(sender);
            }
            Received::DeferredSend(sender) => self.node.data.put(SlotState::Peer(sender)),
            Received::Failed(TryError::Closed) => self.node.data.put(SlotState::Closed),
            Received::Failed(TryError::WouldBlock) => return None,
        }
        Some(None)
    }

    unsafe fn enqueue(&self, section: &CriticalSection, waiter: &Waiter, outcome: usize) {
        self.node.data.outcome.set(outcome);
        // SAFETY: the caller holds the channel's lock, and keeps the node and `waiter` in place until it has dequeued.
        unsafe { self.channel().borrow_locked(section).state.receivers.push_back(&self.node, waiter) }
    }

    #[inline(always)]
    unsafe fn unlock(&self, section: &CriticalSection) {
        // SAFETY: the caller holds the channel's lock, and gives it up.
        drop(unsafe { self.channel().assume_locked(section) });
    }

    fn dequeue(&self, section: &CriticalSection) {
        // SAFETY: the node joins no other list.
        unsafe { self.channel().lock(section).state.receivers.remove(&self.node) }
    }

    #[inline(always)]
    fn complete_operation(&self, section: &mut CriticalSection) -> bool {
        let slot = &self.node.data;
        if slot.kind() == SlotKind::Peer
            && let SlotState::Peer(sender) = slot.take()
        {
            wait_for_deferred_send(section, sender, slot);
        }
        slot.kind() != SlotKind::Empty
    }

    fn fire_if_expired(&self, section: &CriticalSection) -> Nanos {
        self.channel().fire_if_expired(section)
    }

    unsafe fn release_channel(&self, section: &CriticalSection) {
        // SAFETY: the caller is an owner of the channel, and does not use it again.
        unsafe { Channel::release(self.channel().as_non_null(), section) }
    }
}

/// A `send` case.
///
/// With an [offered](Self::offer) value it sends like any other sender. Otherwise the send is deferred: once chosen, the
/// arm holds a reserved slot or a claimed receiver, and releases that if it is dropped.
pub struct SendArm<'a, T> {
    channel: Borrowed<'a, Channel<T>>,
    node: Node<WaiterSlot<T>>,
}

impl<'a, T> SendArm<'a, T> {
    /// An arm for a deferred send.
    #[inline(always)]
    pub fn new(sender: &'a Sender<T>) -> SendArm<'a, T> {
        SendArm::with_channel(Borrowed::from_handle(&sender.0).expect("a sender has a channel"))
    }

    #[inline(always)]
    pub(super) fn with_channel(channel: Borrowed<'a, Channel<T>>) -> SendArm<'a, T> {
        SendArm { channel, node: Node::new(WaiterSlot::new(SlotState::DeferredSend)) }
    }

    /// The coercion of a variable to the message type.
    #[inline(always)]
    pub fn get_coercion<V>(&self, _variable: &V) -> Coercion<V, T> {
        Coercion::NEW
    }

    /// Supplies a bitwise copy of the value that [`finish`](Self::finish) will get. The arm never drops the copy. If it
    /// is sent, `finish` forgets the original.
    #[inline(always)]
    pub fn offer(&mut self, copy: T) {
        self.node.data.put(SlotState::Value(copy));
    }

    /// Borrows the arm for one [`run`](super::algorithm::run).
    #[inline(always)]
    pub fn case(&mut self) -> Case<'_> {
        Case { has_offer: self.node.data.kind() == SlotKind::Value, ..Case::new(self, &self.channel.header, CAN_SEND) }
    }

    /// Completes the send. Fails unless the arm was chosen and the channel is open.
    #[inline(always)]
    pub fn finish(self, value: T) -> Result<(), SendError<T>> {
        if self.node.data.kind() == SlotKind::Empty {
            mem::forget(value);
            return Ok(());
        }
        self.complete_deferred_send(Some(value)).map_or(Ok(()), |value| Err(SendError(value)))
    }

    /// Uses the arm's reservation or claimed receiver for `value`, or releases it. Returns `value` if it was not sent.
    fn complete_deferred_send(&self, value: Option<T>) -> Option<T> {
        match self.node.data.take() {
            SlotState::Reservation => {
                let (section, mut woken) = (CriticalSection::enter(), Wakeups::default());
                let unsent = self.channel.lock(&section).state.commit_reservation(value, &mut woken);
                section.wake_all(woken);
                unsent
            }
            SlotState::Peer(receiver) => {
                CriticalSection::enter().wake(receiver.complete_with(value.map_or(SlotState::Empty, SlotState::Value)));
                None
            }
            unsent_copy => {
                mem::forget(unsent_copy);
                value
            }
        }
    }
}

impl<T> Drop for SendArm<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.node.data.kind() {
            SlotKind::Reservation | SlotKind::Peer => drop(self.complete_deferred_send(None)),
            // This forgets an offered copy.
            _ => self.node.data.put(SlotState::Empty),
        }
    }
}

impl<T> Arm for SendArm<'_, T> {
    #[inline(always)]
    unsafe fn attempt(&self, section: &CriticalSection) -> Option<Option<Wakeup>> {
        // SAFETY: the caller holds the channel's lock.
        let mut locked = unsafe { self.channel.borrow_locked(section) };
        let slot = &self.node.data;
        let result = match slot.take_value() {
            Some(copy) => locked.state.send(copy).map_err(|(copy, error)| {
                slot.put(SlotState::Value(copy));
                error
            }),
            None => locked.state.reserve_send(slot).map(|()| None),
        };
        match result {
            Ok(receiver) => Some(receiver),
            Err(TryError::Closed) => Some(None),
            Err(TryError::WouldBlock) => None,
        }
    }

    unsafe fn enqueue(&self, section: &CriticalSection, waiter: &Waiter, outcome: usize) {
        self.node.data.outcome.set(outcome);
        // SAFETY: the caller holds the channel's lock, and keeps the node and `waiter` in place until it has dequeued.
        unsafe { self.channel.borrow_locked(section).state.senders.push_back(&self.node, waiter) }
    }

    #[inline(always)]
    unsafe fn unlock(&self, section: &CriticalSection) {
        // SAFETY: the caller holds the channel's lock, and gives it up.
        drop(unsafe { self.channel.assume_locked(section) });
    }

    fn dequeue(&self, section: &CriticalSection) {
        // SAFETY: the node joins no other list.
        unsafe { self.channel.lock(section).state.senders.remove(&self.node) }
    }

    #[inline(always)]
    fn complete_operation(&self, _: &mut CriticalSection) -> bool {
        true
    }

    fn fire_if_expired(&self, _: &CriticalSection) -> Nanos {
        // A timer channel has no sender.
        NEVER
    }

    unsafe fn release_channel(&self, section: &CriticalSection) {
        // SAFETY: the caller is an owner of the channel, and does not use it again.
        unsafe { Channel::release(self.channel.as_non_null(), section) }
    }
}
