//! The scheduler's counters, summed over the Ps. Each is read at its own moment.

use crate::sched::dispatch::{HANDOFF_COUNT, PREEMPTION_COUNT, THREADS, WAITING, get_worker_count};
use crate::sched::execute::REMOTE_SPAWN_COUNT;
use crate::sched::instrument::DELAY_BUCKETS;
use crate::sched::proc::{GLOBAL_QUEUE, IDLE, PROCS, Proc, ProcStats, get_enabled_proc_count, get_proc_count};
use crate::sched::worker::{WORKERS, get_owner};
use crate::sys::atomic::{Counter, Ordering::*, fence};
use crate::sys::clock::{NEVER, Nanos};
use crate::task::PREEMPTED;

pub(crate) struct SchedulerStats {
    pub(crate) spawned: u64,
    pub(crate) tasks: usize,
    /// These three add up to at most `tasks`.
    pub(crate) running: usize,
    pub(crate) blocked: usize,
    pub(crate) runnable: usize,
    pub(crate) threads: usize,
    pub(crate) searching_threads: usize,
    pub(crate) idle_threads: usize,
    pub(crate) needs_thread: bool,
    pub(crate) idle_procs: usize,
    pub(crate) enabled_procs: usize,
    /// One length for each P up to the P count.
    pub(crate) local_queues: Vec<usize>,
    pub(crate) global_queue: usize,
    pub(crate) steals: u64,
    pub(crate) handoffs: u64,
    pub(crate) preemptions: u64,
    pub(crate) parked_calls: u64,
    pub(crate) delays: [u64; DELAY_BUCKETS],
    pub(crate) total_delay: Nanos,
}

fn sum_counter(select: impl Fn(&ProcStats) -> &Counter) -> u64 {
    PROCS.iter().map(|proc| select(&proc.stats).get()).sum()
}

pub(crate) fn collect_stats() -> SchedulerStats {
    // In this order, no task is counted as finished that is not counted as spawned.
    let finished = sum_counter(|stats| &stats.finish_count);
    fence(Acquire);
    let spawned = sum_counter(|stats| &stats.spawn_count) + REMOTE_SPAWN_COUNT.load(Relaxed);
    let tasks = spawned.saturating_sub(finished) as usize;

    let (global_queue, searching_threads) = (GLOBAL_QUEUE.len(), IDLE.count_searching_workers());
    let preempted = &WAITING.preempted.workers;
    let iterate_owners = || PROCS.iter_busy(0).filter_map(get_owner);
    let blocked = WORKERS.iter().filter(|worker| worker.is_blocked_without_proc() && !preempted.contains(worker.index));
    let in_user_code = iterate_owners().filter(|worker| !worker.ownership.load_section().is_inside()).count();
    let running = iterate_owners().count().saturating_sub(searching_threads).max(in_user_code);
    let queued = PROCS.iter().map(Proc::count_tasks).sum::<usize>() + global_queue + PREEMPTED.count_runnable();
    let blocked = (blocked.count() + PREEMPTED.count_blocked()).min(tasks);
    let running = running.min(tasks - blocked);
    SchedulerStats {
        spawned,
        tasks,
        running,
        blocked,
        runnable: (queued + preempted.len() + WAITING.pinned.workers.len()).min(tasks - blocked - running),
        threads: get_worker_count(),
        searching_threads,
        idle_threads: IDLE.count_parked_workers(),
        needs_thread: IDLE.needs_thread(),
        idle_procs: IDLE.count_idle_procs(),
        enabled_procs: get_enabled_proc_count(),
        local_queues: PROCS.iter().take(get_proc_count()).map(Proc::count_tasks).collect(),
        global_queue,
        steals: sum_counter(|stats| &stats.steal_count),
        handoffs: HANDOFF_COUNT.load(Relaxed),
        preemptions: PREEMPTION_COUNT.load(Relaxed),
        parked_calls: sum_counter(|stats| &stats.parked_call_count),
        delays: std::array::from_fn(|bucket| sum_counter(|stats| &stats.delays.buckets[bucket])),
        total_delay: sum_counter(|stats| &stats.delays.total),
    }
}

/// Whether no task runs, is queued or has a timer. Only a `TaskWalk` keeps that from changing.
pub(crate) fn is_quiescent() -> bool {
    // In this order, a timer that the spawner is delivering is seen in its heap, in transit, or as a woken task.
    let has_timers = PROCS.find_earliest_timer() != NEVER;
    fence(SeqCst);
    !has_timers
        && !THREADS.is_spawner_delivering.load(Acquire)
        && PROCS.are_all_idle()
        && GLOBAL_QUEUE.is_empty()
        && !PROCS.iter().any(Proc::has_tasks)
        && WAITING.is_empty()
        && PREEMPTED.count_runnable() + PREEMPTED.count_blocked() == 0
}

/// Whether `predicate` holds for the test, if any, that armed some timer.
pub(crate) fn has_timer(predicate: impl Fn(Option<&'static crate::task::TestContext>) -> bool) -> bool {
    let _section = crate::sched::CriticalSection::enter();
    PROCS.iter().any(|proc| proc.timers.has_timer(&predicate))
}
