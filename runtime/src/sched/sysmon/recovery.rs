//! Progress when the holder of a lock has no thread.
//!
//! - If the runtime itself waits, as for an allocator's lock, preempted tasks run without a P.
//! - If the lock's waiters take all threads, or many while tasks are preempted, they are switched out of their futex waits.

use crate::fiber;
use crate::sched::dispatch::{PREEMPTION_COUNT, THREADS, WAITING, get_worker_count};
use crate::sched::proc::{IDLE, PROCS, get_proc_count};
use crate::sched::worker::{WORKERS, WORLD, Worker, get_reserve};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::{Nanos, SECOND};
use crate::sys::process;
use crate::sys::signal::futex_wait::FutexInterrupter;
use crate::task::PREEMPTED;
use crate::tuning::*;

const RESERVE_BLOCKED_TIMEOUT: Nanos = 10 * SECOND;
const RESERVE_BLOCKED_WARNING: &str = "runtime: preempted tasks have waited 10 s for the runtime-reserve thread, whose task \
    is blocked; if the global allocator has a lock, wrap it in runtime::compat::OsThreadAlloc\n";

#[derive(Default)]
pub(super) struct Recovery {
    /// The number of threads started when the pending request for one was first seen, and when that was.
    thread_request: Option<(u64, Nanos)>,
    reserve_needed_at: Nanos,
    /// The number of suspects taken when the pending request for the reserve was first seen, and when that was.
    reserve_request: Option<(usize, Nanos)>,
    is_reserve_reported: bool,
    preemption_count: u64,
    /// The time of the last preemption, until its window has ended and no preempted task is runnable.
    preempted_at: Option<Nanos>,
    next_worker: usize,
    evicted_at: Nanos,
    next_eviction_at: Nanos,
}

impl Recovery {
    pub(super) fn run(&mut self, now: Nanos, is_section_stalled: bool) {
        let is_stalled = self.is_thread_request_stalled(now) || is_section_stalled;
        let is_starved = IDLE.needs_thread() && !THREADS.can_grow();
        let preempted = &WAITING.preempted.workers;
        if !preempted.is_empty() && WORLD.is_initiator_stalled(now.saturating_sub(STALL_TIMEOUT)).unwrap_or(is_stalled)
        {
            preempted.iter().for_each(|worker| WORKERS.get(worker).ownership.resume_without_proc());
        }
        let needs_reserve = is_stalled || WORLD.is_stopped() || (is_starved && PROCS.are_all_idle());
        if let Some(reserve) = get_reserve().filter(|_| needs_reserve && PREEMPTED.has_runnable()) {
            self.reserve_needed_at = now;
            reserve.parker.unpark();
            self.evict_waiters([reserve].into_iter());
            self.report_blocked_reserve(now);
        } else if now >= self.reserve_needed_at + STALL_TIMEOUT / 2 && !needs_reserve {
            PREEMPTED.reset_suspects();
            self.reserve_request = None;
        }
        let preemption_count = PREEMPTION_COUNT.load(Relaxed);
        if preemption_count != self.preemption_count {
            (self.preemption_count, self.preempted_at) = (preemption_count, Some(now));
        }
        // A preempted task may hold the lock for longer than the window, if the machine is overloaded.
        if !PREEMPTED.has_runnable() {
            self.preempted_at.take_if(|at| now >= *at + CONTENTION_WINDOW);
        }
        if PREEMPTED.take_eviction_flag() {
            (self.evicted_at, self.next_eviction_at) = (now, now);
        }
        let would_grow = get_worker_count() >= get_proc_count() + MAX_EXTRA_WORKERS
            && IDLE.count_parked_workers() <= get_proc_count() + 1
            && self.preempted_at.is_some();
        if (is_starved || would_grow) && now >= self.next_eviction_at {
            let start = self.next_worker % WORKERS.len().max(1);
            let attempt_count = self.evict_waiters(WORKERS.iter().skip(start).chain(WORKERS.iter().take(start)));
            // The first waiter that is switched out ends this delay.
            self.next_eviction_at = now + attempt_count.max(1) * EVICTION_RETRY_DELAY;
        }
        if PREEMPTED.count_blocked() != 0 {
            let has_spare_threads = now >= self.evicted_at + EVICTION_TIMEOUT && THREADS.can_grow();
            if has_spare_threads { PREEMPTED.release_blocked() } else { PREEMPTED.poll_blocked() }
        }
    }

    /// Warns once if the reserve is needed and takes no further task. The service thread cannot report this: it allocates,
    /// so it may be waiting for the same lock.
    fn report_blocked_reserve(&mut self, now: Nanos) {
        let suspect_count = PREEMPTED.count_suspects();
        self.reserve_request.take_if(|(count, _)| *count != suspect_count);
        let (_, since) = *self.reserve_request.get_or_insert((suspect_count, now));
        if !self.is_reserve_reported && now >= since + RESERVE_BLOCKED_TIMEOUT {
            self.is_reserve_reported = true;
            process::write_stderr(RESERVE_BLOCKED_WARNING);
        }
    }

    /// Signals those of the first few `workers` without a P that sleep in a futex wait. Returns how many it examined.
    fn evict_waiters(&mut self, workers: impl Iterator<Item = &'static Worker>) -> u64 {
        let (interrupter, mut attempt_count) = (FutexInterrupter::default(), 0);
        let is_candidate = |worker: &&Worker| worker.is_blocked_without_proc() && fiber::can_switch_in_handler();
        for worker in workers.filter(is_candidate).take(EVICTION_BATCH_SIZE) {
            self.next_worker = worker.index + 1;
            if WAITING.preempted.workers.contains(worker.index) || worker.is_eviction_pending.swap(true, Relaxed) {
                continue;
            }
            attempt_count += 1;
            if !interrupter.try_interrupt(worker.tid()) {
                worker.is_eviction_pending.store(false, Relaxed);
            }
        }
        attempt_count
    }

    fn is_thread_request_stalled(&mut self, now: Nanos) -> bool {
        let started_count = THREADS.started_count.load(Relaxed);
        let request = self.thread_request.filter(|&(count, _)| count == started_count).unwrap_or((started_count, now));
        self.thread_request = (IDLE.needs_thread() && THREADS.can_grow()).then_some(request);
        self.thread_request.is_some_and(|(_, since)| now >= since + STALL_TIMEOUT)
    }
}
