//! The tasks that belong to no P, in a queue for each kind.
//!
//! So an event does not wait behind thousands of busy tasks, nor a task that has a stack behind a backlog of jobs. No kind
//! starves: each has a share of every batch of 8 or more, and of the periodic turns.

use super::shared_queue::SharedQueue;
use crate::task::Runnable;
use crate::tuning::BATCH_SIZE;
use std::cell::Cell;

pub(crate) static GLOBAL_QUEUE: GlobalQueue =
    GlobalQueue { events: SharedQueue::new(), started: SharedQueue::new(), unstarted: SharedQueue::new() };

pub(crate) struct GlobalQueue {
    /// The monitor has these served like a due timer or a ready socket.
    pub(crate) events: SharedQueue,
    started: SharedQueue,
    /// Includes the retirements of idle fibers.
    pub(crate) unstarted: SharedQueue,
}

impl GlobalQueue {
    #[inline]
    fn get_queues(&self) -> [&SharedQueue; 3] {
        [&self.events, &self.started, &self.unstarted]
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.events.len() + self.started.len() + self.unstarted.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn select_queue(&self, task: &Runnable) -> &SharedQueue {
        match (task.is_event(), task.has_started()) {
            (true, _) => &self.events,
            (false, true) => &self.started,
            (false, false) => &self.unstarted,
        }
    }

    pub(crate) fn append(&self, tasks: impl IntoIterator<Item = Runnable>) {
        let mut tasks = tasks.into_iter().peekable();
        while let Some(queue) = tasks.peek().map(|task| self.select_queue(task)) {
            queue.append(std::iter::from_fn(|| tasks.next_if(|task| std::ptr::eq(self.select_queue(task), queue))));
        }
    }

    /// Queues a task from a thread that owns no P, as an event unless it is part of a backlog of jobs. That is a series of
    /// more than [`BATCH_SIZE`] spawns by one thread, each made while the one before was still queued.
    pub(crate) fn inject(&self, task: Runnable) {
        thread_local! {
            /// The length of the series, and the position of its last task.
            static SERIES: Cell<(usize, u64)> = const { Cell::new((0, 0)) };
        }
        if task.has_started() {
            return self.append([task.mark_as_event()]);
        }
        let (length, position) = SERIES.get();
        let last_queue = if length > BATCH_SIZE { &self.unstarted } else { &self.events };
        let length = if last_queue.is_taken(position) { 1 } else { length + 1 };
        let task = if length > BATCH_SIZE { task } else { task.mark_as_event() };
        SERIES.set((length, self.select_queue(&task).append([task])));
    }

    /// Moves up to `limit` tasks to `batch`. Events get half of that, and started tasks three quarters of the rest, unless
    /// the others leave more.
    pub(super) fn pop_batch(&self, limit: usize, batch: &mut Vec<Runnable>) {
        let unstarted_count = self.unstarted.len();
        let limit = self.events.pop_share(limit, (self.started.len() + unstarted_count).min(limit / 2), batch);
        let limit = self.started.pop_share(limit, unstarted_count.min(limit / 4), batch);
        self.unstarted.pop_batch(limit, batch);
    }

    /// The queue that a P serves in its periodic turn number `turn`.
    pub(super) fn select_source(&self, turn: u64) -> &SharedQueue {
        let mut queues = self.get_queues();
        queues.rotate_left((turn % 3) as usize);
        queues.into_iter().find(|queue| !queue.is_empty()).unwrap_or(queues[0])
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Runnable)) {
        self.get_queues().into_iter().for_each(|queue| queue.for_each(&mut visit));
    }
}
