//! Gives each execution the statics of a new process, and an empty heap.
//!
//! The runtime keeps its state in statics and never frees its Ps, workers or fibers. So the executable's writable data is
//! copied once and restored after each execution, and an execution allocates from an arena that is then reused. That also
//! makes addresses deterministic, on which the lock order of a select depends. Whatever must outlive an execution is in
//! a thread-local, in libc, or was allocated before it: loom allocates its path and its objects up front.

use super::StaticCell;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::OnceCell;

#[cfg(target_feature = "crt-static")]
compile_error!("the snapshot would include the state of a statically linked libc");

const ARENA_SIZE: usize = 16 << 20;
/// Fills freed memory, which is not reused within an execution.
const POISON: u8 = 0xdd;

unsafe extern "C" {
    static mut __data_start: u8;
    static mut _end: u8;
}

#[global_allocator]
static ALLOCATOR: Arena = Arena { start: StaticCell::new(std::ptr::null_mut()), used_size: StaticCell::new(None) };

struct Arena {
    start: StaticCell<*mut u8>,
    /// `None` between executions.
    used_size: StaticCell<Option<usize>>,
}

impl Arena {
    fn contains(&self, block: *mut u8) -> bool {
        !self.start.get().is_null() && block.addr().wrapping_sub(self.start.get().addr()) < ARENA_SIZE
    }
}

// SAFETY: the arena's blocks are aligned and disjoint within an execution, and none is used after it.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        let Some(used_size) = self.used_size.get() else { return unsafe { System.alloc(layout) } };
        let offset = used_size.next_multiple_of(layout.align());
        self.used_size.set(Some(offset + layout.size()));
        if offset + layout.size() > ARENA_SIZE { std::ptr::null_mut() } else { self.start.get().wrapping_add(offset) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.contains(block) {
            // SAFETY: a block outside the arena came from `System`.
            return unsafe { System.dealloc(block, layout) };
        }
        // SAFETY: the block has `layout.size()` bytes, and the arena is never unmapped.
        unsafe { block.write_bytes(POISON, layout.size()) };
    }
}

/// For the report of a failure, whose backtrace does not fit in the arena.
pub(super) fn use_system_allocator() {
    ALLOCATOR.used_size.set(None);
}

pub(super) fn run_isolated(execution: impl FnOnce()) {
    std::thread_local!(static SNAPSHOT: OnceCell<Vec<u8>> = const { OnceCell::new() });
    let statics = &raw mut __data_start;
    let size = (&raw const _end).addr() - statics.addr();
    SNAPSHOT.with(|snapshot| {
        let snapshot = snapshot.get_or_init(|| {
            // SAFETY: the layout's size is not zero.
            ALLOCATOR.start.set(unsafe { System.alloc(Layout::from_size_align(ARENA_SIZE, 4096).unwrap()) });
            // SAFETY: the linker places `.data` and `.bss` between the two symbols, and no other thread exists.
            unsafe { std::slice::from_raw_parts(statics, size) }.to_vec()
        });
        ALLOCATOR.used_size.set(Some(0));
        execution();
        // SAFETY: the range is writable, and every thread of the execution has ended, so no static is borrowed.
        unsafe { statics.copy_from_nonoverlapping(std::hint::black_box(snapshot.as_ptr()), size) };
        std::hint::black_box(&ALLOCATOR);
    });
}
