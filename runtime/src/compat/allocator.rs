//! An allocator's per-thread state, kept per OS thread.

use crate::sched::with_thread_tls;
use std::alloc::{GlobalAlloc, Layout};

/// Makes a thread-caching allocator keep one cache for each OS thread, instead of one for each task.
///
/// Wrap mimalloc or jemalloc in it, or [`System`](std::alloc::System) if one of them is preloaded. glibc's own malloc
/// needs no wrapper. Each call from a task costs two changes of the thread pointer, as in
/// [`on_os_thread`](super::on_os_thread).
///
/// It also speeds up an allocator that has a lock, since preemption waits for each call to return.
///
/// ```
/// # use std::alloc::System as MiMalloc;
/// #[global_allocator]
/// static ALLOCATOR: runtime::compat::OsThreadAlloc<MiMalloc> = runtime::compat::OsThreadAlloc(MiMalloc);
///
/// assert_eq!(runtime::run(|| vec![1, 2, 3]).len(), 3);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct OsThreadAlloc<A>(pub A);

// SAFETY: every call goes to `A` unchanged, and `A` is `Sync`, so any thread may make it. No two calls on one thread's
// thread-locals overlap, except where `A` re-enters itself: a task cannot switch during one, and if it is preempted there
// it keeps its thread.
unsafe impl<A: GlobalAlloc + Sync> GlobalAlloc for OsThreadAlloc<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the arguments are unchanged, and `A` has the same contract.
        with_thread_tls(move || unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the arguments are unchanged, and `A` has the same contract.
        with_thread_tls(move || unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the arguments are unchanged, and `A` has the same contract.
        with_thread_tls(move || unsafe { self.0.realloc(block, layout, new_size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the arguments are unchanged, and `A` has the same contract.
        with_thread_tls(move || unsafe { self.0.dealloc(block, layout) })
    }
}
