//! The condition variable.
//!
//! A waiter joins the queue, and sets `has_waiters`, before it unlocks the mutex. So a caller that changes the condition under
//! that mutex and notifies afterwards sees both.

use super::mutex::MutexGuard;
use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::task::{Queue, WaitQueue, WaitReason};
use std::fmt;
use std::time::{Duration, Instant};

/// Waits for a change to what a mutex guards, with `parking_lot`'s interface.
///
/// A wait ends only by a notification or its timeout, and the longest waiter is notified first. Another task may still
/// change the value before the waiter locks the mutex again, so check the condition again, or use
/// [`wait_while`](Self::wait_while).
///
/// ```
/// use runtime::sync::{Condvar, Mutex};
///
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// runtime::go(|| {
///     *READY.lock() = true;
///     CHANGED.notify_one();
/// });
/// CHANGED.wait_while(&mut READY.lock(), |ready| !*ready);
/// ```
pub struct Condvar {
    /// Changed under the queue's lock. It may remain set after a waiter has timed out.
    has_waiters: AtomicBool,
    waiters: WaitQueue,
}

/// How a [`Condvar`]'s wait with a timeout ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Returns whether the wait timed out.
    pub fn timed_out(self) -> bool {
        self.0
    }
}

impl Condvar {
    /// Creates a condition variable with no waiters.
    pub const fn new() -> Condvar {
        Condvar { has_waiters: AtomicBool::new(false), waiters: WaitQueue::new(()) }
    }

    /// Wakes the longest waiter, and returns whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        self.has_waiters.load(Relaxed) && self.wake_waiters(|queue| queue.wake_one(0).is_some())
    }

    /// Wakes all waiters, and returns how many there were.
    #[inline]
    pub fn notify_all(&self) -> usize {
        if self.has_waiters.load(Relaxed) { self.wake_waiters(|queue| queue.wake_all(0)) } else { 0 }
    }

    /// Unlocks the mutex, waits for a notification, and locks it again.
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>) {
        self.wait_once(guard, NEVER);
    }

    /// Like [`wait`](Self::wait), for `timeout` at most. Locking again is not part of that time.
    pub fn wait_for<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>, timeout: Duration) -> WaitTimeoutResult {
        self.wait_once(guard, clock::after(timeout))
    }

    /// Like [`wait`](Self::wait), until `deadline` at most.
    pub fn wait_until<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>, deadline: Instant) -> WaitTimeoutResult {
        self.wait_once(guard, clock::at(deadline))
    }

    /// Waits for as long as `condition` holds.
    pub fn wait_while<T: ?Sized, F: FnMut(&mut T) -> bool>(&self, guard: &mut MutexGuard<'_, T>, condition: F) {
        self.wait_in_loop(guard, condition, NEVER);
    }

    /// Like [`wait_while`](Self::wait_while), for `timeout` at most. It has timed out if the condition still holds.
    pub fn wait_while_for<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_in_loop(guard, condition, clock::after(timeout))
    }

    /// Like [`wait_while_for`](Self::wait_while_for), until `deadline` at most.
    pub fn wait_while_until<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_in_loop(guard, condition, clock::at(deadline))
    }

    fn wake_waiters<R>(&self, wake: impl FnOnce(&mut Queue<'_, (), ()>) -> R) -> R {
        CriticalSection::enter().update_queue(&self.waiters, |queue| {
            let woken = wake(queue);
            self.has_waiters.store(!queue.waiters.is_empty(), Relaxed);
            woken
        })
    }

    fn wait_in_loop<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Nanos,
    ) -> WaitTimeoutResult {
        while condition(guard) {
            if self.wait_once(guard, deadline).timed_out() {
                return WaitTimeoutResult(condition(guard));
            }
        }
        WaitTimeoutResult(false)
    }

    fn wait_once<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>, deadline: Nanos) -> WaitTimeoutResult {
        // SAFETY: the guard is borrowed until the mutex is locked again, and nothing in between unwinds.
        let mutex = unsafe { MutexGuard::mutex(guard).raw() };
        let enqueue = || {
            self.has_waiters.store(true, Relaxed);
            Some(Enqueue::Back(()))
        };
        let unlock = |section: &CriticalSection| mutex.release_in_section(section);
        let result =
            CriticalSection::enter().wait_on_queue(&self.waiters, WaitReason::Condvar, deadline, |_| enqueue(), unlock);
        mutex.acquire(WaitReason::Mutex, NEVER);
        WaitTimeoutResult(result == WaitResult::TimedOut)
    }
}

impl Default for Condvar {
    fn default() -> Condvar {
        Condvar::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
