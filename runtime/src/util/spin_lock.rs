//! A lock for a few instructions' work: one atomic swap to lock, a plain store to unlock.
//!
//! A task holds the lock only inside a critical section, where it can be neither parked nor preempted.

use crate::sys::atomic::{AtomicBool, Ordering::*};
use crate::util::backoff::Backoff;
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

pub(crate) struct RawSpinLock(AtomicBool);

impl RawSpinLock {
    pub(crate) const fn new() -> RawSpinLock {
        RawSpinLock(AtomicBool::new(false))
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    /// For a caller whose [`RawSpinLock::try_lock`] has failed.
    #[cold]
    pub(crate) fn lock_contended(&self) {
        let mut backoff = Backoff::new();
        loop {
            backoff.pause();
            if !self.0.load(Relaxed) && self.try_lock() {
                return;
            }
        }
    }

    /// If it returns false, the caller sees what the last holder wrote.
    #[inline(always)]
    pub(crate) fn is_locked(&self) -> bool {
        self.0.load(Acquire)
    }

    /// # Safety
    /// The caller holds the lock, and no longer accesses what it guards.
    #[inline(always)]
    pub(crate) unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}

pub(crate) struct SpinLock<T> {
    raw: RawSpinLock,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}
// No user code runs under the lock, so a user's panic cannot leave the value half changed.
impl<T> std::panic::RefUnwindSafe for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub(crate) const fn new(value: T) -> SpinLock<T> {
        SpinLock { raw: RawSpinLock::new(), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        self.raw.lock();
        SpinGuard(self, std::marker::PhantomData)
    }

    pub(crate) fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        self.raw.try_lock().then(|| SpinGuard(self, std::marker::PhantomData))
    }
}

pub(crate) struct SpinGuard<'a, T>(&'a SpinLock<T>, std::marker::PhantomData<&'a mut T>);

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the guard holds the lock.
        unsafe { self.0.raw.unlock() }
    }
}
