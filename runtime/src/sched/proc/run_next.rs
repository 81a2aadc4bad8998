//! The run-next slot: the task that the running one has just made runnable, whose data is still in the cache.
//!
//! Only the P's owner fills the slot, so it may fill an empty one with a release store. The owner and thieves empty it
//! with an acquiring swap, so each task leaves it exactly once.

use crate::sys::atomic::{AtomicUsize, Ordering::*};
use crate::task::Runnable;

#[derive(Default)]
pub(crate) struct RunNext(AtomicUsize);

impl RunNext {
    /// Returns the task that `task` displaced.
    ///
    /// # Safety
    /// The caller owns the P.
    #[inline(always)]
    pub(super) unsafe fn replace(&self, task: Runnable) -> Option<Runnable> {
        // SAFETY: the caller owns the P, and the swap took the word out of the slot.
        unsafe { Runnable::from_word(self.0.swap(self.try_fill(task)?.into_word(), AcqRel)) }
    }

    /// Returns `task` unless the slot was empty.
    ///
    /// # Safety
    /// The caller owns the P.
    #[inline(always)]
    pub(super) unsafe fn try_fill(&self, task: Runnable) -> Option<Runnable> {
        if !self.is_empty() {
            return Some(task);
        }
        self.0.store(task.into_word(), Release);
        None
    }

    #[inline(always)]
    pub(crate) fn take(&self) -> Option<Runnable> {
        // SAFETY: the swap took the word out of the slot.
        if self.is_empty() { None } else { unsafe { Runnable::from_word(self.0.swap(0, Acquire)) } }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// # Safety
    /// No thread takes the task while the result is in use, and the caller does not run it.
    pub(super) unsafe fn peek(&self) -> Option<Runnable> {
        // SAFETY: the word is a live task's, and dropping the copy does nothing.
        unsafe { Runnable::from_word(self.0.load(Acquire)) }
    }
}
