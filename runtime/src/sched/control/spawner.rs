//! The thread that creates workers. It does no slow work, which would delay a request.
//!
//! Workers do not create each other: a task may have changed its thread's state, and the monitor may not allocate.

use super::thread_registry::run_and_outlive_child_processes;
use crate::driver::netpoll;
use crate::fallback;
use crate::fiber::ThreadSetup;
use crate::sched::dispatch::{THREADS, dispatch_idle_procs, inject_task};
use crate::sched::execute::run_worker;
use crate::sched::find_work::{deliver_wakeup, iterate_shards};
use crate::sched::proc::{GLOBAL_QUEUE, IDLE, MAX_WORKERS, PROCS, Proc};
use crate::sched::worker::{WORKERS, Worker};
use crate::sys::atomic::{Ordering::*, fence};
use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos};
use crate::sys::thread;
use crate::task::Wakeup;
use crate::tuning::{BATCH_SIZE, SCAN_INTERVAL};
use nix::sys::signal::SigSet;
use std::io;

/// The time between two attempts while the OS refuses threads.
const RETRY_INTERVAL: Nanos = 10 * MILLISECOND;

/// Workers get `signal_mask`.
pub(super) fn run_spawner(signal_mask: SigSet) {
    let is_refused = || THREADS.spawn_errno.load(Relaxed) != 0;
    let mut retry_at = 0;
    loop {
        let now = clock::now();
        if !is_refused() || now >= retry_at {
            retry_at = now + RETRY_INTERVAL;
            if !IDLE.needs_thread() {
                THREADS.spawn_errno.store(0, Relaxed);
            }
            // Each starts without waiting for the one before.
            for _ in 0..count_missing_workers() {
                if !THREADS.is_below_cap() || !spawn_worker(signal_mask) {
                    break;
                }
            }
        }
        let mut deadline = if is_refused() { retry_at } else { NEVER };
        if IDLE.needs_thread() && !THREADS.can_grow() {
            // No worker is coming, so idle Ps go to tasks that have a thread.
            deliver_events(now);
            dispatch_idle_procs(None);
            deadline = now + SCAN_INTERVAL;
        }
        THREADS.spawner.park_until(deadline);
    }
}

/// Replaces the poller while there is no worker for that role: every worker may be waiting with a pinned task.
fn deliver_events(now: Nanos) {
    let wake = |wakeup: Wakeup| deliver_wakeup(wakeup).into_iter().for_each(inject_task);
    THREADS.is_spawner_delivering.store(true, Relaxed);
    fence(SeqCst);
    for proc in PROCS.iter_with_timers(0) {
        proc.timers.expire(now, BATCH_SIZE, wake);
    }
    iterate_shards(netpoll::get_active_shard_mask(), 0).for_each(|shard| _ = netpoll::poll(shard, wake));
    THREADS.is_spawner_delivering.store(false, Release);
}

/// One worker for each idle P that has a task to run, and at least the requested one, less those that are starting.
fn count_missing_workers() -> usize {
    // A worker stops counting as starting only after it has served a pending request.
    let starting_count = THREADS.starting_count.load(Acquire);
    if !IDLE.needs_thread() {
        return 0;
    }
    let task_count = GLOBAL_QUEUE.len() + PROCS.iter_victims(0).map(Proc::count_tasks).sum::<usize>();
    task_count.min(IDLE.count_idle_enabled_procs()).max(1).saturating_sub(starting_count)
}

/// Returns false if the OS refuses.
fn spawn_worker(signal_mask: SigSet) -> bool {
    let free_slot = THREADS.free_slots.take(0, MAX_WORKERS);
    let worker = free_slot.map_or_else(|| WORKERS.push(Worker::new), |index| WORKERS.get(index));
    THREADS.starting_count.fetch_add(1, Relaxed);
    THREADS.worker_count.fetch_add(1, Relaxed);
    let abandon = move |error: io::Error| {
        THREADS.finish_start(error.raw_os_error().unwrap_or(libc::ENOMEM));
        THREADS.free_slot(worker.index);
    };
    let result = thread::spawn(c"runtime-worker", move || {
        _ = signal_mask.thread_set_mask();
        run_and_outlive_child_processes(|| match ThreadSetup::new() {
            // SAFETY: the entry is new, or its last thread has put it in `free_slots`.
            Ok(setup) => unsafe { run_worker(worker, setup, fallback::print_new_warnings) },
            Err(error) => abandon(error),
        });
    });
    result.map_err(abandon).is_ok()
}
