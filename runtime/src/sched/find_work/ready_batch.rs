//! Collecting the tasks that events have woken, and moving them to the local queue together.

use crate::sched::dispatch::{notify_if_stealable, wake_pinned};
use crate::sched::proc::{GLOBAL_QUEUE, LocalProc};
use crate::sched::worker::CurrentWorker;
use crate::sys::clock::Nanos;
use crate::task::{Runnable, Wakeup};
use crate::tuning::QUEUE_CAPACITY;
use crate::util::parker::Parker;

/// Wakes a waiter that has a thread of its own, or returns the task to queue.
#[inline(always)]
pub(crate) fn deliver_wakeup(wakeup: Wakeup) -> Option<Runnable> {
    match wakeup {
        Wakeup::Task(task) => return Some(task),
        Wakeup::Pinned(worker) => wake_pinned(worker),
        // SAFETY: the thread keeps its waiter, and so its parker, until it is unparked.
        Wakeup::Thread(parker) => unsafe { Parker::unpark_raw(parker.as_ptr()) },
    }
    None
}

pub(super) fn add_to_ready_batch(proc: &LocalProc, wakeup: Wakeup) {
    if let Some(task) = deliver_wakeup(wakeup) {
        proc.sampler.sample_enqueue(&task);
        proc.ready_batch.borrow_mut().push(task.mark_as_event());
    }
}

pub(super) fn count_ready_tasks(proc: &LocalProc) -> usize {
    proc.ready_batch.borrow().len()
}

pub(super) fn refill_from_global_queue(proc: &LocalProc, limit: usize, now: Nanos) {
    proc.times.refilled_at.set(now);
    let (has_events, previous_count) = (!GLOBAL_QUEUE.events.is_empty(), count_ready_tasks(proc));
    proc.take_from_global_queue(limit);
    if count_ready_tasks(proc) > previous_count {
        proc.set_mark(&proc.marks.refill, (proc.queue.len() + count_ready_tasks(proc)).min(QUEUE_CAPACITY));
        if has_events {
            proc.record_delayed_event(&proc.marks.refill);
        }
    }
}

pub(super) fn enqueue_ready_batch(worker: CurrentWorker, proc: &LocalProc) {
    if count_ready_tasks(proc) == 0 {
        return;
    }
    proc.push_ready_batch();
    if proc.queue.len() > 1 {
        proc.steal_throttle.refill_notify_budget();
        // A searcher notifies another when it ends its search.
        if !worker.local().is_searching.get() {
            notify_if_stealable(proc);
        }
    }
}

/// As [`enqueue_ready_batch`], but ahead of the queued tasks.
pub(super) fn enqueue_ready_batch_first(worker: CurrentWorker, proc: &LocalProc) {
    let mut batch = proc.ready_batch.borrow_mut();
    batch.extend(std::iter::from_fn(|| proc.queue.pop()));
    if batch.len() > QUEUE_CAPACITY {
        GLOBAL_QUEUE.append(batch.drain(QUEUE_CAPACITY..));
    }
    drop(batch);
    enqueue_ready_batch(worker, proc);
}
