//! The number of workers and its cap, and the parkers of the spawner and the service thread.

use crate::sched::proc::{IDLE, MAX_WORKERS, WorkerSet};
use crate::sys::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use crate::util::parker::Parker;
use std::sync::atomic::AtomicI32;

pub(crate) static THREADS: Threads = Threads {
    worker_count: AtomicUsize::new(0),
    max_workers: AtomicUsize::new(10_000),
    starting_count: AtomicUsize::new(0),
    started_count: AtomicU64::new(0),
    spawn_errno: AtomicI32::new(0),
    is_spawner_delivering: AtomicBool::new(false),
    spawner: Parker::new(),
    service: Parker::new(),
    free_slots: WorkerSet::new(),
};

pub(crate) struct Threads {
    pub(crate) worker_count: AtomicUsize,
    max_workers: AtomicUsize,
    /// The workers that have been created and have not yet parked.
    pub(crate) starting_count: AtomicUsize,
    pub(crate) started_count: AtomicU64,
    /// The error with which the OS refused the last thread, or 0.
    pub(crate) spawn_errno: AtomicI32,
    /// The spawner may hold a wakeup that it has taken from a timer heap.
    pub(crate) is_spawner_delivering: AtomicBool,
    pub(crate) spawner: Parker,
    pub(crate) service: Parker,
    /// The entries of the worker table that have no thread.
    pub(crate) free_slots: WorkerSet,
}

impl Threads {
    pub(crate) fn is_below_cap(&self) -> bool {
        get_worker_count() < self.max_workers.load(Relaxed)
    }

    /// Whether another worker is starting or can be started.
    pub(crate) fn can_grow(&self) -> bool {
        self.spawn_errno.load(Relaxed) == 0 && (self.is_below_cap() || self.starting_count.load(Relaxed) > 0)
    }

    /// Ends the start of a worker: `errno` is 0 if it has parked.
    pub(crate) fn finish_start(&self, errno: i32) {
        self.started_count.fetch_add(u64::from(errno == 0), Relaxed);
        self.spawn_errno.store(errno, Relaxed);
        self.starting_count.fetch_sub(1, Release);
        self.spawner.unpark();
    }

    /// For a worker whose thread exits or could not be started.
    pub(crate) fn free_slot(&self, worker: usize) {
        self.free_slots.insert(worker);
        self.worker_count.fetch_sub(1, Relaxed);
        self.spawner.unpark();
    }
}

pub(crate) fn get_worker_count() -> usize {
    THREADS.worker_count.load(Relaxed)
}

/// Whether a worker without a task exists or can be started.
pub(crate) fn can_get_worker() -> bool {
    IDLE.has_parked_worker() || IDLE.count_searching_workers() > 0 || THREADS.can_grow()
}

/// Returns the previous cap. A `max` of 0 changes nothing.
pub(crate) fn set_max_threads(max: usize) -> usize {
    if max == 0 {
        return THREADS.max_workers.load(Relaxed);
    }
    let previous = THREADS.max_workers.swap(max.min(MAX_WORKERS), Relaxed);
    THREADS.spawner.unpark();
    previous
}
