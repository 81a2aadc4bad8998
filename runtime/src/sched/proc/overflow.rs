//! The tasks that a P keeps beyond its local queue, which is short so that events wait little. They return to it in batches.
//!
//! - Started tasks wait in order. So they keep their cache, a receiver finds several messages when it runs, and they go before
//!   tasks that need a new stack.
//! - Subtasks, which are unstarted tasks of several spawners, return newest first. So a tree of tasks runs depth-first, with
//!   few parents parked on stacks. Thieves take the oldest, which are the largest subtrees, and so does a periodic release to
//!   the global queue.

use super::global_queue::GLOBAL_QUEUE;
use super::shared_queue::SharedQueue;
use crate::task::Runnable;
use crate::tuning::BATCH_SIZE;

/// Only the P's owner adds tasks.
pub(crate) struct Overflow {
    pub(super) started: SharedQueue,
    pub(super) subtasks: SharedQueue,
}

impl Overflow {
    pub(super) const fn new() -> Overflow {
        Overflow { started: SharedQueue::new(), subtasks: SharedQueue::new() }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.started.len() + self.subtasks.len()
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// For the owner: moves up to `limit` tasks to `batch`. Subtasks get a quarter of that, or what the started tasks leave.
    pub(super) fn pop_batch(&self, limit: usize, batch: &mut Vec<Runnable>) {
        let limit = self.started.pop_share(limit, self.subtasks.len().min(limit / 4), batch);
        self.subtasks.pop_newest(limit, batch);
    }

    /// For another P: moves half of the tasks of one kind to `batch`, but no more than [`BATCH_SIZE`].
    pub(crate) fn steal_batch(&self, batch: &mut Vec<Runnable>) {
        let source = if self.subtasks.is_empty() { &self.started } else { &self.subtasks };
        source.pop_batch(source.len().div_ceil(2).min(BATCH_SIZE), batch);
    }

    /// Moves up to `limit` of the oldest subtasks to the global queue.
    pub(super) fn release_subtasks(&self, limit: usize) {
        let mut batch = Vec::new();
        self.subtasks.pop_batch(limit, &mut batch);
        GLOBAL_QUEUE.unstarted.append(batch);
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&Runnable)) {
        self.started.for_each(&mut visit);
        self.subtasks.for_each(visit);
    }
}
