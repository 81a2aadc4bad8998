//! The part of maintenance that collects events, and queues them among a busy P's tasks.

use super::poller::poll_network;
use super::ready_batch::{count_ready_tasks, enqueue_ready_batch, enqueue_ready_batch_first};
use super::steal::drain_tasks;
use super::timers::expire_timers;
use crate::sched::policy::maintenance::{Workload, compute_backlog_deadline, compute_batch_limit};
use crate::sched::proc::{GLOBAL_QUEUE, LocalProc, PROCS, Request};
use crate::sched::worker::CurrentWorker;
use crate::sys::clock::Nanos;
use crate::task::Runnable;
use crate::tuning::{BATCH_SIZE, BUSY_POLL_INTERVAL, CHAIN_LENGTH_BEFORE_EVENT, RUN_NEXT_TIME_SLICE};

pub(super) fn serve_events(
    worker: CurrentWorker,
    proc: &'static LocalProc,
    workload: Workload,
    request: Option<Request>,
    now: Nanos,
) {
    let (marks, are_tasks_slow) = (&proc.marks, workload.are_tasks_slow());
    if are_tasks_slow && workload.switch_count > 0 && proc.times.priority_events_end.get() == proc.switch_count.get() {
        proc.times.backlog_until.set(compute_backlog_deadline(proc.times.priority_events_started_at.get(), now));
    }
    // Events that are polled faster than they run would only move from the kernel's fair queue to the global one.
    let last_batch = if are_tasks_slow { &marks.priority_events } else { &marks.poll };
    let may_poll = (proc.has_reached(last_batch) && now >= proc.times.backlog_until.get()) || proc.queue.is_empty();
    let timer_limit = compute_batch_limit(proc.queue.len(), !workload.has_yielded() && !are_tasks_slow);
    if may_poll || !are_tasks_slow {
        // The other half is for the events that are taken from the global queue below.
        let limit = if GLOBAL_QUEUE.events.is_empty() { timer_limit } else { timer_limit.div_ceil(2) };
        expire_timers(proc, proc, now, limit);
    }
    let (are_events_overdue, timer_count) = (request == Some(Request::ServeEvents), count_ready_tasks(proc));
    // If tasks turn slow in the middle of a batch of sockets, a new batch would go ahead of the rest: `http_p99` 4 at 1 P.
    let is_serving_sockets = proc.is_event_chain.get() && !proc.has_reached(&marks.socket_events);
    let is_poll_due = are_events_overdue || now >= proc.times.polled_at.get() + BUSY_POLL_INTERVAL;
    if may_poll && is_poll_due && !is_serving_sockets {
        poll_network(proc, now);
    }
    let has_socket_events = count_ready_tasks(proc) > timer_count;
    // New events would otherwise starve those that they have displaced. The limit keeps long tasks from delaying a few new ones.
    let displaced_limit = count_ready_tasks(proc).min(BATCH_SIZE.div_ceil(2));
    GLOBAL_QUEUE.events.pop_while(displaced_limit, Runnable::has_started, &mut proc.ready_batch.borrow_mut());
    if are_events_overdue && may_poll {
        collect_unowned_work(proc, now, timer_limit);
        // A batch of long tasks must not delay the next timers and sockets.
        let limit = if are_tasks_slow { 1 } else { BATCH_SIZE };
        GLOBAL_QUEUE.events.pop_batch(limit, &mut proc.ready_batch.borrow_mut());
    } else if are_events_overdue {
        proc.record_delayed_event(last_batch);
    }
    end_long_chain(proc, workload, now);
    let event_count = count_ready_tasks(proc);
    if event_count == 0 {
        return;
    }
    proc.demote_next();
    if are_tasks_slow {
        proc.postpone_global_queue(event_count as u64);
        proc.record_priority_events(event_count, now);
        enqueue_ready_batch_first(worker, proc);
    } else {
        enqueue_ready_batch(worker, proc);
        // Timers expire regardless, and must not postpone the next poll.
        if may_poll {
            proc.set_mark(&marks.poll, proc.queue.len());
        }
    }
    let batch_end = if are_tasks_slow { event_count } else { proc.queue.len() };
    if has_socket_events {
        proc.set_mark(&marks.socket_events, batch_end);
    }
    proc.set_mark(&marks.last_event, batch_end);
    proc.record_delayed_event(&marks.last_event);
}

/// Takes work that no worker is getting to: other Ps' due timers, and the tasks of an idle P.
fn collect_unowned_work(proc: &'static LocalProc, now: Nanos, timer_limit: usize) {
    // Each source has a limit of its own, since this P's timers and sockets may fill every batch.
    let limit = count_ready_tasks(proc) + timer_limit;
    let sources = PROCS.iter_with_timers(proc.random.below(PROCS.len()));
    for source in sources.filter(|source| source.index() != proc.index()) {
        expire_timers(proc, source, now, limit);
    }
    if let Some(source) = PROCS.iter_idle_with_tasks().next() {
        let mut batch = proc.ready_batch.borrow_mut();
        let previous_len = batch.len();
        batch.extend(drain_tasks(source).take(BATCH_SIZE));
        if batch.len() == previous_len {
            source.overflow.steal_batch(&mut batch);
        }
    }
}

/// Ends a run-next chain that has had its time slice, or that delays an event and has lasted since the last maintenance.
fn end_long_chain(proc: &LocalProc, workload: Workload, now: Nanos) {
    let (tick, started_at) = proc.times.chain_start.get();
    if tick != proc.sched_tick.get() {
        proc.times.chain_start.set((proc.sched_tick.get(), now));
        return;
    }
    let is_slice_over = now >= started_at + RUN_NEXT_TIME_SLICE;
    if is_slice_over || workload.switch_count >= CHAIN_LENGTH_BEFORE_EVENT {
        proc.is_event_chain.set(false);
    }
    // Beside slow tasks, events go ahead of the queue instead.
    let is_event_delayed = !workload.are_tasks_slow() && proc.has_delayed_event();
    if (is_slice_over || is_event_delayed) && !proc.queue.is_empty() {
        proc.demote_next();
        // The next chain starts now, and one of slow tasks would otherwise get a scan interval for free.
        proc.times.chain_start.set((tick + 1, now));
        if is_event_delayed {
            proc.schedule_maintenance_within(CHAIN_LENGTH_BEFORE_EVENT);
        }
    }
}
