//! The order in which a P's owner serves its queues: the run-next slot, the local queue, and periodically the global queue.

use super::global_queue::GLOBAL_QUEUE;
use super::idle::get_enabled_proc_count;
use super::marks::Mark;
use super::shared_queue::SharedQueue;
use super::state::LocalProc;
use crate::sys::clock::Nanos;
use crate::task::{Runnable, Work};
use crate::tuning::{GLOBAL_QUEUE_INTERVAL, QUEUE_CAPACITY};
use std::hint::cold_path;

impl LocalProc {
    /// As [`Proc::count_tasks`](super::Proc::count_tasks), without the fence, which the owner does not need.
    #[inline(always)]
    pub(crate) fn count_own_tasks(&self) -> usize {
        usize::from(!self.run_next.is_empty()) + self.queue.len() + self.overflow.len()
    }

    /// Adds up to `limit` tasks of the overflow to the ready batch.
    pub(crate) fn take_from_overflow(&self, limit: usize) {
        let mut batch = self.ready_batch.borrow_mut();
        self.overflow.pop_batch(limit, &mut batch);
        self.set_mark(&self.marks.overflow, self.queue.len() + batch.len());
    }

    /// Adds this P's share of the global queue to the ready batch, up to `limit` tasks.
    pub(crate) fn take_from_global_queue(&self, limit: usize) {
        let mut batch = self.ready_batch.borrow_mut();
        let capacity = QUEUE_CAPACITY.saturating_sub(batch.len()).min(limit);
        GLOBAL_QUEUE.pop_batch(capacity.min(GLOBAL_QUEUE.len() / get_enabled_proc_count().max(1) + 1), &mut batch);
    }

    #[inline(never)]
    pub(crate) fn push_ready_batch(&self) {
        let mut batch = self.ready_batch.borrow_mut();
        batch.iter().for_each(Runnable::prefetch);
        batch.drain(..).for_each(|task| self.push(task));
    }

    #[inline(always)]
    pub(crate) fn is_maintenance_due(&self) -> bool {
        self.switch_count.get() >= self.maintenance_due_at.get() || self.has_request()
    }

    #[inline]
    pub(crate) fn schedule_maintenance_within(&self, switch_count: u64) {
        self.maintenance_due_at.update(|due_at| due_at.min(self.switch_count.get() + switch_count));
    }

    #[inline(always)]
    pub(crate) fn is_global_queue_due(&self) -> bool {
        (self.sched_tick.get() + 1).is_multiple_of(GLOBAL_QUEUE_INTERVAL) && !GLOBAL_QUEUE.is_empty()
    }

    /// The part of the global queue that is due now.
    pub(crate) fn select_global_source(&self) -> &'static SharedQueue {
        GLOBAL_QUEUE.select_source((self.sched_tick.get() + 1) / GLOBAL_QUEUE_INTERVAL)
    }

    /// If the global queue would be due within `tick_count` ticks, adds its task to the end of the ready batch instead.
    pub(crate) fn postpone_global_queue(&self, tick_count: u64) {
        let remaining_ticks = GLOBAL_QUEUE_INTERVAL - self.sched_tick.get() % GLOBAL_QUEUE_INTERVAL;
        if remaining_ticks <= tick_count {
            self.sched_tick.add(remaining_ticks);
            self.select_global_source().pop_batch(1, &mut self.ready_batch.borrow_mut());
        }
    }

    /// The next `event_count` tasks were woken by events. They and one other task run before later events.
    pub(crate) fn record_priority_events(&self, event_count: usize, now: Nanos) {
        self.times.priority_events_started_at.set(now);
        self.set_mark(&self.marks.priority_events, event_count + 1);
        self.times.priority_events_end.set(self.switch_count.get() + event_count as u64);
    }

    /// Sets `mark` behind the next `task_count` tasks.
    pub(crate) fn set_mark(&self, mark: &Mark, task_count: usize) {
        mark.0.set(self.sched_tick.get() + task_count as u64);
    }

    pub(crate) fn has_reached(&self, mark: &Mark) -> bool {
        self.sched_tick.get() >= mark.0.get()
    }

    /// An event waits until the P has reached `mark`.
    pub(crate) fn record_delayed_event(&self, mark: &Mark) {
        self.marks.delayed_event.0.update(|tick| tick.max(mark.0.get()));
    }

    pub(crate) fn has_delayed_event(&self) -> bool {
        !self.has_reached(&self.marks.delayed_event)
    }

    /// The successor of the running task: `first`, if any. `None` sends the worker to its scheduler stack.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn select_successor(&self, first: Option<Runnable>) -> Option<Work> {
        if self.is_maintenance_due() {
            cold_path();
            if let Some(task) = first {
                self.push_next(task);
            }
            return None;
        }
        self.next_task(first)
    }

    /// Never waits, since another P may be waiting for the calling task to leave its stack.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn next_task(&self, first: Option<Runnable>) -> Option<Work> {
        if let Some(work) = first.or_else(|| self.run_next.take()).and_then(|task| task.claim(&self.blocks)) {
            self.switch_count.add(1);
            return Some(work);
        }
        while !self.is_global_queue_due() {
            if let Some(work) = self.start_tick(self.queue.pop()?) {
                return Some(work);
            }
            cold_path();
        }
        self.try_global_queue()
    }

    #[cold]
    #[inline(never)]
    fn try_global_queue(&self) -> Option<Work> {
        self.start_tick(self.select_global_source().try_pop()?)
    }

    /// Claims a task that came from a queue.
    #[inline(always)]
    fn start_tick(&self, task: Runnable) -> Option<Work> {
        self.is_event_chain.set(task.is_event());
        let work = task.claim(&self.blocks)?;
        self.switch_count.add(1);
        self.sched_tick.add(1);
        Some(work)
    }

    /// Calls `visit` with each task in order.
    ///
    /// # Safety
    /// No other thread pushes or takes a task during the call.
    pub(crate) unsafe fn for_each_task(&self, mut visit: impl FnMut(&Runnable)) {
        // SAFETY: no thread takes the task, and the copy is only visited.
        unsafe { self.run_next.peek() }.iter().for_each(&mut visit);
        for task in (0..self.queue.len()).filter_map(|_| self.queue.pop()) {
            visit(&task);
            self.queue.push(task);
        }
        self.overflow.for_each(visit);
    }
}
