//! Prefetching a saved fiber before it runs.
//!
//! Each fiber has pages and page tables of its own, so resuming a cold one is a chain of misses. Fetching its lines
//! together overlaps those misses, and so does fetching a batch of fibers, or one switch ahead.

use super::SwitchContext;
use crate::tuning::FRAME_LINE_COUNT;
use crate::util::prefetch::{CACHE_LINE, prefetch};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// From the thread pointer to the scheduler's thread-local.
static SCHEDULER_TLS_OFFSET: AtomicUsize = AtomicUsize::new(0);
/// From any fiber's context to the thread-locals that a switch writes: malloc's, then the scheduler's.
static TLS_OFFSETS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];

/// How much of a fiber to fetch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Prefetch {
    /// A line in each of its two pages: enough for one that ran recently, and has left only the TLB.
    Pages,
    /// Every line that resuming it is expected to touch.
    Lines,
}

/// Names the caller's copy of the thread-local that the scheduler writes after every switch.
pub(crate) fn set_scheduler_tls<T>(thread_local: &T) {
    let offset = ptr::from_ref(thread_local).addr().wrapping_sub(super::arch::thread_pointer());
    SCHEDULER_TLS_OFFSET.store(offset, Relaxed);
}

impl SwitchContext {
    /// Call for a new fiber's context. All have the same layout, so only the first call writes.
    pub(super) fn record_layout(&self) {
        if self.thread_pointer() != 0 && TLS_OFFSETS[0].load(Relaxed) == 0 {
            let base = self.thread_pointer().wrapping_sub(self.address());
            TLS_OFFSETS[0].store(base.wrapping_add_signed(self.malloc_words.get()[0] as isize), Relaxed);
            TLS_OFFSETS[1].store(base.wrapping_add(SCHEDULER_TLS_OFFSET.load(Relaxed)), Relaxed);
        }
    }

    /// Only a hint, so the context may be running.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.prefetch_header();
        prefetch_frames(self.stack_pointer.load(Relaxed));
    }

    /// Fetches the header and the thread-locals, and reads neither.
    #[inline(always)]
    pub(crate) fn prefetch_header(&self) {
        prefetch_header(self.address(), Prefetch::Lines);
    }

    /// For the running context, which is about to resume `next`. If it did so last time too, tasks are following each other
    /// in a fixed order, and this fetches the fiber that `next` resumed last time.
    #[inline]
    pub(crate) fn prefetch_beyond(&self, next: &SwitchContext, extent: Prefetch) {
        let successor = next.successor.get();
        if self.successor.replace(next.address()) == next.address() && successor != self.address() {
            prefetch_header(successor, extent);
            if extent == Prefetch::Lines {
                // Its stack is probably as deep as that of `next`.
                prefetch_frames(next.stack_pointer.load(Relaxed).wrapping_sub(next.address()).wrapping_add(successor));
            }
        }
    }

    #[inline(always)]
    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}

/// Nothing is read at `context`, so it may be unmapped.
#[inline(always)]
fn prefetch_header(context: usize, extent: Prefetch) {
    prefetch(context);
    prefetch(context.wrapping_add(TLS_OFFSETS[0].load(Relaxed)));
    if extent == Prefetch::Lines {
        prefetch(context.wrapping_add(CACHE_LINE));
        prefetch(context.wrapping_add(TLS_OFFSETS[1].load(Relaxed)));
    }
}

#[inline(always)]
fn prefetch_frames(stack_pointer: usize) {
    (0..FRAME_LINE_COUNT).for_each(|line| prefetch(stack_pointer.wrapping_add(line * CACHE_LINE)));
}
