//! The lock that keeps concurrent writes on one descriptor from interleaving. Unlike a mutex's, a wait for it can be
//! interrupted.
//!
//! A waiter sets `CONTENDED` under the queue's lock, and that is cleared only under that lock. So an unlock that finds
//! waiters takes the queue's lock, and hands the write lock to the longest waiter directly: writers are served in order,
//! and a waiter that has timed out or was interrupted owes nothing. The wakeup's delivery orders a hand-off; otherwise
//! the `Release` of an unlock pairs with the `Acquire` of the next lock.
//!
//! A future does not queue for the lock. It sets `CONTENDED` too, and the unlock that frees the lock then counts a write
//! event, so the future waits as it would after `WouldBlock`.

use crate::driver::readiness::Readiness;
use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sys::atomic::{AtomicU8, Ordering::*};
use crate::sys::clock::Nanos;
use crate::task::{Queue, WaitQueue, WaitReason};

const UNLOCKED: u8 = 0;
const LOCKED: u8 = 1;
const CONTENDED: u8 = 2;

/// The outcomes of a wait.
const INTERRUPTED: usize = 0;
const HANDED_OFF: usize = 1;

pub(super) struct WriteLock {
    state: AtomicU8,
    waiters: WaitQueue,
    readiness: &'static Readiness,
}

pub(super) struct WriteGuard<'a>(&'a WriteLock);

impl WriteLock {
    pub(super) fn new(readiness: &'static Readiness) -> WriteLock {
        WriteLock { state: AtomicU8::new(UNLOCKED), waiters: WaitQueue::new(()), readiness }
    }

    #[inline]
    pub(super) fn try_lock(&self) -> Option<WriteGuard<'_>> {
        self.state.compare_exchange(UNLOCKED, LOCKED, Acquire, Relaxed).ok()?;
        Some(WriteGuard(self))
    }

    /// If this returns `None`, an event follows once the lock is free.
    #[inline]
    pub(super) fn lock_or_request_event(&self) -> Option<WriteGuard<'_>> {
        if let Some(guard) = self.try_lock() {
            return Some(guard);
        }
        if self.state.swap(CONTENDED, Acquire) == UNLOCKED { Some(WriteGuard(self)) } else { None }
    }

    /// Returns `None` at `deadline`, when interrupted, or if `may_wait`, which runs under the queue's lock, is false.
    pub(super) fn lock_until(&self, deadline: Nanos, may_wait: impl FnOnce() -> bool) -> Option<WriteGuard<'_>> {
        let mut was_unlocked = false;
        let validate = |_: &mut Queue<'_, (), ()>| {
            if !may_wait() {
                return None;
            }
            was_unlocked = self.state.swap(CONTENDED, Acquire) == UNLOCKED;
            (!was_unlocked).then_some(Enqueue::Back(()))
        };
        let result =
            CriticalSection::enter().wait_on_queue(&self.waiters, WaitReason::IoWrite, deadline, validate, |_| ());
        if was_unlocked || result == WaitResult::Woken(HANDED_OFF) { Some(WriteGuard(self)) } else { None }
    }

    pub(super) fn interrupt_waiters(&self) {
        CriticalSection::enter().update_queue(&self.waiters, |queue| queue.wake_all(INTERRUPTED));
    }

    #[cold]
    fn unlock_contended(&self) {
        let section = CriticalSection::enter();
        let is_free = section.update_queue(&self.waiters, |queue| {
            let is_free = queue.wake_one(HANDED_OFF).is_none();
            if is_free {
                self.state.store(UNLOCKED, Release);
            }
            is_free
        });
        if is_free {
            section.wake_all(self.readiness.notify_one());
        }
    }
}

impl Drop for WriteGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.state.compare_exchange(LOCKED, UNLOCKED, Release, Relaxed).is_err() {
            self.0.unlock_contended();
        }
    }
}
