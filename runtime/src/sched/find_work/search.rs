//! Finding the next task for a worker that is on its scheduler stack.

use super::maintenance::run_maintenance;
use super::poller::poll_network;
use super::ready_batch::{count_ready_tasks, enqueue_ready_batch, refill_from_global_queue};
use super::steal::Thief;
use super::timers::expire_timers;
use crate::sched::dispatch::{RunQueues, WAITING, try_hand_off_own_proc};
use crate::sched::policy::maintenance::{compute_batch_limit, is_refill_deferred};
use crate::sched::policy::turn::Turn;
use crate::sched::proc::{GLOBAL_QUEUE, IDLE, LocalProc, PROCS, Request};
use crate::sched::worker::CurrentWorker;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::{self, Nanos};
use crate::task::{PREEMPTED, Work};
use crate::tuning::*;

/// `None` if there is no task, or if the P has gone to a waiting worker.
pub(crate) fn find_work(worker: CurrentWorker, proc: &'static LocalProc) -> Option<Work> {
    if proc.is_disabled() {
        // Events go first when it runs again.
        proc.times.priority_events_end.set(0);
        return None;
    }
    let now = clock::now();
    if WAITING.are_events_overdue.load(Relaxed) && WAITING.are_events_overdue.swap(false, Relaxed) {
        proc.send_request(Request::ServeEvents);
    }
    if proc.is_maintenance_due() {
        run_maintenance(worker, proc, proc.take_request(), now);
        if try_hand_off_own_proc(worker, proc, RunQueues::HaveWork) {
            return None;
        }
    }
    let mut turn = if PREEMPTED.has_runnable() { proc.times.turn.get() } else { Turn::Uncontended };
    let has_queued_events = !proc.has_reached(&proc.marks.last_event) || !proc.run_next.is_empty();
    let is_preempted_task_due = PREEMPTED.has_runnable() && turn.advance(now, has_queued_events);
    proc.times.turn.set(turn);
    if is_preempted_task_due && let Some(work) = take_preempted_task(proc, now) {
        return Some(work);
    }
    take_queued_task(proc).or_else(|| search_for_work(worker, proc, now))
}

fn take_preempted_task(proc: &LocalProc, now: Nanos) -> Option<Work> {
    let fiber = PREEMPTED.pop(now)?;
    proc.switch_count.add(1);
    proc.last_resumption.set(proc.switch_count.get());
    // It counts as the task that runs between two batches of events.
    proc.set_mark(&proc.marks.priority_events, 0);
    Some(Work::Resume(fiber))
}

/// Unlike a task, the scheduler stack can wait for the global queue's lock.
fn take_queued_task(proc: &LocalProc) -> Option<Work> {
    loop {
        if let Some(work) = proc.next_task(None) {
            return Some(work);
        }
        if !proc.is_global_queue_due() && proc.queue.is_empty() {
            return None;
        }
        proc.select_global_source().wait_until_unlocked();
    }
}

/// Checks every source, and then repeats that for a moment, since parking and waking a thread cost more.
fn search_for_work(worker: CurrentWorker, proc: &'static LocalProc, start: Nanos) -> Option<Work> {
    let mut thief = Thief::new(proc);
    if let Some(work) = run_search_round(worker, proc, &mut thief, start, usize::MAX) {
        return Some(work);
    }
    let may_spin = worker.local().is_searching.get() && IDLE.count_searching_workers() <= MAX_SPINNING_WORKERS;
    let is_spinning = may_spin && proc.spin.should_spin();
    // A sleep would also end for this timer, and would serve several at once, so reaching it is no success.
    let next_timer = if is_spinning { PROCS.find_earliest_timer() } else { 0 };
    let mut now = start;
    let work = loop {
        if try_hand_off_own_proc(worker, proc, RunQueues::Empty) {
            return None;
        }
        let candidate_wait = if thief.has_candidate() { STEAL_DELAY + STEAL_DELAY / 2 } else { 0 };
        if now >= start + if is_spinning { SPIN_DURATION } else { candidate_wait } {
            break None;
        }
        let next_round = now + SEARCH_ROUND_INTERVAL;
        now = proc.yield_budget.yield_cpu();
        while now < next_round {
            std::hint::spin_loop();
            now = clock::now();
        }
        if let Some(work) = run_search_round(worker, proc, &mut thief, now, VICTIMS_PER_ROUND) {
            break Some(work);
        }
    };
    if work.is_some() && now < next_timer {
        proc.spin.record_success();
    } else if is_spinning {
        proc.spin.record_failure();
    }
    work
}

fn run_search_round(
    worker: CurrentWorker,
    proc: &'static LocalProc,
    thief: &mut Thief,
    now: Nanos,
    victim_limit: usize,
) -> Option<Work> {
    expire_timers(proc, proc, now, BATCH_SIZE);
    let has_other_work = count_ready_tasks(proc) > 0 || !proc.overflow.is_empty() || !GLOBAL_QUEUE.is_empty();
    if !has_other_work || now >= proc.times.polled_at.get() + BUSY_POLL_INTERVAL {
        poll_network(proc, now);
    }
    if count_ready_tasks(proc) > 1 {
        proc.record_priority_events(count_ready_tasks(proc), now);
    }
    // A P that is behind with its timers leaves the global queue to its periodic tick and its maintenance.
    let is_serving_timers = proc.timers.earliest() <= now && count_ready_tasks(proc) > 0;
    let do_tasks_wait = !proc.overflow.is_empty() || IDLE.is_oversubscribed();
    let time_since_refill = now.saturating_sub(proc.times.refilled_at.get());
    let is_global_queue_next = !is_serving_timers && !is_refill_deferred(do_tasks_wait, time_since_refill);
    proc.take_from_overflow(compute_batch_limit(count_ready_tasks(proc), true));
    if is_global_queue_next {
        refill_from_global_queue(proc, BATCH_SIZE, now);
    }
    if count_ready_tasks(proc) == 0 {
        thief.evaluate_last_steal(now);
        let is_searching = &worker.local().is_searching;
        if !is_searching.get() {
            is_searching.set(IDLE.try_transition_to_searching());
        }
        if is_searching.get() && !thief.steal(now, victim_limit) {
            for source in PROCS.iter_with_timers(proc.random.below(PROCS.len())).take(victim_limit) {
                expire_timers(proc, source, now, BATCH_SIZE);
            }
        }
    }
    if !is_global_queue_next && count_ready_tasks(proc) == 0 && proc.queue.is_empty() {
        refill_from_global_queue(proc, BATCH_SIZE, now);
    }
    enqueue_ready_batch(worker, proc);
    proc.set_mark(&proc.marks.poll, proc.queue.len());
    take_queued_task(proc).or_else(|| {
        proc.times.turn.set(Turn::Uncontended);
        take_preempted_task(proc, now)
    })
}
