//! Idle fibers. Each P caches a few of the default size; the rest wait in one pool until they are reused or retired.

use super::fiber_registry::ALL_FIBERS;
use super::header::{DEFAULT_STACK_SIZE, FiberRef, FiberTaskState};
use super::runnable::Runnable;
use crate::fiber::Fiber;
use crate::sys::clock::{self, Nanos};
use crate::sys::memory;
use crate::tuning::{FIBER_CACHE_CAPACITY, TRIM_THRESHOLD};
use crate::util::shrink::Shrink;
use crate::util::spin_lock::SpinLock;
use std::cell::UnsafeCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// `Fiber::create` rounds a stack size up by at most this much.
const SIZE_TOLERANCE: usize = 64 << 10;

pub(crate) static POOL: Pool = Pool { idle: SpinLock::new(BTreeMap::new()), destroyed_count: AtomicUsize::new(0) };

pub(crate) struct Pool {
    /// By stack size, each with the time it became idle, oldest first. The newest is reused, so that unneeded ones expire.
    idle: SpinLock<BTreeMap<usize, VecDeque<(FiberRef, Nanos)>>>,
    /// Since the heap was last trimmed.
    destroyed_count: AtomicUsize,
}

impl Pool {
    /// An idle fiber with at least `stack_size` bytes of stack.
    pub(crate) fn take(&self, stack_size: usize) -> io::Result<FiberRef> {
        let fitting = stack_size..=stack_size.saturating_add(SIZE_TOLERANCE);
        let pooled = self.idle.lock().range_mut(fitting).find_map(|(_, fibers)| fibers.pop_back());
        match pooled {
            Some((fiber, _)) => Ok(fiber),
            None => Fiber::create(stack_size, FiberTaskState::default()).map(|new| ALL_FIBERS.add(FiberRef(new))),
        }
    }

    /// # Safety
    /// The fibers are idle, and the caller gives them up.
    pub(crate) unsafe fn put(&self, stack_size: usize, fibers: impl IntoIterator<Item = FiberRef>) {
        let now = clock::now();
        self.idle.lock().entry(stack_size).or_default().extend(fibers.into_iter().map(|fiber| (fiber, now)));
    }

    pub(crate) fn has_expired(&self, cutoff: Nanos) -> bool {
        self.idle.lock().values().filter_map(VecDeque::front).any(|&(_, since)| since < cutoff)
    }

    /// Takes out up to `limit` fibers that have been idle since before `cutoff`, as work that retires them.
    pub(crate) fn expire(&self, cutoff: Nanos, limit: usize) -> Vec<Runnable> {
        let mut expired = Vec::new();
        self.idle.lock().retain(|_, fibers| {
            while expired.len() < limit
                && let Some((fiber, _)) = fibers.pop_front_if(|&mut (_, since)| since < cutoff)
            {
                // SAFETY: it was idle, and has just left the pool.
                expired.push(unsafe { Runnable::retire(fiber) });
            }
            fibers.shrink_if_sparse();
            !fibers.is_empty()
        });
        expired
    }

    /// # Safety
    /// The fiber is idle, its thread-local destructors have run, and no other reference to it is used again.
    pub(crate) unsafe fn destroy(&self, fiber: FiberRef) {
        ALL_FIBERS.remove(fiber);
        // SAFETY: the fiber is idle, and the registry held the only other reference.
        unsafe { Fiber::destroy(fiber.0) };
        self.destroyed_count.fetch_add(1, Relaxed);
    }

    /// Returns the heap memory that a burst of fibers has freed. It is too slow for a thread that owns a P.
    pub(crate) fn trim_after_burst(&self) {
        if self.destroyed_count.load(Relaxed) >= TRIM_THRESHOLD {
            self.destroyed_count.store(0, Relaxed);
            memory::trim_heap();
        }
    }
}

/// A P's idle fibers, all of the default size.
pub(crate) struct FiberCache(UnsafeCell<Vec<FiberRef>>);

impl FiberCache {
    pub(crate) fn new() -> FiberCache {
        FiberCache(UnsafeCell::new(Vec::with_capacity(FIBER_CACHE_CAPACITY)))
    }

    #[inline(always)]
    fn with<R>(&self, f: impl FnOnce(&mut Vec<FiberRef>) -> R) -> R {
        // SAFETY: the cache is not `Sync`, and no `f` comes back to it.
        f(unsafe { self.0.as_mut_unchecked() })
    }

    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<FiberRef> {
        self.with(Vec::pop)
    }

    /// Exchanges the contents of two different caches, without allocating.
    pub(crate) fn swap(&self, other: &FiberCache) {
        debug_assert!(!std::ptr::eq(self, other));
        let own = self.with(std::mem::take);
        let others = other.with(|cached| std::mem::replace(cached, own));
        self.with(|cached| *cached = others);
    }

    /// Returns false if the fiber does not have the default size, or the cache is full.
    ///
    /// # Safety
    /// The fiber is idle by the time the cache is next used, and the caller gives it up.
    #[inline(always)]
    pub(crate) unsafe fn try_push(&self, fiber: FiberRef) -> bool {
        self.with(|cached| {
            let fits = cached.len() < FIBER_CACHE_CAPACITY && fiber.stack().size() == DEFAULT_STACK_SIZE;
            cached.extend(fits.then_some(fiber));
            fits
        })
    }

    pub(crate) fn take(&self, stack_size: usize) -> io::Result<FiberRef> {
        if stack_size != DEFAULT_STACK_SIZE {
            return POOL.take(stack_size);
        }
        self.with(|cached| {
            if cached.is_empty()
                && let Some(pooled) = POOL.idle.lock().get_mut(&stack_size)
            {
                let kept = pooled.len().saturating_sub(FIBER_CACHE_CAPACITY / 2);
                cached.extend(pooled.drain(kept..).map(|(fiber, _)| fiber));
            }
            cached.pop().map_or_else(|| POOL.take(stack_size), Ok)
        })
    }

    /// # Safety
    /// The fiber is idle, and the caller gives it up.
    pub(crate) unsafe fn put(&self, fiber: FiberRef) {
        if self.with(|cached| cached.len()) == FIBER_CACHE_CAPACITY {
            self.move_to_pool(FIBER_CACHE_CAPACITY / 2);
        }
        // SAFETY: the fiber is idle, and goes to exactly one of the cache and the pool.
        unsafe {
            if !self.try_push(fiber) {
                POOL.put(fiber.stack().size(), [fiber]);
            }
        }
    }

    /// Moves every fiber to the pool, where the unneeded ones expire, and releases the pages of deep stacks.
    pub(crate) fn flush(&self) {
        // SAFETY: cached fibers are idle.
        self.with(|cached| cached.iter().for_each(|fiber| unsafe { fiber.release_stack_pages() }));
        self.move_to_pool(self.with(|cached| cached.len()));
    }

    fn move_to_pool(&self, count: usize) {
        if count > 0 {
            // SAFETY: cached fibers are idle, and these leave the cache.
            self.with(|cached| unsafe { POOL.put(DEFAULT_STACK_SIZE, cached.drain(..count)) });
        }
    }
}
