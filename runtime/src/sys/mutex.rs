//! The runtime's own mutex, which blocks the OS thread.
//!
//! std's and parking_lot's wait through libc, where `park_blocking_calls!` may park the caller. parking_lot's also
//! share a table of waiters with the program, so a worker could wait for a lock of that table which a parked task is
//! due to take.

use super::atomic::{AtomicU32, Ordering::*};
use super::clock::NEVER;
use super::futex;
use lock_api::GuardSend;

pub(crate) type Mutex<T> = lock_api::Mutex<RawFutexMutex, T>;
pub(crate) type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawFutexMutex, T>;

/// The states of a lock word. glibc's internal locks use the same ones.
pub(crate) const UNLOCKED: u32 = 0;
pub(crate) const LOCKED: u32 = 1;
/// Locked, and a thread may be waiting.
pub(crate) const CONTENDED: u32 = 2;

#[inline]
pub(crate) fn lock_word(word: &AtomicU32) {
    if word.compare_exchange(UNLOCKED, LOCKED, Acquire, Relaxed).is_err() {
        while word.swap(CONTENDED, Acquire) != UNLOCKED {
            futex::wait(word, CONTENDED, NEVER);
        }
    }
}

/// Returns the previous state.
#[inline]
pub(crate) fn unlock_word(word: &AtomicU32) -> u32 {
    let state = word.swap(UNLOCKED, Release);
    if state == CONTENDED {
        futex::wake_at_most(word, 1);
    }
    state
}

pub(crate) struct RawFutexMutex(AtomicU32);

// SAFETY: only the thread that changes the word from `UNLOCKED` holds the lock, and its acquire pairs with the release
// of the previous unlock.
unsafe impl lock_api::RawMutex for RawFutexMutex {
    const INIT: RawFutexMutex = RawFutexMutex(AtomicU32::new(UNLOCKED));
    type Guard = GuardSend;

    #[inline]
    fn lock(&self) -> GuardSend {
        lock_word(&self.0);
        GuardSend::new()
    }

    #[inline]
    fn try_lock(&self) -> Option<GuardSend> {
        self.0.compare_exchange(UNLOCKED, LOCKED, Acquire, Relaxed).ok().map(|_| GuardSend::new())
    }

    #[inline]
    unsafe fn unlock(&self, _: GuardSend) {
        unlock_word(&self.0);
    }

    fn is_locked(&self) -> bool {
        self.0.load(Relaxed) != UNLOCKED
    }
}
