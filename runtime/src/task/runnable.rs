//! The sole right to run a task, in one word, and the heap block that an unstarted task consists of.

use super::block_cache::BlockCache;
use super::header::{FiberRef, FiberTaskState, TaskMeta, TaskState};
use super::join_state::{Dequeued, JoinState};
use crate::fiber::Fiber;
use crate::sys::atomic::AtomicU32;
use crate::util::parker::Parker;
use crate::util::prefetch;
use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::num::NonZero;
use std::ptr::NonNull;

const RESUME: usize = 0;
const START: usize = 1;
const START_UNLESS_CLAIMED: usize = 2;
/// The next poll of a stackless task.
const RESTART: usize = 3;
/// The bits that are set in a pointer to a block, and in none to a fiber.
const BLOCK_TAG: usize = 3;
/// Beside any tag: see [`Runnable::mark_as_event`].
const EVENT: usize = 4;
/// In a pointer to a block, this bit is part of the address.
const RETIRE: usize = 8;
const _: () = assert!(align_of::<Header>() > EVENT && align_of::<Fiber<FiberTaskState>>() > RETIRE);

/// The start of a task's heap block. The closure follows, in a layout that only the vtable knows.
#[repr(C, align(8))]
pub(crate) struct Header {
    pub(crate) vtable: &'static Vtable,
    /// Unused by a detached task.
    pub(crate) state: JoinState,
    /// When it was queued, if its delay is being sampled, or 0.
    pub(crate) enqueued_at: AtomicU32,
    /// Moves to the fiber when the task starts.
    pub(crate) meta: UnsafeCell<Option<TaskMeta>>,
}

impl Header {
    #[inline]
    pub(crate) fn new(vtable: &'static Vtable, meta: Option<TaskMeta>) -> Header {
        Header { vtable, state: JoinState::new(), enqueued_at: AtomicU32::new(0), meta: UnsafeCell::new(meta) }
    }
}

pub(crate) struct Vtable {
    /// Runs the task to its end and returns its joiner. Called, and returns, inside a critical section.
    pub(crate) run: unsafe fn(NonNull<Header>) -> Option<Wakeup>,
    pub(crate) layout: Layout,
}

/// The obligation to wake a waiter. Deliver it after unlocking.
#[must_use]
pub(crate) enum Wakeup {
    Task(Runnable),
    Pinned(usize),
    Thread(NonNull<Parker>),
}

/// A pointer to a fiber or to a task's block, tagged with what to do. Dropping one loses the task.
#[must_use]
pub(crate) struct Runnable(NonNull<()>);

// SAFETY: an unstarted task's closure is `Send`, and a started task takes its thread-locals along.
unsafe impl Send for Runnable {}

pub(crate) enum Work {
    /// The task may not have left its stack yet: wait until its context is saved.
    Resume(FiberRef),
    Start(NonNull<Header>),
    Retire(FiberRef),
}

impl Runnable {
    #[inline(always)]
    fn tagged<T>(pointer: NonNull<T>, tag: usize) -> Runnable {
        Runnable(pointer.cast().map_addr(|address| address | tag))
    }

    /// # Safety
    /// The fiber's task has switched away or is about to, and this is its only `Runnable` until it resumes.
    #[inline(always)]
    pub(crate) unsafe fn resume(fiber: FiberRef) -> Runnable {
        fiber.data.state.set(TaskState::Runnable);
        Runnable::tagged(fiber.0, RESUME)
    }

    /// # Safety
    /// The block is initialized, and the caller alone may start it: it is detached, or the caller claimed it.
    #[inline(always)]
    pub(crate) unsafe fn start(task: NonNull<Header>) -> Runnable {
        Runnable::tagged(task, START)
    }

    /// For the next poll of a stackless task.
    ///
    /// # Safety
    /// As for [`Runnable::start`].
    #[inline(always)]
    pub(crate) unsafe fn restart(task: NonNull<Header>) -> Runnable {
        // SAFETY: the caller alone may start the task, and so access its metadata.
        if let Some(test) = unsafe { task.as_ref().meta.as_ref_unchecked() }.as_ref().and_then(TaskMeta::get_test) {
            test.activity.notify(|observer| observer.begin_work());
        }
        Runnable::tagged(task, RESTART)
    }

    /// # Safety
    /// The block is initialized, and this is the one queue entry that its join state counts.
    #[inline(always)]
    pub(crate) unsafe fn joinable(task: NonNull<Header>) -> Runnable {
        Runnable::tagged(task, START_UNLESS_CLAIMED)
    }

    /// # Safety
    /// The fiber is idle, and in no pool.
    pub(super) unsafe fn retire(fiber: FiberRef) -> Runnable {
        fiber.data.state.set(TaskState::Runnable);
        Runnable::tagged(fiber.0, RETIRE)
    }

    #[inline(always)]
    pub(crate) fn into_word(self) -> usize {
        self.0.as_ptr().expose_provenance()
    }

    /// # Safety
    /// `word` is 0, or comes from [`Runnable::into_word`] and is converted back only once.
    #[inline(always)]
    pub(crate) unsafe fn from_word(word: usize) -> Option<Runnable> {
        NonNull::new(std::ptr::with_exposed_provenance_mut(word)).map(Runnable)
    }

    #[inline(always)]
    fn has_any_bit(&self, mask: usize) -> bool {
        self.0.addr().get() & mask != 0
    }

    #[inline(always)]
    fn tag(&self) -> usize {
        self.0.addr().get() & if self.has_any_bit(BLOCK_TAG) { BLOCK_TAG } else { RETIRE }
    }

    #[inline(always)]
    fn clear_bits<T>(&self, mask: usize) -> NonNull<T> {
        // SAFETY: `mask` is below the alignment of a pointer that was not null.
        self.0.map_addr(|address| unsafe { NonZero::new_unchecked(address.get() & !mask) }).cast()
    }

    #[inline(always)]
    fn block(&self) -> NonNull<Header> {
        self.clear_bits(BLOCK_TAG | EVENT)
    }

    #[inline(always)]
    fn fiber(&self) -> FiberRef {
        FiberRef(self.clear_bits(RETIRE | EVENT))
    }

    #[inline(always)]
    pub(crate) fn has_started(&self) -> bool {
        matches!(self.tag(), RESUME | RESTART)
    }

    /// Marks a task that a timer, a descriptor or a thread without a P has made runnable, or a reader that yields, so that no backlog
    /// delays it.
    #[inline]
    pub(crate) fn mark_as_event(self) -> Runnable {
        Runnable::tagged(self.0, EVENT)
    }

    #[inline(always)]
    pub(crate) fn is_event(&self) -> bool {
        self.has_any_bit(EVENT)
    }

    /// Starts to fetch what running this will touch.
    #[inline]
    pub(crate) fn prefetch(&self) {
        match self.tag() {
            RESUME => self.fiber().context().prefetch(),
            _ => prefetch::prefetch(self.0.addr().get()),
        }
    }

    /// Whether a joiner has taken this task, so that [`Runnable::claim`] will only clean up.
    #[inline]
    fn is_stale(&self) -> bool {
        // SAFETY: the queue's entry keeps a joinable task's block alive.
        self.tag() == START_UNLESS_CLAIMED && unsafe { self.block().as_ref() }.state.is_claimed()
    }

    /// Releases the queue entry of a task that a joiner has taken, and returns any other.
    #[inline(always)]
    pub(crate) fn discard_if_stale(self, blocks: &BlockCache) -> Option<Runnable> {
        if !self.is_stale() {
            return Some(self);
        }
        let work = self.claim(blocks);
        debug_assert!(work.is_none());
        None
    }

    /// What [`Runnable::claim`] would return.
    pub(crate) fn peek(&self) -> Option<Work> {
        match self.tag() {
            RESUME => Some(Work::Resume(self.fiber())),
            RETIRE => Some(Work::Retire(self.fiber())),
            _ => (!self.is_stale()).then(|| Work::Start(self.block())),
        }
    }

    /// Where to record when the task was queued.
    pub(crate) fn enqueued_at(&self) -> &AtomicU32 {
        // SAFETY: a `Runnable` keeps its fiber or its block alive.
        unsafe {
            match self.tag() {
                RESUME | RETIRE => &self.fiber().0.as_ref().data.enqueued_at,
                _ => &self.block().as_ref().enqueued_at,
            }
        }
    }

    /// What to do, or `None` if a joiner has taken the task.
    #[inline(always)]
    pub(crate) fn claim(self, blocks: &BlockCache) -> Option<Work> {
        // Tests of single bits, where a `match` would jump through a table.
        if !self.has_any_bit(BLOCK_TAG | RETIRE) {
            Some(Work::Resume(self.fiber()))
        } else if self.has_any_bit(START) {
            Some(Work::Start(self.block()))
        } else if self.has_any_bit(START_UNLESS_CLAIMED) {
            self.dequeue(blocks).map(Work::Start)
        } else {
            Some(Work::Retire(self.fiber()))
        }
    }

    fn dequeue(self, blocks: &BlockCache) -> Option<NonNull<Header>> {
        let task = self.block();
        // SAFETY: the queue's entry keeps the block alive until `dequeue` takes effect.
        let (layout, dequeued) = unsafe { (task.as_ref().vtable.layout, task.as_ref().state.dequeue()) };
        match dequeued {
            Dequeued::Run => return Some(task),
            // SAFETY: this entry was the last owner, and the closure, result and metadata have all been taken.
            Dequeued::Stale { free: true } => unsafe { BlockCache::free(Some(blocks), task.cast(), layout) },
            Dequeued::Stale { free: false } => {}
        }
        None
    }
}
