//! A channel's buffer and wait lists, and their transitions. No transition waits, wakes a task or drops a value.
//!
//! **Invariants**, ignoring waiters that another event has claimed:
//! - Receivers wait only while the buffer is empty, and senders only while it is full, reserved slots included. So a
//!   new sender never overtakes a waiting one.
//! - On an unbuffered channel both lists have waiters only if these are cases of one select.
//! - A closed channel has no waiters.
//!
//! **Deferred sends.** A select may compute its value only once the case is chosen, which is user code and cannot run
//! under the lock. Such a sender first gets a reserved slot or, without a buffer, a claimed receiver. Slots are reserved
//! in order, but a value enters the buffer only when it exists.

use crate::task::{WaitList, Wakeup, Wakeups};
use crate::util::shrink::Shrink;
use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::NonNull;

pub(super) const UNBOUNDED: usize = usize::MAX;
/// A channel of at most this capacity never shrinks its buffer: it fills and drains in every scheduling round.
const MAX_UNSHRUNK_CAPACITY: usize = 1024;

/// Bits of [`State::readiness`].
pub(super) const CAN_RECEIVE: u8 = 1;
pub(super) const CAN_SEND: u8 = 2;

/// The cell through which a waiter exchanges a value with its peer.
pub(super) struct WaiterSlot<T> {
    /// The waiter's outcome if it is claimed through this slot.
    pub(super) outcome: Cell<usize>,
    state: Cell<SlotState<T>>,
}

pub(super) enum SlotState<T> {
    /// A receiver has no value yet, or a sender's value has been taken.
    Empty,
    Value(T),
    /// A deferred sender that has no reservation yet.
    DeferredSend,
    /// The channel closed while the receiver waited.
    Closed,
    /// A deferred sender holds a reserved buffer slot.
    Reservation,
    /// The other side of an unbuffered channel, claimed and parked.
    Peer(ClaimedPeer<T>),
}

/// The discriminant of a [`SlotState`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SlotKind {
    Empty,
    Value,
    DeferredSend,
    Closed,
    Reservation,
    Peer,
}

/// A claimed waiter. Its slot stays alive, and only the holder accesses it, until the wakeup is delivered.
pub(super) struct ClaimedPeer<T> {
    slot: NonNull<WaiterSlot<T>>,
    wakeup: Wakeup,
}

// SAFETY: the holder has exclusive access to the slot, and only moves a `T` in or out.
unsafe impl<T: Send> Send for ClaimedPeer<T> {}

impl<T> ClaimedPeer<T> {
    /// # Safety
    /// `wakeup` is for the owner of `slot`, which does not access it until `wakeup` is delivered.
    pub(super) unsafe fn new(slot: &WaiterSlot<T>, wakeup: Wakeup) -> ClaimedPeer<T> {
        ClaimedPeer { slot: slot.into(), wakeup }
    }

    #[inline(always)]
    fn take_value(&self) -> Option<T> {
        // SAFETY: the slot is alive, because its wakeup has not been delivered.
        unsafe { self.slot.as_ref() }.take_value()
    }

    #[inline(always)]
    pub(super) fn complete_with(self, state: SlotState<T>) -> Wakeup {
        // SAFETY: the slot is alive, because its wakeup has not been delivered.
        unsafe { self.slot.as_ref() }.put(state);
        self.wakeup
    }
}

impl<T> WaiterSlot<T> {
    #[inline(always)]
    pub(super) fn new(state: SlotState<T>) -> WaiterSlot<T> {
        WaiterSlot { outcome: Cell::new(0), state: Cell::new(state) }
    }

    #[inline(always)]
    pub(super) fn take(&self) -> SlotState<T> {
        self.state.replace(SlotState::Empty)
    }

    /// Leaves any other state in place. Moving the whole state would load in one piece what was just stored in several,
    /// which stalls the CPU.
    #[inline(always)]
    pub(super) fn take_value(&self) -> Option<T> {
        // SAFETY: nothing changes the cell while it is borrowed here, and the value that was read is overwritten.
        unsafe {
            let SlotState::Value(value) = &*self.state.as_ptr() else { return None };
            let value = std::ptr::read(value);
            self.state.as_ptr().write(SlotState::Empty);
            Some(value)
        }
    }

    #[inline(always)]
    pub(super) fn kind(&self) -> SlotKind {
        // SAFETY: nothing changes the cell while it is borrowed here.
        match unsafe { &*self.state.as_ptr() } {
            SlotState::Empty => SlotKind::Empty,
            SlotState::Value(_) => SlotKind::Value,
            SlotState::DeferredSend => SlotKind::DeferredSend,
            SlotState::Closed => SlotKind::Closed,
            SlotState::Reservation => SlotKind::Reservation,
            SlotState::Peer(_) => SlotKind::Peer,
        }
    }

    /// Overwrites the state without dropping it.
    #[inline(always)]
    pub(super) fn put(&self, state: SlotState<T>) {
        std::mem::forget(self.state.replace(state));
    }
}

pub(super) enum TryError {
    WouldBlock,
    Closed,
}

pub(super) enum Received<T> {
    /// With the sender that the receive unblocked.
    Value(T, Option<Wakeup>),
    /// A deferred sender, whose value the caller must wait for.
    DeferredSend(ClaimedPeer<T>),
    Failed(TryError),
}

/// The buffer comes last, beside the channel's lock.
#[repr(C)]
pub(super) struct State<T> {
    pub(super) closed: bool,
    pub(super) capacity: usize,
    reserved_count: usize,
    pub(super) senders: WaitList<WaiterSlot<T>>,
    pub(super) receivers: WaitList<WaiterSlot<T>>,
    buffer: VecDeque<T>,
}

#[inline(always)]
fn claim_peer<T>(list: &mut WaitList<WaiterSlot<T>>) -> Option<ClaimedPeer<T>> {
    list.claim_first(|slot| slot.outcome.get()).map(|(slot, wakeup)| ClaimedPeer { slot, wakeup })
}

impl<T> State<T> {
    pub(super) fn new(capacity: usize) -> State<T> {
        let (senders, receivers) = (WaitList::new(), WaitList::new());
        State { buffer: VecDeque::new(), capacity, reserved_count: 0, senders, receivers, closed: false }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.buffer.len()
    }

    /// `direction` is one bit of the readiness.
    #[inline(always)]
    pub(super) fn get_waiters(&mut self, direction: u8) -> &mut WaitList<WaiterSlot<T>> {
        if direction == CAN_SEND { &mut self.senders } else { &mut self.receivers }
    }

    #[inline(always)]
    fn has_capacity(&self) -> bool {
        self.len() + self.reserved_count < self.capacity
    }

    /// The operations that may succeed at once. An operation whose bit is clear would have to wait.
    #[inline(always)]
    pub(super) fn readiness(&self) -> u8 {
        let (can_receive, can_send) = match self.capacity {
            0 => (!self.senders.is_empty(), !self.receivers.is_empty()),
            _ => (self.len() > 0, self.has_capacity()),
        };
        (u8::from(can_receive | self.closed) * CAN_RECEIVE) | (u8::from(can_send | self.closed) * CAN_SEND)
    }

    /// Whether a send consists of nothing but [`State::push`].
    #[inline(always)]
    pub(super) fn can_push(&self) -> bool {
        self.has_capacity() && self.receivers.is_empty() && !self.closed
    }

    /// Returns the new [readiness](State::readiness) of an open channel.
    #[inline(always)]
    pub(super) fn push(&mut self, value: T) -> u8 {
        let readiness = CAN_RECEIVE | (u8::from(self.len() + 1 + self.reserved_count < self.capacity) * CAN_SEND);
        self.buffer.push_back(value);
        readiness
    }

    /// The caller must then unblock a waiting sender, if there is one.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<T> {
        let value = self.buffer.pop_front()?;
        if self.capacity > MAX_UNSHRUNK_CAPACITY {
            self.buffer.shrink_if_sparse();
        }
        Some(value)
    }

    /// [`State::readiness`], given that [`State::pop`] has just freed a slot.
    #[inline(always)]
    pub(super) fn get_readiness_after_pop(&self) -> u8 {
        CAN_SEND | (u8::from((self.len() > 0) | self.closed) * CAN_RECEIVE)
    }

    /// Returns the receiver that got the value, if one was waiting.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn send(&mut self, value: T) -> Result<Option<Wakeup>, (T, TryError)> {
        if self.closed {
            Err((value, TryError::Closed))
        } else if let Some(receiver) = claim_peer(&mut self.receivers) {
            Ok(Some(receiver.complete_with(SlotState::Value(value))))
        } else if self.has_capacity() {
            self.push(value);
            Ok(None)
        } else {
            Err((value, TryError::WouldBlock))
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn receive(&mut self) -> Received<T> {
        if let Some(value) = self.pop() {
            // With a value in the buffer, no receiver was waiting: the unblocked sender's value goes to the tail.
            let sender = claim_peer(&mut self.senders).map(|sender| self.unblock_sender(sender).0);
            return Received::Value(value, sender);
        }
        if self.capacity == 0
            && let Some(sender) = claim_peer(&mut self.senders)
        {
            return match sender.take_value() {
                Some(value) => Received::Value(value, Some(sender.wakeup)),
                None => Received::DeferredSend(sender),
            };
        }
        Received::Failed(if self.closed { TryError::Closed } else { TryError::WouldBlock })
    }

    /// Gives a waiting sender the free slot. Also returns the receiver that got its value, if any.
    #[inline(always)]
    fn unblock_sender(&mut self, sender: ClaimedPeer<T>) -> (Wakeup, Option<Wakeup>) {
        let Some(value) = sender.take_value() else {
            self.reserved_count += 1;
            return (sender.complete_with(SlotState::Reservation), None);
        };
        match self.send(value) {
            Ok(receiver) => (sender.wakeup, receiver),
            Err((value, _)) => (sender.complete_with(SlotState::Value(value)), None),
        }
    }

    /// Stores a reservation or a claimed receiver in a deferred sender's `slot`.
    pub(super) fn reserve_send(&mut self, slot: &WaiterSlot<T>) -> Result<(), TryError> {
        if self.closed {
            return Err(TryError::Closed);
        }
        if self.capacity == 0 {
            slot.put(SlotState::Peer(claim_peer(&mut self.receivers).ok_or(TryError::WouldBlock)?));
        } else if self.has_capacity() {
            self.reserved_count += 1;
            slot.put(SlotState::Reservation);
        } else {
            return Err(TryError::WouldBlock);
        }
        Ok(())
    }

    /// Releases a reserved slot, and fills it with `value` if there is one. Returns the value if the channel has closed.
    pub(super) fn commit_reservation(&mut self, value: Option<T>, woken: &mut Wakeups) -> Option<T> {
        self.reserved_count -= 1;
        match value.map(|value| self.send(value)) {
            Some(Err((value, _))) => return Some(value),
            Some(Ok(Some(receiver))) => woken.push(receiver),
            _ => {}
        }
        while self.has_capacity()
            && let Some(sender) = claim_peer(&mut self.senders)
        {
            let (sender, receiver) = self.unblock_sender(sender);
            receiver.into_iter().chain([sender]).for_each(|wakeup| woken.push(wakeup));
        }
        None
    }

    /// Waiting senders keep their values.
    pub(super) fn close(&mut self, woken: &mut Wakeups) {
        self.closed = true;
        while let Some(receiver) = claim_peer(&mut self.receivers) {
            woken.push(receiver.complete_with(SlotState::Closed));
        }
        while let Some(sender) = claim_peer(&mut self.senders) {
            woken.push(sender.wakeup);
        }
    }

    pub(super) fn take_buffer(&mut self) -> VecDeque<T> {
        std::mem::take(&mut self.buffer)
    }
}
