//! The mutex's protocol.
//!
//! `state` is 0, or the [`TaskTag`] of the caller that locked, so that a dump can name it. A new caller may overtake the
//! parked waiters. An unlock that finds `CONTENDED` in `state` wakes one waiter to retry, unless one is `WOKEN` already. A
//! waiter whose retry fails parks again at the front of the queue and, if it has waited for [`STARVATION_THRESHOLD`], sets
//! `HANDOFF`: the next unlock then makes the front waiter the holder. Unlike Go's starvation mode this lasts for one unlock,
//! so a long queue never turns every unlock into a task switch.
//!
//! The other flags are in a word of their own, so that an unlocked `state` is always 0, and locking is one compare-and-swap.
//!
//! **No lost wakeup.** Under the queue's lock, a waiter sets `PARKED` in `flags`, by a read-modify-write.
//!
//! - If that finds `WOKEN`, the woken waiter sees `PARKED` when it clears `WOKEN`, and then sets `CONTENDED`. Until then the
//!   callers that overtake it stay on the fast paths.
//! - Otherwise the waiter sets `CONTENDED`, in the operation that locks or finds the mutex locked. The unlock sees that, and
//!   finds the waiter once it has the queue's lock.
//!
//! Locking is `Acquire` and unlocking is `Release`; a handoff is ordered by its wakeup. `PARKED` and `HANDOFF` change only
//! under the queue's lock. They and `CONTENDED` may be set although no waiter is left.

use super::spin;
use crate::park::{Enqueue, WaitResult};
use crate::sched::{CriticalSection, get_task_tag};
use crate::sys::atomic::{AtomicU8, AtomicU64, Ordering::*};
use crate::sys::clock::{self, MILLISECOND, Nanos};
use crate::task::{AwaitedLock, Queue, TaskTag, WaitQueue, WaitReason};
use crate::tuning::BUSY_MUTEX_ATTEMPT_COUNT;
use std::fmt;

const UNLOCKED: u64 = 0;
/// The bit of `state` that no tag has. It is set only while the mutex is held.
const CONTENDED: u64 = 1 << 63;

/// The queue may hold a waiter.
const PARKED: u8 = 1;
/// A waiter was woken to retry, and has neither locked nor parked again. That waiter clears the flag.
const WOKEN: u8 = 2;
/// The next unlock transfers the mutex to the front waiter.
const HANDOFF: u8 = 4;

/// Wait outcome: the waiter must try to lock again.
const RETRY: usize = 0;
/// Wait outcome: the waiter holds the mutex.
const HANDED_OFF: usize = 1;

/// How long a waiter may be overtaken. It is Go's value, and `Mutex` documents it.
const STARVATION_THRESHOLD: Nanos = MILLISECOND;

/// The lock inside a `Mutex`, for use with [`lock_api`].
pub struct RawMutex {
    state: AtomicU64,
    flags: AtomicU8,
    waiters: WaitQueue<(), TaskTag>,
}

impl RawMutex {
    pub(super) const fn new() -> RawMutex {
        RawMutex { state: AtomicU64::new(UNLOCKED), flags: AtomicU8::new(0), waiters: WaitQueue::new(()) }
    }

    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.state.load(Relaxed) != UNLOCKED
    }

    #[inline]
    pub(super) fn try_acquire(&self) -> bool {
        self.state.compare_exchange(UNLOCKED, get_task_tag().0, Acquire, Relaxed).is_ok()
    }

    /// Like [`RawMutex::try_acquire`], but does not write to the cache line of a held mutex.
    #[inline]
    pub(super) fn try_acquire_if_unlocked(&self) -> bool {
        !self.is_held() && self.try_acquire()
    }

    /// Returns false if `deadline` passed first.
    #[inline]
    pub(in crate::sync) fn acquire(&self, reason: WaitReason, deadline: Nanos) -> bool {
        self.try_acquire() || self.acquire_slow(self, reason, deadline)
    }

    /// `lock` is this mutex, or the lock that it is a part of.
    #[cold]
    pub(super) fn acquire_slow(&self, lock: &dyn AwaitedLock, reason: WaitReason, deadline: Nanos) -> bool {
        if clock::has_passed(deadline) {
            return false;
        }
        if self.spin_for_lock() {
            return true;
        }
        let (tag, starving_at) = (get_task_tag(), clock::now() + STARVATION_THRESHOLD);
        let mut result = self.acquire_or_park(lock, reason, deadline, Enqueue::Back(tag), |flags| flags);
        while result == WaitResult::Woken(RETRY) {
            if self.try_acquire() || self.spin_for_lock() {
                if self.flags.fetch_and(!WOKEN, Relaxed) & PARKED != 0 {
                    self.state.fetch_or(CONTENDED, Relaxed);
                }
                return true;
            }
            let handoff = if clock::now() >= starving_at { HANDOFF } else { 0 };
            result =
                self.acquire_or_park(lock, reason, deadline, Enqueue::Front(tag), |flags| flags & !WOKEN | handoff);
        }
        result != WaitResult::TimedOut
    }

    /// Stops if waiters are parked and none is woken: the mutex has then been held for longer than their spins.
    fn spin_for_lock(&self) -> bool {
        spin::spin_until(
            BUSY_MUTEX_ATTEMPT_COUNT,
            || self.state.load(Relaxed) & CONTENDED == 0,
            || self.try_acquire_if_unlocked(),
        )
    }

    /// Locks the mutex, and returns [`WaitResult::Skipped`], or parks at `position`. It first applies `update_flags`.
    fn acquire_or_park(
        &self,
        lock: &dyn AwaitedLock,
        reason: WaitReason,
        deadline: Nanos,
        position: Enqueue<TaskTag>,
        update_flags: impl Fn(u8) -> u8,
    ) -> WaitResult {
        let lock_or_enqueue = || {
            let flags = update_flags(self.flags.update(Relaxed, Relaxed, |flags| update_flags(flags) | PARKED));
            let contended = if flags & WOKEN == 0 { CONTENDED } else { 0 };
            let lock = |state: u64| contended | if state == UNLOCKED { get_task_tag().0 } else { state };
            (self.state.update(Acquire, Relaxed, lock) != UNLOCKED).then_some(position)
        };
        CriticalSection::enter().await_lock(lock, |section| {
            section.wait_on_queue(&self.waiters, reason, deadline, |_| lock_or_enqueue(), |_| ())
        })
    }

    /// The caller holds the mutex.
    #[inline]
    pub(super) fn release(&self) {
        self.release_or_hand_off(HANDOFF);
    }

    /// Like [`RawMutex::release`], but hands the mutex to the front waiter even if that is not starving.
    #[inline]
    pub(super) fn release_fair(&self) {
        self.release_or_hand_off(PARKED);
    }

    #[inline(always)]
    fn release_or_hand_off(&self, handoff_flag: u8) {
        if self.flags.load(Relaxed) & handoff_flag != 0 {
            self.hand_off_and_yield();
        } else if self.unlock() & CONTENDED != 0 {
            self.enter_and_wake_waiter();
        }
    }

    /// Like [`RawMutex::release`], for a holder that is about to park, and so must not yield.
    pub(in crate::sync) fn release_in_section(&self, section: &CriticalSection) {
        if self.flags.load(Relaxed) & HANDOFF != 0 && self.try_hand_off(section) {
            return;
        }
        if self.unlock() & CONTENDED != 0 {
            self.wake_waiter(section);
        }
    }

    /// Returns the previous state.
    #[inline(always)]
    fn unlock(&self) -> u64 {
        let previous = self.state.swap(UNLOCKED, Release);
        debug_assert!(previous != UNLOCKED, "unlocked a mutex that is not locked");
        previous
    }

    #[cold]
    fn enter_and_wake_waiter(&self) {
        self.wake_waiter(&CriticalSection::enter());
    }

    fn wake_waiter(&self, section: &CriticalSection) {
        section.update_queue(&self.waiters, |queue| {
            if self.flags.load(Relaxed) & WOKEN == 0 {
                let woken = if queue.wake_one(RETRY).is_some() { WOKEN } else { 0 };
                self.record_wakeup(queue, woken);
            }
        });
    }

    /// Yields to the new holder, because no other task can lock the mutex until that one has run.
    #[cold]
    fn hand_off_and_yield(&self) {
        let mut section = CriticalSection::enter();
        if !self.try_hand_off(&section) {
            self.release_in_section(&section);
        } else if section.is_task() {
            section.yield_now();
        }
    }

    /// Returns false, with the mutex still held by the caller, if there is no waiter.
    fn try_hand_off(&self, section: &CriticalSection) -> bool {
        section.update_queue(&self.waiters, |queue| {
            let successor = queue.wake_one(HANDED_OFF);
            if let Some(TaskTag(tag)) = successor {
                self.state.swap(if queue.waiters.is_empty() { tag } else { tag | CONTENDED }, Relaxed);
            }
            self.record_wakeup(queue, 0);
            successor.is_some()
        })
    }

    /// Sets `added_flags`, clears `HANDOFF`, and clears `PARKED` if `queue` is empty.
    fn record_wakeup(&self, queue: &Queue<'_, (), TaskTag>, added_flags: u8) {
        let cleared_flags = if queue.waiters.is_empty() { HANDOFF | PARKED } else { HANDOFF };
        self.flags.update(Relaxed, Relaxed, |flags| flags & !cleared_flags | added_flags);
    }
}

impl AwaitedLock for RawMutex {
    fn find_holder(&self) -> Option<u64> {
        TaskTag(self.state.load(Relaxed) & !CONTENDED).get_id()
    }
}

impl fmt::Debug for RawMutex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawMutex").field("is_locked", &self.is_held()).finish_non_exhaustive()
    }
}
