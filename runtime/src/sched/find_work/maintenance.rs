//! The periodic work of a busy P, which keeps timers, sockets and the global queue from starving.

use super::events::serve_events;
use super::ready_batch::{enqueue_ready_batch, refill_from_global_queue};
use super::steal::Thief;
use crate::sched::dispatch::{SYSMON, dispatch_idle_procs, notify_if_stealable};
use crate::sched::policy::maintenance::*;
use crate::sched::proc::{IDLE, LocalProc, PROCS, Request};
use crate::sched::worker::CurrentWorker;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::Nanos;
use crate::sys::thread::ThreadUsage;
use crate::tuning::FINE_GRAINED_OPERATION_TIME;

pub(super) fn run_maintenance(worker: CurrentWorker, proc: &'static LocalProc, request: Option<Request>, now: Nanos) {
    let workload = measure_workload(proc, now);
    proc.maintenance_due_at.set(proc.switch_count.get() + workload.interval);
    proc.overflow_capacity.set(compute_overflow_capacity(workload.interval));
    let has_released_subtasks = proc.release_overdue_subtasks(now);
    proc.steal_throttle.expire_backoff(now);
    if proc.shared.should_flush_fibers.load(Relaxed) {
        proc.shared.should_flush_fibers.store(false, Relaxed);
        proc.fibers.flush();
    }
    if request.is_some() {
        report_brief_blocking(worker);
    }
    if !workload.are_tasks_slow() {
        adopt_disabled_proc(proc);
    }
    refill_queue(worker, proc, workload, now);
    if workload.has_yielded() {
        unblock_yielding_tasks(proc, workload);
    }
    serve_events(worker, proc, workload, request, now);
    // Tasks have moved between the queues, and a searcher may have missed one in transit.
    let has_spare_tasks = has_released_subtasks || proc.count_own_tasks() > 1;
    if has_spare_tasks && !worker.local().is_searching.get() {
        notify_if_stealable(proc);
    }
}

fn measure_workload(proc: &LocalProc, now: Nanos) -> Workload {
    let operation_count = proc.count_operations();
    let (last_time, last_switch_count, last_operation_count) =
        proc.times.last_run.replace((now, proc.switch_count.get(), operation_count));
    let (elapsed, switch_count) = (now.saturating_sub(last_time), proc.switch_count.get() - last_switch_count);
    if elapsed <= (operation_count - last_operation_count) * FINE_GRAINED_OPERATION_TIME {
        proc.stats.fine_grained_time.add(elapsed);
    }
    let interval = compute_interval(switch_count, elapsed);
    Workload { switch_count, yield_count: proc.yield_count.take(), interval }
}

/// Tasks that block for less than a scan interval look like progress to the monitor, so their worker reports them.
fn report_brief_blocking(worker: CurrentWorker) {
    let usage = ThreadUsage::read();
    if worker.local().usage.replace(Some(usage)).is_some_and(|earlier| usage.has_mostly_slept_since(earlier)) {
        SYSMON.is_fast_scan_requested.store(true, Relaxed);
    }
}

/// Takes all tasks of one disabled P. As events, a batch at each scan, a full overflow of short tasks would take 30 ms to move.
fn adopt_disabled_proc(proc: &LocalProc) {
    let source = PROCS.iter_idle_with_tasks().find(|source| source.is_disabled());
    let Some(source) = source.and_then(|source| PROCS.take_if_idle(source)) else { return };
    proc.adopt_tasks(source);
    PROCS.put_idle(source);
    // If it was enabled meanwhile, other threads may have found no idle P.
    dispatch_idle_procs(None);
}

/// Takes the batches that are due from the global queue and from the overflow.
fn refill_queue(worker: CurrentWorker, proc: &LocalProc, workload: Workload, now: Nanos) {
    let queue = QueueState {
        length: proc.queue.len(),
        has_overflow: !proc.overflow.is_empty(),
        has_due_timers: proc.timers.earliest() <= now,
        has_last_refill_run: proc.has_reached(&proc.marks.refill),
        time_since_refill: now.saturating_sub(proc.times.refilled_at.get()),
        is_oversubscribed: IDLE.is_oversubscribed(),
    };
    if let Some(limit) = queue.select_refill_limit(workload) {
        refill_from_global_queue(proc, limit, now);
        enqueue_ready_batch(worker, proc);
    }
    // Thieves may empty the local queue during a run-next chain, which counts no ticks.
    let is_overflow_due = proc.has_reached(&proc.marks.overflow) || proc.queue.is_empty();
    if is_overflow_due && !proc.overflow.is_empty() {
        proc.take_from_overflow(compute_batch_limit(proc.queue.len(), !workload.has_yielded()));
        enqueue_ready_batch(worker, proc);
    }
}

/// Tasks that yield may be waiting for one on another P: behind a long task, or on a thread that needs this CPU.
fn unblock_yielding_tasks(proc: &'static LocalProc, workload: Workload) {
    if proc.queue.len() <= 1 && proc.run_next.is_empty() {
        Thief::new(proc).steal_marked_tasks();
    }
    let has_only_yielded = workload.yield_count >= workload.switch_count;
    if has_only_yielded && !workload.are_tasks_slow() && IDLE.is_oversubscribed() {
        proc.yield_budget.yield_cpu();
    }
}
