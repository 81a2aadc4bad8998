//! Marks the calls of the global allocator. A task that parked there could hold a lock that the scheduler needs.

use crate::sys::syscall::BypassGuard;
use std::alloc::{GlobalAlloc, Layout};

/// Runs each call of `A` under a bypass guard.
pub struct BypassAlloc<A>(pub A);

// SAFETY: every call goes to `A` with unchanged arguments, and returns its result.
unsafe impl<A: GlobalAlloc> GlobalAlloc for BypassAlloc<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _bypass = BypassGuard::new();
        // SAFETY: `layout` has a non-zero size.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let _bypass = BypassGuard::new();
        // SAFETY: `layout` has a non-zero size.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let _bypass = BypassGuard::new();
        // SAFETY: `A` allocated `block` with `layout`, and `new_size` is valid for its alignment.
        unsafe { self.0.realloc(block, layout, new_size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let _bypass = BypassGuard::new();
        // SAFETY: `A` allocated `block` with `layout`.
        unsafe { self.0.dealloc(block, layout) }
    }
}
