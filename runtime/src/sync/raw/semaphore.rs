//! The semaphore's protocol.
//!
//! One word holds the number of available permits and a flag, `QUEUED`. While the flag is clear, any caller acquires and
//! releases permits by compare-and-swap. While it is set, only the holder of the queue's lock changes the word, so no new
//! caller overtakes a waiter. It is set whenever the queue has a waiter. The front waiter then requests more than is
//! available, or has timed out or been cancelled and is about to call `distribute_permits`. A waiter is woken with its
//! permits already subtracted.
//!
//! A cancellable waiter is also in the list of its context, and whichever list claims it first decides the outcome.
//! That list's lock is taken before the semaphore's.

use crate::driver::readiness::Readiness;
use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sys::atomic::{AtomicUsize, Ordering::*};
use crate::sys::clock::{NEVER, Nanos};
use crate::task::{Node, Queue, WaitQueue, WaitReason};

const QUEUED: usize = 1;
const PERMIT: usize = 2;

/// Wait outcome: the waiter has its permits.
const GRANTED: usize = 1;
/// Wait outcome: that of a [`Readiness`]'s event.
const CANCELLED: usize = 0;

/// The largest count that the word holds. Callers keep the total of available and acquired permits within it.
pub(in crate::sync) const MAX_PERMITS: usize = usize::MAX / PERMIT;

pub(in crate::sync) struct RawSemaphore {
    state: AtomicUsize,
    /// Each waiter's data is the number of permits that it requests.
    waiters: WaitQueue<(), usize>,
}

impl RawSemaphore {
    pub(in crate::sync) const fn new(permits: usize) -> RawSemaphore {
        RawSemaphore { state: AtomicUsize::new(permits * PERMIT), waiters: WaitQueue::new(()) }
    }

    pub(in crate::sync) fn available_permits(&self) -> usize {
        self.state.load(Relaxed) / PERMIT
    }

    #[inline]
    pub(in crate::sync) fn try_acquire(&self, count: usize) -> bool {
        let subtract = |state: usize| (state & QUEUED == 0 && state / PERMIT >= count).then(|| state - count * PERMIT);
        count == 0 || self.state.try_update(Acquire, Relaxed, subtract).is_ok()
    }

    /// Returns false if the deadline passed first. Only the slow path calls `get_deadline`.
    #[inline]
    pub(in crate::sync) fn acquire(&self, count: usize, get_deadline: impl FnOnce() -> Nanos) -> bool {
        self.try_acquire(count) || self.acquire_slow(count, get_deadline())
    }

    #[cold]
    fn acquire_slow(&self, count: usize, deadline: Nanos) -> bool {
        let validate = |queue: &mut Queue<'_, (), usize>| {
            if self.acquire_or_set_queued(queue, count) { None } else { Some(Enqueue::Back(count)) }
        };
        let mut section = CriticalSection::enter();
        let result = section.wait_on_queue(&self.waiters, WaitReason::Semaphore, deadline, validate, |_| ());
        if result == WaitResult::TimedOut {
            // The next waiters may request fewer permits.
            section.update_queue(&self.waiters, |queue| self.distribute_permits(queue, 0));
        }
        result != WaitResult::TimedOut
    }

    /// Returns false if `cancellation` has had an event first.
    pub(in crate::sync) fn acquire_cancellable(&self, count: usize, cancellation: &Readiness) -> bool {
        let mut section = CriticalSection::enter();
        let waiter = section.waiter(2, NEVER);
        let (request_node, cancel_node) = (Node::new(count), Node::new(0));
        let immediate_outcome = section.update_queue(&cancellation.waiters, |cancel_queue| {
            if cancellation.event_count() != 0 {
                return Some(CANCELLED);
            }
            section.update_queue(&self.waiters, |queue| {
                if self.acquire_or_set_queued(queue, count) {
                    return Some(GRANTED);
                }
                // SAFETY: the node is new. It and `waiter` stay in this frame, which parks and then removes the node.
                unsafe { queue.waiters.push_back(&request_node, &waiter) };
                // SAFETY: the same holds for this node, and `waiter` was created for two lists.
                unsafe { cancel_queue.waiters.push_back(&cancel_node, &waiter) };
                None
            })
        });
        if let Some(outcome) = immediate_outcome {
            return outcome == GRANTED;
        }
        // SAFETY: `waiter` was created with this deadline and parks once, both spin locks are released, and the next
        // statement removes it from the list that did not claim it.
        let outcome = unsafe { section.park(&waiter, WaitReason::Semaphore, NEVER, None) };
        if outcome == GRANTED {
            // SAFETY: `cancel_node` was added to no other list.
            section.update_queue(&cancellation.waiters, |queue| unsafe { queue.waiters.remove(&cancel_node) });
        } else {
            section.update_queue(&self.waiters, |queue| {
                // SAFETY: `request_node` was added to no other list.
                unsafe { queue.waiters.remove(&request_node) };
                self.distribute_permits(queue, 0);
            });
        }
        outcome == GRANTED
    }

    /// Returns false, with `QUEUED` set, if the caller must join `queue`.
    fn acquire_or_set_queued(&self, queue: &Queue<'_, (), usize>, count: usize) -> bool {
        let available = self.state.fetch_or(QUEUED, Acquire) / PERMIT;
        let can_acquire = available >= count && queue.waiters.is_empty();
        if can_acquire {
            self.state.store((available - count) * PERMIT, Release);
        }
        can_acquire
    }

    #[inline]
    pub(in crate::sync) fn release(&self, count: usize) {
        let add = |state: usize| (state & QUEUED == 0).then(|| state + count * PERMIT);
        if self.state.try_update(Release, Relaxed, add).is_err() {
            CriticalSection::enter().update_queue(&self.waiters, |queue| self.distribute_permits(queue, count));
        }
    }

    /// Adds `released_count` to the available permits, and grants requests in queue order.
    fn distribute_permits(&self, queue: &mut Queue<'_, (), usize>, released_count: usize) {
        let mut available = self.state.fetch_or(QUEUED, Acquire) / PERMIT + released_count;
        while let Some(&requested) = queue.waiters.front()
            && requested <= available
        {
            if queue.wake_front(GRANTED) {
                available -= requested;
            }
        }
        self.state.store(available * PERMIT + if queue.waiters.is_empty() { 0 } else { QUEUED }, Release);
    }
}
