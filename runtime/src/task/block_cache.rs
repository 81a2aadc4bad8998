//! Heap blocks for tasks, cached per P so that a spawn rarely reaches the allocator.
//!
//! Blocks often flow one way, from the P that spawns to those that run. A central free list carries them back in batches.

use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::tuning::{BLOCK_BATCH_SIZE, CENTRAL_BATCHES_PER_PROC, MIN_CENTRAL_BATCHES};
use crate::util::spin_lock::SpinLock;
use std::alloc::{self, Layout};
use std::cell::UnsafeCell;
use std::ptr::NonNull;

const SIZES: [usize; 2] = [128, 256];
const ALIGN: usize = 16;

struct Block(NonNull<u8>);

// SAFETY: a free block is plain memory.
unsafe impl Send for Block {}

struct CentralFreeList {
    blocks: SpinLock<Vec<Block>>,
    /// The length of `blocks`, for reading without the lock.
    block_count: AtomicUsize,
}

static CENTRAL_LISTS: [CentralFreeList; SIZES.len()] =
    [const { CentralFreeList { blocks: SpinLock::new(Vec::new()), block_count: AtomicUsize::new(0) } }; SIZES.len()];

static CACHE_COUNT: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct BlockCache(UnsafeCell<[Vec<Block>; SIZES.len()]>);

/// The size class that holds `layout`, if any, and the layout to ask the allocator for.
#[inline(always)]
fn classify(layout: Layout) -> (Option<usize>, Layout) {
    let class = SIZES.iter().position(|&size| layout.size() <= size && layout.align() <= ALIGN);
    (class, class.and_then(|class| Layout::from_size_align(SIZES[class], ALIGN).ok()).unwrap_or(layout))
}

impl BlockCache {
    pub(crate) fn new() -> BlockCache {
        CACHE_COUNT.fetch_add(1, Relaxed);
        BlockCache(UnsafeCell::default())
    }

    /// External threads have no cache. `layout` starts with a task's header.
    #[inline(always)]
    pub(crate) fn allocate(cache: Option<&BlockCache>, layout: Layout) -> NonNull<u8> {
        let (class, layout) = classify(layout);
        if let (Some(cache), Some(class)) = (cache, class)
            && let Some(block) = cache.with(class, |blocks| blocks.pop().or_else(|| refill_cache(blocks, class)))
        {
            return block.0;
        }
        assert!(layout.size() > 0);
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { alloc::alloc(layout) }).unwrap_or_else(|| alloc::handle_alloc_error(layout))
    }

    /// # Safety
    /// `block` came from [`BlockCache::allocate`] with this `layout`, and is not used again.
    #[inline(always)]
    pub(crate) unsafe fn free(cache: Option<&BlockCache>, block: NonNull<u8>, layout: Layout) {
        match (cache, classify(layout)) {
            (Some(cache), (Some(class), layout)) => cache.with(class, |blocks| {
                blocks.push(Block(block));
                if blocks.len() == 2 * BLOCK_BATCH_SIZE {
                    flush_batch(blocks, class, layout);
                }
            }),
            // SAFETY: this is the layout that `allocate` used.
            (_, (_, layout)) => unsafe { alloc::dealloc(block.as_ptr(), layout) },
        }
    }

    #[inline(always)]
    fn with<R>(&self, class: usize, f: impl FnOnce(&mut Vec<Block>) -> R) -> R {
        // SAFETY: the cache is not `Sync`, and an allocator that enters the runtime is given no cache.
        f(&mut unsafe { self.0.as_mut_unchecked() }[class])
    }
}

#[cold]
fn refill_cache(blocks: &mut Vec<Block>, class: usize) -> Option<Block> {
    let central = &CENTRAL_LISTS[class];
    if central.block_count.load(Relaxed) > 0 {
        let mut free_blocks = central.blocks.lock();
        let kept = free_blocks.len().saturating_sub(BLOCK_BATCH_SIZE);
        blocks.extend(free_blocks.drain(kept..));
        central.block_count.store(kept, Relaxed);
    }
    blocks.pop()
}

#[cold]
fn flush_batch(blocks: &mut Vec<Block>, class: usize, layout: Layout) {
    let (central, batch) = (&CENTRAL_LISTS[class], blocks.drain(..BLOCK_BATCH_SIZE));
    if central.block_count.load(Relaxed)
        < BLOCK_BATCH_SIZE * MIN_CENTRAL_BATCHES.max(CENTRAL_BATCHES_PER_PROC * CACHE_COUNT.load(Relaxed))
    {
        let mut free_blocks = central.blocks.lock();
        free_blocks.extend(batch);
        central.block_count.store(free_blocks.len(), Relaxed);
    } else {
        // SAFETY: every block of this class was allocated with `layout`.
        batch.for_each(|block| unsafe { alloc::dealloc(block.0.as_ptr(), layout) });
    }
}
