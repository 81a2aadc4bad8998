//! Counting the waits for locks that one piece of code makes. The HTTP server counts those of its handlers.

use crate::task::WaitReason;
use std::cell::Cell;
use std::mem::DropGuard;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_SCORE: usize = 128;

thread_local! {
    static CURRENT_COUNTER: Cell<*const LockWaitCounter> = const { Cell::new(ptr::null()) };
}

/// Counts waits on a lock, a semaphore, a condition variable or a futex.
#[derive(Default)]
pub(crate) struct LockWaitCounter {
    waiter_count: AtomicUsize,
    /// A wait adds 2, up to [`MAX_SCORE`], and a job subtracts 1. It is a hint, so an update may be lost.
    score: AtomicUsize,
}

impl LockWaitCounter {
    /// The callers that are parked now.
    pub(crate) fn get_waiter_count(&self) -> usize {
        self.waiter_count.load(Relaxed)
    }

    pub(crate) fn record_job(&self) {
        self.score.store(self.score.load(Relaxed).saturating_sub(1), Relaxed);
    }

    /// Whether there has recently been about one wait for every two jobs, or more.
    pub(crate) fn are_waits_frequent(&self) -> bool {
        self.score.load(Relaxed) > MAX_SCORE / 2
    }

    /// Runs `f`, and counts the caller during each such wait in it.
    #[inline]
    pub(crate) fn count_waits<R>(&self, f: impl FnOnce() -> R) -> R {
        let _restore = DropGuard::new(CURRENT_COUNTER.replace(self), |previous| CURRENT_COUNTER.set(previous));
        f()
    }
}

/// Counts the caller until the result is dropped, which is before the wait returns.
#[inline(always)]
pub(super) fn record_wait(reason: WaitReason) -> impl Sized {
    use WaitReason::*;
    if !matches!(reason, Mutex | RwLock | Semaphore | Condvar | Futex) {
        return None;
    }
    // SAFETY: the pointer is null, or is borrowed by a call of `count_waits` that encloses the wait.
    let counter = unsafe { CURRENT_COUNTER.get().as_ref() }?;
    counter.score.store(MAX_SCORE.min(counter.score.load(Relaxed) + 2), Relaxed);
    counter.waiter_count.fetch_add(1, Relaxed);
    Some(DropGuard::new(counter, |counter| _ = counter.waiter_count.fetch_sub(1, Relaxed)))
}
