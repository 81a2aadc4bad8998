//! The thread for slow periodic work: following the CPU limit, retiring idle fibers, and the diagnostic hooks.

use super::hooks::HOOKS;
use super::resize::{refresh_proc_count, register_reference_thread};
use crate::cpu_limit::MAX_PROCS;
use crate::fallback;
use crate::sched::dispatch::{THREADS, can_get_worker, get_worker_count, notify_idle_worker, wake_workers_and_poller};
use crate::sched::proc::{GLOBAL_QUEUE, PROCS, Proc};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::sys::process;
use crate::task::{FiberCache, POOL, PREEMPTED};
use crate::tuning::{FIBER_IDLE_TIMEOUT, RETIREMENT_BATCH_SIZE};
use std::io;

const SERVICE_INTERVAL: Nanos = SECOND;
const RETIREMENT_INTERVAL: Nanos = MILLISECOND / 2;
/// How long tasks wait for a thread before that is reported: 10 s, to the nearest interval.
const THREAD_STARVATION_TIMEOUT: Nanos = 10 * SECOND - SERVICE_INTERVAL / 2;

pub(super) fn run_service_thread() {
    register_reference_thread();
    let (mut starvation, mut finish_counts) = (StarvationCheck::default(), vec![0; MAX_PROCS]);
    let mut next_run = clock::now() + SERVICE_INTERVAL;
    loop {
        let now = clock::now();
        (HOOKS.on_service_wakeup)();
        if now >= next_run {
            next_run = now + SERVICE_INTERVAL;
            (HOOKS.on_service_interval)();
            refresh_proc_count();
            starvation.update(now);
            fallback::print_new_warnings();
            flush_fiber_caches(&mut finish_counts);
            crate::fiber::maintain_stacks();
        }
        let is_retiring = retire_fibers(now);
        THREADS.service.park_until(if is_retiring { next_run.min(now + RETIREMENT_INTERVAL) } else { next_run });
    }
}

#[derive(Default)]
struct StarvationCheck {
    /// Since when no thread has been available, and the total `switch_count` at that time.
    starved_since: Option<(Nanos, u64)>,
    is_reported: bool,
}

impl StarvationCheck {
    fn update(&mut self, now: Nanos) {
        let has_work = || {
            !GLOBAL_QUEUE.is_empty()
                || PREEMPTED.has_runnable()
                || PROCS.find_earliest_timer() <= now
                || PROCS.iter_victims(0).any(Proc::has_tasks)
        };
        if can_get_worker() || !has_work() {
            self.starved_since = None;
            return;
        }
        let switch_count = PROCS.iter().map(|proc| proc.switch_count.get()).sum();
        self.starved_since.take_if(|(_, count)| *count != switch_count);
        let (since, _) = *self.starved_since.get_or_insert((now, switch_count));
        if !self.is_reported && now >= since + THREAD_STARVATION_TIMEOUT {
            self.is_reported = true;
            let cause = match THREADS.spawn_errno.load(Relaxed) {
                0 => "that is the cap; raise it with runtime::set_max_threads".into(),
                errno => format!("the system refuses another: {}", io::Error::from_raw_os_error(errno)),
            };
            let count = get_worker_count();
            process::warn(format_args!(
                "tasks have waited 10 s for a thread: all {count} workers are taken, and {cause}"
            ));
        }
    }
}

/// Has each P that has finished tasks move its cached fibers to the pool. `finish_counts` is from the last call.
fn flush_fiber_caches(finish_counts: &mut [u64]) {
    for (proc, last_count) in PROCS.iter().zip(finish_counts) {
        let (should_flush, finish_count) = (&proc.shared.should_flush_fibers, proc.stats.finish_count.get());
        if std::mem::replace(last_count, finish_count) != finish_count {
            should_flush.store(true, Relaxed);
        }
        if !should_flush.load(Relaxed) {
            continue;
        }
        // Holding the P across an allocation could keep it from a preempted task that holds the allocator's lock.
        let fibers = FiberCache::new();
        if let Some(idle) = PROCS.take_if_idle(proc) {
            should_flush.store(false, Relaxed);
            idle.fibers.swap(&fibers);
            PROCS.put_idle(idle);
            wake_workers_and_poller();
            fibers.flush();
        }
    }
}

/// Returns whether there may be more to retire.
fn retire_fibers(now: Nanos) -> bool {
    let cutoff = now.saturating_sub(FIBER_IDLE_TIMEOUT);
    if !POOL.has_expired(cutoff) {
        POOL.trim_after_burst();
        return false;
    }
    if GLOBAL_QUEUE.len() < RETIREMENT_BATCH_SIZE {
        GLOBAL_QUEUE.append(POOL.expire(cutoff, RETIREMENT_BATCH_SIZE));
        notify_idle_worker();
    }
    true
}
