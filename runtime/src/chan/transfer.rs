//! Sending and receiving on one channel.
//!
//! An optimized build inlines both in the caller if messages are small, for the reason in the module `park`. Their rare paths are out of line.

use super::channel::Channel;
use super::state::{CAN_RECEIVE, CAN_SEND, ClaimedPeer, Received, SlotKind, SlotState, TryError, WaiterSlot};
use super::wait::Wait;
use crate::sched::CriticalSection;
use crate::sys::atomic::Ordering::Acquire;
use crate::sys::clock::NEVER;
use crate::task::{Node, TIMED_OUT, WaitReason};
use std::hint::cold_path;
use std::mem::ManuallyDrop;

/// Its owner takes any value out, so it needs no drop glue.
#[inline(always)]
fn create_node<T>(state: SlotState<T>) -> ManuallyDrop<Node<WaiterSlot<T>>> {
    ManuallyDrop::new(Node::new(WaiterSlot::new(state)))
}

impl<T> Channel<T> {
    /// Inlined code keeps several copies of a message in its caller's frame.
    const IS_INLINED: bool = size_of::<T>() <= 128;

    /// A plain push to the buffer has a path of its own, which with that of a pop takes 30% off `mpmc` at 1 P.
    #[inline(always)]
    pub(super) fn send(&self, value: T, wait: Wait) -> Result<(), (T, TryError)> {
        let section = CriticalSection::enter();
        section.count_channel_operation();
        let mut locked = ManuallyDrop::new(self.lock(&section));
        if locked.needs_slow_unlock || !locked.state.can_push() {
            // SAFETY: the lock is held, and its guard is not dropped.
            return unsafe {
                if Self::IS_INLINED {
                    self.send_locked(section, value, wait)
                } else {
                    self.send_out_of_line(section, value, wait)
                }
            };
        }
        let readiness = locked.state.push(value);
        // SAFETY: the lock is held, its guard is not dropped, and `needs_slow_unlock` is clear.
        unsafe { self.header.unlock(readiness) };
        Ok(())
    }

    /// # Safety
    /// The caller holds the lock, and gives it up.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn send_locked(&self, mut section: CriticalSection, value: T, mut wait: Wait) -> Result<(), (T, TryError)> {
        // SAFETY: the caller passes the lock.
        let mut locked = unsafe { self.assume_locked(&section) };
        let (value, deadline) = match locked.state.send(value) {
            Ok(receiver) => {
                drop(locked);
                section.wake_if_any(receiver);
                return Ok(());
            }
            Err((value, TryError::WouldBlock)) => match wait.resolve_deadline() {
                Some(deadline) => (value, deadline),
                None => return Err((value, TryError::WouldBlock)),
            },
            Err(closed) => return Err(closed),
        };
        let (node, waiter) = (create_node(SlotState::Value(value)), section.waiter(1, deadline));
        // SAFETY: the node and the waiter stay in this frame until they are claimed or removed from the list.
        let error = unsafe {
            locked.state.senders.push_back(&node, &waiter);
            drop(locked);
            if section.park(&waiter, WaitReason::ChanSend, deadline, None) == TIMED_OUT && deadline != NEVER {
                self.remove_waiter(&section, CAN_SEND, &node);
                TryError::WouldBlock
            } else {
                TryError::Closed
            }
        };
        node.data.take_value().map_or(Ok(()), |value| Err((value, error)))
    }

    #[inline(always)]
    pub(super) fn receive(&self, wait: Wait) -> Result<T, TryError> {
        if self.header.deadline() == NEVER { self.receive_message(wait) } else { self.receive_from_timer(wait) }
    }

    /// A timer channel never closes.
    #[cold]
    #[inline(never)]
    fn receive_from_timer(&self, mut wait: Wait) -> Result<T, TryError> {
        loop {
            let retries_after_timeout = wait.fire_timers(|| self.fire_if_expired(&CriticalSection::enter()));
            match self.receive_message(wait) {
                Err(_) if retries_after_timeout => wait = Wait::Never,
                result => return result,
            }
        }
    }

    #[inline(always)]
    fn receive_message(&self, wait: Wait) -> Result<T, TryError> {
        let section = CriticalSection::enter();
        if matches!(wait, Wait::Never) && self.header.readiness.load(Acquire) & CAN_RECEIVE == 0 {
            return Err(TryError::WouldBlock);
        }
        section.count_channel_operation();
        let mut locked = ManuallyDrop::new(self.lock(&section));
        let is_unobserved = !locked.needs_slow_unlock && locked.state.senders.is_empty();
        let Some(value) = (if is_unobserved { locked.state.pop() } else { None }) else {
            // SAFETY: the lock is held, and its guard is not dropped.
            return unsafe {
                if Self::IS_INLINED {
                    self.receive_locked(section, wait)
                } else {
                    self.receive_out_of_line(section, wait)
                }
            };
        };
        // SAFETY: the lock is held, its guard is not dropped, and `needs_slow_unlock` is clear.
        unsafe { self.header.unlock(locked.state.get_readiness_after_pop()) };
        Ok(value)
    }

    /// # Safety
    /// The caller holds the lock, and gives it up.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn receive_locked(&self, mut section: CriticalSection, mut wait: Wait) -> Result<T, TryError> {
        loop {
            // SAFETY: the caller passes the lock, and each iteration ends by acquiring it again.
            let mut locked = unsafe { self.assume_locked(&section) };
            let node;
            match locked.state.receive() {
                Received::Value(value, sender) => {
                    drop(locked);
                    section.wake_if_any(sender);
                    return Ok(value);
                }
                Received::DeferredSend(sender) => {
                    cold_path();
                    drop(locked);
                    node = create_node(SlotState::Empty);
                    wait_for_deferred_send(&mut section, sender, &node.data);
                }
                Received::Failed(TryError::Closed) => return Err(TryError::Closed),
                Received::Failed(TryError::WouldBlock) => {
                    let deadline = wait.resolve_deadline().ok_or(TryError::WouldBlock)?;
                    let waiter = section.waiter(1, deadline);
                    node = create_node(SlotState::Empty);
                    // SAFETY: the node and the waiter stay in this frame until they are claimed or removed from the list.
                    unsafe {
                        locked.state.receivers.push_back(&node, &waiter);
                        drop(locked);
                        if section.park(&waiter, WaitReason::ChanReceive, deadline, None) == TIMED_OUT
                            && deadline != NEVER
                        {
                            self.remove_waiter(&section, CAN_RECEIVE, &node);
                            return Err(TryError::WouldBlock);
                        }
                    }
                }
            }
            if let Some(value) = node.data.take_value() {
                return Ok(value);
            }
            cold_path();
            if node.data.kind() == SlotKind::Closed {
                return Err(TryError::Closed);
            }
            // The sender panicked while it computed its value.
            self.header.lock(&section);
        }
    }

    /// # Safety
    /// As for [`Channel::send_locked`].
    #[inline(never)]
    unsafe fn send_out_of_line(&self, section: CriticalSection, value: T, wait: Wait) -> Result<(), (T, TryError)> {
        // SAFETY: the contracts are the same.
        unsafe { self.send_locked(section, value, wait) }
    }

    /// # Safety
    /// As for [`Channel::receive_locked`].
    #[inline(never)]
    unsafe fn receive_out_of_line(&self, section: CriticalSection, wait: Wait) -> Result<T, TryError> {
        // SAFETY: the contracts are the same.
        unsafe { self.receive_locked(section, wait) }
    }

    /// # Safety
    /// `node` has joined no other list than that of `direction`.
    #[cold]
    #[inline(never)]
    unsafe fn remove_waiter(&self, section: &CriticalSection, direction: u8, node: &Node<WaiterSlot<T>>) {
        // SAFETY: the node is in this list or in none.
        unsafe { self.lock(section).state.get_waiters(direction).remove(node) }
    }
}

/// Wakes a deferred sender that the caller has claimed, and waits for it to fill `slot`, which is in no list.
#[inline(never)]
pub(super) fn wait_for_deferred_send<T>(section: &mut CriticalSection, sender: ClaimedPeer<T>, slot: &WaiterSlot<T>) {
    let waiter = section.waiter(1, NEVER);
    // SAFETY: the waiter is in no list and is claimed only here. The caller parks until the sender has filled the slot.
    unsafe {
        let receiver = waiter.claim(0).map(|wakeup| ClaimedPeer::new(slot, wakeup));
        section.wake(sender.complete_with(receiver.map_or(SlotState::DeferredSend, SlotState::Peer)));
        section.park(&waiter, WaitReason::ChanReceive, NEVER, None);
    }
}
