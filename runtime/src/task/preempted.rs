//! The tasks that the preemption handler has switched out.
//!
//! Such a task may hold any lock, an allocator's included, so the lists are intrusive and nothing here allocates. They are
//! apart from the run queues, where a lock's holder would wait behind every task that is about to block on that lock.

use super::header::{FiberRef, PreemptedState, TaskState};
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::clock::Nanos;
use crate::sys::futex;
use crate::sys::signal::futex_wait::FutexWait;
use crate::tuning::{FUTEX_POLL_BATCH_SIZE, TIME_SLICE};
use crate::util::spin_lock::SpinLock;

/// The futex word of a std or pthread mutex that has waiters.
const CONTENDED_MUTEX: u32 = 2;

pub(crate) static PREEMPTED: PreemptedTasks = PreemptedTasks::new();

/// The counts are written under the lock, and read without it. The runnable tasks are a queue of `sched/proc/idle`.
#[repr(align(128))]
pub(crate) struct PreemptedTasks {
    lists: SpinLock<Lists>,
    runnable_count: AtomicUsize,
    blocked_count: AtomicUsize,
    /// The suspects taken during the current stall.
    suspect_count: AtomicUsize,
    /// Only a hint for the monitor.
    has_new_blocked_task: std::sync::atomic::AtomicBool,
}

struct Lists {
    runnable: List,
    /// Tasks that were switched out of a futex wait. It restarts when they resume, so they need not until its word changes.
    blocked: List,
}

impl PreemptedTasks {
    const fn new() -> PreemptedTasks {
        PreemptedTasks {
            lists: SpinLock::new(Lists { runnable: List::new(), blocked: List::new() }),
            runnable_count: AtomicUsize::new(0),
            blocked_count: AtomicUsize::new(0),
            suspect_count: AtomicUsize::new(0),
            has_new_blocked_task: std::sync::atomic::AtomicBool::new(false),
        }
    }

    pub(crate) fn count_runnable(&self) -> usize {
        self.runnable_count.load(Relaxed)
    }

    pub(crate) fn count_blocked(&self) -> usize {
        self.blocked_count.load(Relaxed)
    }

    pub(crate) fn has_runnable(&self) -> bool {
        self.count_runnable() != 0
    }

    /// Whether a task was switched out of a futex wait since the last call.
    pub(crate) fn take_eviction_flag(&self) -> bool {
        self.has_new_blocked_task.swap(false, Relaxed)
    }

    /// Lists the calling task. One that an event has interrupted within its time slice goes first, while its data is cached.
    ///
    /// # Safety
    /// The task of `fiber` has no `Runnable`, is not listed, and suspends at once.
    pub(crate) unsafe fn push(&self, fiber: FiberRef, wait: Option<FutexWait>, now: Nanos) {
        let (task, mut lists) = (&fiber.data.preemption, self.lists.lock());
        let state = if wait.is_some() { PreemptedState::Blocked } else { PreemptedState::Runnable };
        task.state.store(state as u8, Relaxed);
        task.is_listed.set(true);
        fiber.data.state.set(TaskState::Runnable);
        if let Some(wait) = wait {
            task.slice_ends_at.set(0);
            self.has_new_blocked_task.store(true, Relaxed);
            task.futex.set((wait.address, wait.expected));
            lists.blocked.push_back(fiber);
        } else if now < task.slice_ends_at.get() {
            lists.runnable.push_front(fiber);
        } else {
            task.slice_ends_at.set(0);
            lists.runnable.push_back(fiber);
        }
        self.publish_counts(&lists);
    }

    /// Takes the first runnable task, and starts its time slice unless it has one. It may not have left its stack yet.
    pub(crate) fn pop(&self, now: Nanos) -> Option<FiberRef> {
        let fiber = self.take_runnable(|_| 0)?;
        fiber.data.preemption.slice_ends_at.update(|ends_at| if ends_at == 0 { now + TIME_SLICE } else { ends_at });
        Some(fiber)
    }

    /// Takes a task that may hold a lock which has just stalled the runtime. Consecutive calls try every task:
    /// first those at the two ends, where new ones are pushed, and then the others from the back.
    pub(crate) fn take_suspect(&self) -> Option<FiberRef> {
        let attempt = self.suspect_count.fetch_add(1, Relaxed);
        let fiber =
            self.take_runnable(|length| if attempt % length == 1 { 0 } else { length - 1 - attempt % length })?;
        // It returns to the back, so the last `attempt` tasks are those that were tried.
        fiber.data.preemption.slice_ends_at.set(0);
        Some(fiber)
    }

    pub(crate) fn count_suspects(&self) -> usize {
        self.suspect_count.load(Relaxed)
    }

    /// Call when a stall has ended.
    pub(crate) fn reset_suspects(&self) {
        if self.suspect_count.load(Relaxed) != 0 {
            self.suspect_count.store(0, Relaxed);
        }
    }

    /// `select_index` gets the length, which is not 0.
    fn take_runnable(&self, select_index: impl FnOnce(usize) -> usize) -> Option<FiberRef> {
        if !self.has_runnable() {
            return None;
        }
        let mut lists = self.lists.lock();
        let index = select_index(Some(lists.runnable.length).filter(|&length| length != 0)?);
        let fiber = lists.runnable.remove(index)?;
        fiber.data.preemption.is_listed.set(false);
        self.publish_counts(&lists);
        Some(fiber)
    }

    /// If `fiber` is listed, calls `f`, during which it is not resumed. `f` must not allocate.
    pub(crate) fn with_listed<R>(&self, fiber: FiberRef, f: impl FnOnce() -> R) -> Option<R> {
        let _lists = self.lists.lock();
        fiber.data.preemption.is_listed.get().then(f)
    }

    /// Makes runnable those of the next few blocked tasks whose futex word has changed. It does not wait for the lock.
    pub(crate) fn poll_blocked(&self) {
        self.unblock_if(futex::has_changed);
    }

    /// As [`PreemptedTasks::poll_blocked`], whatever the words are. The tasks will wait in the kernel again.
    pub(crate) fn release_blocked(&self) {
        self.unblock_if(|_, _| true);
    }

    fn unblock_if(&self, is_runnable: impl Fn(usize, u32) -> bool) {
        let Some(mut lists) = self.lists.try_lock() else { return };
        for _ in 0..lists.blocked.length.min(FUTEX_POLL_BATCH_SIZE) {
            let Some(fiber) = lists.blocked.remove(0) else { break };
            let (address, expected) = fiber.data.preemption.futex.get();
            if is_runnable(address, expected) {
                fiber.data.preemption.state.store(PreemptedState::Runnable as u8, Relaxed);
                lists.runnable.push_back(fiber);
                // A mutex admits one waiter. The others would only take threads to wait again.
                if expected == CONTENDED_MUTEX {
                    break;
                }
            } else {
                lists.blocked.push_back(fiber);
            }
        }
        self.publish_counts(&lists);
    }

    fn publish_counts(&self, lists: &Lists) {
        self.runnable_count.store(lists.runnable.length, Relaxed);
        self.blocked_count.store(lists.blocked.length, Relaxed);
    }
}

struct List {
    first: Option<FiberRef>,
    last: Option<FiberRef>,
    length: usize,
}

impl List {
    const fn new() -> List {
        List { first: None, last: None, length: 0 }
    }

    fn push_front(&mut self, fiber: FiberRef) {
        fiber.data.preemption.next.set(self.first.replace(fiber));
        self.last = self.last.or(Some(fiber));
        self.length += 1;
    }

    fn push_back(&mut self, fiber: FiberRef) {
        fiber.data.preemption.next.set(None);
        match self.last.replace(fiber) {
            Some(previous) => previous.data.preemption.next.set(Some(fiber)),
            None => self.first = Some(fiber),
        }
        self.length += 1;
    }

    fn remove(&mut self, index: usize) -> Option<FiberRef> {
        let (mut previous, mut fiber) = (None, self.first?);
        for _ in 0..index {
            (previous, fiber) = (Some(fiber), fiber.data.preemption.next.get()?);
        }
        let next = fiber.data.preemption.next.get();
        match previous {
            Some(previous) => previous.data.preemption.next.set(next),
            None => self.first = next,
        }
        if next.is_none() {
            self.last = previous;
        }
        self.length -= 1;
        Some(fiber)
    }
}
