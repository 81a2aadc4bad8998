//! A run queue behind a lock: the global queue and each P's overflow consist of several.

use crate::sys::atomic::{AtomicUsize, Counter, Ordering::Relaxed};
use crate::task::Runnable;
use crate::util::shrink::Shrink;
use crate::util::spin_lock::SpinLock;
use std::collections::VecDeque;

#[repr(align(128))]
pub(crate) struct SharedQueue {
    tasks: SpinLock<VecDeque<Runnable>>,
    /// Written under the lock, and read without it.
    len: AtomicUsize,
    /// Likewise: the tasks taken from the head so far.
    taken_count: Counter,
}

impl SharedQueue {
    pub(super) const fn new() -> SharedQueue {
        SharedQueue { tasks: SpinLock::new(VecDeque::new()), len: AtomicUsize::new(0), taken_count: Counter::new() }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the position of the last task, for [`SharedQueue::is_taken`].
    pub(crate) fn append(&self, tasks: impl IntoIterator<Item = Runnable>) -> u64 {
        let mut queue = self.tasks.lock();
        queue.extend(tasks);
        self.len.store(queue.len(), Relaxed);
        self.taken_count.get() + queue.len() as u64
    }

    /// Whether the task at `position` has left from the head.
    pub(super) fn is_taken(&self, position: u64) -> bool {
        self.taken_count.get() >= position
    }

    /// Moves up to `limit` of the oldest tasks to `batch`.
    pub(crate) fn pop_batch(&self, limit: usize, batch: &mut Vec<Runnable>) {
        self.pop_while(limit, |_| true, batch);
    }

    /// As [`SharedQueue::pop_batch`], but stops at the first task that `predicate` rejects.
    pub(crate) fn pop_while(&self, limit: usize, predicate: impl Fn(&Runnable) -> bool, batch: &mut Vec<Runnable>) {
        if limit == 0 || self.is_empty() {
            return;
        }
        let mut queue = self.tasks.lock();
        let count = queue.iter().take(limit).take_while(|task| predicate(task)).count();
        batch.extend(queue.drain(..count));
        self.record_removal(count, &queue);
        queue.shrink_if_sparse();
    }

    /// As [`SharedQueue::pop_batch`], but leaves `reserved_count` of `limit` to other queues. Returns all that it leaves.
    pub(super) fn pop_share(&self, limit: usize, reserved_count: usize, batch: &mut Vec<Runnable>) -> usize {
        let previous_len = batch.len();
        self.pop_batch(limit - reserved_count, batch);
        limit - (batch.len() - previous_len)
    }

    /// Moves up to `limit` of the newest tasks to `batch`, oldest first.
    pub(super) fn pop_newest(&self, limit: usize, batch: &mut Vec<Runnable>) {
        if self.is_empty() {
            return;
        }
        let mut queue = self.tasks.lock();
        let start = queue.len().saturating_sub(limit);
        batch.extend(queue.drain(start..));
        self.len.store(start, Relaxed);
    }

    /// Takes the oldest task, unless the lock is held. It neither waits nor allocates.
    pub(super) fn try_pop(&self) -> Option<Runnable> {
        let mut queue = self.tasks.try_lock()?;
        let task = queue.pop_front()?;
        self.record_removal(1, &queue);
        Some(task)
    }

    pub(crate) fn wait_until_unlocked(&self) {
        drop(self.tasks.lock());
    }

    fn record_removal(&self, count: usize, remaining: &VecDeque<Runnable>) {
        self.len.store(remaining.len(), Relaxed);
        self.taken_count.add(count as u64);
    }

    pub(crate) fn for_each(&self, visit: impl FnMut(&Runnable)) {
        self.tasks.lock().iter().for_each(visit);
    }
}
