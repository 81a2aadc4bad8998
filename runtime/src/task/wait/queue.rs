//! A state and its waiters, under one lock. `park` has the calls that wait and wake.

use crate::task::{WaitList, Wakeups};
use crate::util::spin_lock::SpinLock;

/// `S` is the state, and `T` is the data that each waiter exposes to wakers.
pub(crate) struct WaitQueue<S = (), T = ()> {
    pub(crate) inner: SpinLock<(S, WaitList<T>)>,
}

/// A locked [`WaitQueue`].
pub(crate) struct Queue<'a, S, T> {
    pub(crate) state: &'a mut S,
    pub(crate) waiters: &'a mut WaitList<T>,
    woken: &'a mut Wakeups,
}

impl<S, T> WaitQueue<S, T> {
    pub(crate) const fn new(state: S) -> WaitQueue<S, T> {
        WaitQueue { inner: SpinLock::new((state, WaitList::new())) }
    }

    /// Runs `f` under the lock, and returns the wakeups that it made. `f` must run no user code and must not panic.
    #[inline]
    pub(crate) fn locked<R>(&self, f: impl FnOnce(&mut Queue<'_, S, T>) -> R) -> (R, Wakeups) {
        let mut woken = Wakeups::default();
        (self.locked_with(&mut woken, f), woken)
    }

    /// As [`WaitQueue::locked`], but adds the wakeups to `woken`. Moving them just after they are stored would stall the CPU.
    #[inline]
    pub(crate) fn locked_with<R>(&self, woken: &mut Wakeups, f: impl FnOnce(&mut Queue<'_, S, T>) -> R) -> R {
        let (state, waiters) = &mut *self.inner.lock();
        f(&mut Queue { state, waiters, woken })
    }
}

impl<T> Queue<'_, WaitList<()>, T> {
    /// Wakes every waiter in the second list that is the queue's state.
    #[inline]
    pub(crate) fn wake_watchers(&mut self) {
        while let Some((_, wakeup)) = self.state.claim_first(|()| 0) {
            self.woken.push(wakeup);
        }
    }
}

impl<S, T: Copy> Queue<'_, S, T> {
    /// Wakes the longest waiter, and returns its data. Waiters that have timed out are skipped.
    #[inline]
    pub(crate) fn wake_one(&mut self, outcome: usize) -> Option<T> {
        let (data, wakeup) = self.waiters.claim_first(|_| outcome)?;
        self.woken.push(wakeup);
        // SAFETY: the wakeup has not been delivered.
        Some(unsafe { data.read() })
    }

    /// Takes only the front waiter off the list, and wakes it unless it has timed out. Returns whether it did.
    pub(crate) fn wake_front(&mut self, outcome: usize) -> bool {
        self.waiters.claim_front(outcome).map(|wakeup| self.woken.push(wakeup)).is_some()
    }

    /// Returns how many it woke. Unlike [`Queue::wake_one`] it prefetches no frames, since most would be evicted before their use.
    pub(crate) fn wake_all(&mut self, outcome: usize) -> usize {
        let previous_count = self.woken.len();
        while !self.waiters.is_empty() {
            self.wake_front(outcome);
        }
        self.woken.len() - previous_count
    }
}
