//! Idle Ps, parked workers, and the protocol by which new work finds both.
//!
//! **Invariant:** while a P is idle and a task is stealable, some worker is searching or has been notified to search.
//! Tasks on a busy P whose steal throttle withholds them are not stealable, however many they are: that P runs them, or
//! the monitor lifts the throttle.
//!
//! Waking a thread for every task would be slow, so a producer notifies a worker only if none is searching. A searcher
//! may have passed that queue already, so each side ends by reading what the other writes:
//!
//! | Queueing a task | Releasing a P, or ending a search |
//! |---|---|
//! | push | mark the P idle, decrement `searching_count` |
//! | full fence | full fence |
//! | notify a worker, if a P is idle and none is searching | check the queues, and notify likewise if one has work |
//!
//! A searcher that finds work ends its search in the same way, so workers wake one another while work remains. A worker
//! registers as parked *before* its last check, and may thus notify itself.
//!
//! If no worker is parked, the notification stays counted as a searcher and `needs_thread` is set, until the next worker
//! parks, new or not. Setting that flag and parking follow the same pattern: write, fence, read the other.
//!
//! One parked worker, the *poller*, also waits for descriptors and timers. It is notified last.

use crate::cpu_limit::MAX_PROCS;
use crate::sys::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::*, fence};
use crate::util::bit_set::BitSet;
use crossbeam_utils::CachePadded;
use std::ops::Range;

pub(crate) const MAX_WORKERS: usize = 1 << 16;
pub(crate) type WorkerSet = BitSet<{ MAX_WORKERS / 64 }>;
pub(super) type ProcSet = BitSet<{ MAX_PROCS / 64 }>;

const COUNT_BITS: u32 = u16::BITS;

const NO_POLLER: u8 = 0;
const POLLING: u8 = 1;
/// The poller keeps its role until it is awake, so that no other worker consumes its interrupt.
const POLLER_NOTIFIED: u8 = 2;

pub(crate) static IDLE: Idle = Idle {
    proc_counts: CachePadded::new(AtomicUsize::new(0)),
    parallelism: CachePadded::new(AtomicUsize::new(1)),
    cpu_count: AtomicUsize::new(usize::MAX),
    searching_count: AtomicUsize::new(0),
    needs_thread: AtomicBool::new(false),
    poller: AtomicU8::new(NO_POLLER),
    procs: BitSet::new(),
    workers: BitSet::new(),
};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum ParkedOn {
    /// The parker of the worker with this index.
    Futex(usize),
    Poller,
}

/// The thread that the caller must wake. It is counted as searching already.
#[must_use]
pub(crate) enum WakeTarget {
    None,
    Worker(ParkedOn),
    NewThread,
}

#[repr(C)]
pub(crate) struct Idle {
    /// The P count above [`COUNT_BITS`], and below them the number of enabled Ps.
    proc_counts: CachePadded<AtomicUsize>,
    parallelism: CachePadded<AtomicUsize>,
    cpu_count: AtomicUsize,
    searching_count: AtomicUsize,
    needs_thread: AtomicBool,
    poller: AtomicU8,
    /// The idle Ps, disabled ones included.
    pub(super) procs: ProcSet,
    workers: WorkerSet,
}

#[inline]
pub(crate) fn get_proc_count() -> usize {
    IDLE.proc_counts.load(Acquire) >> COUNT_BITS
}

/// The number of Ps that workers may acquire. It is 0 while the only P is paused.
#[inline]
pub(crate) fn get_enabled_proc_count() -> usize {
    usize::from(IDLE.proc_counts.load(Acquire) as u16)
}

fn pack_counts(proc_count: usize, enabled_count: usize) -> usize {
    proc_count << COUNT_BITS | enabled_count
}

/// The number of tasks that can run at one instant, or 1 if Ps share CPUs. At 1, spinning for another task is useless.
#[inline]
pub(crate) fn get_effective_parallelism() -> usize {
    IDLE.parallelism.load(Relaxed)
}

impl Idle {
    /// Raising the count releases Ps: fence and check the queues afterwards.
    pub(crate) fn set_proc_count(&self, proc_count: usize, cpu_count: usize) {
        self.parallelism.store(if proc_count <= cpu_count { proc_count } else { 1 }, Relaxed);
        self.cpu_count.store(cpu_count, Relaxed);
        if proc_count != get_proc_count() {
            self.proc_counts.store(pack_counts(proc_count, proc_count), Release);
        }
    }

    /// The lesser of the P count and the CPU count.
    pub(crate) fn get_max_parallelism(&self) -> usize {
        get_proc_count().min(self.cpu_count.load(Relaxed))
    }

    /// Enables all Ps but the last `paused_count` and those past `limit`, until the next call or until the count changes. Returns
    /// the indices that this has disabled. Fence and check the queues afterwards.
    pub(crate) fn set_enabled_procs(&self, paused_count: usize, limit: Option<usize>) -> Range<usize> {
        let count_enabled = |counts: usize| ((counts >> COUNT_BITS) - paused_count).min(limit.unwrap_or(MAX_PROCS));
        // Every spawn reads the counts, so they are written only if they change.
        let change =
            |counts| Some(pack_counts(counts >> COUNT_BITS, count_enabled(counts))).filter(|&new| new != counts);
        let previous = self.proc_counts.try_update(AcqRel, Acquire, change);
        previous.map_or(0..0, |counts| count_enabled(counts)..usize::from(counts as u16))
    }

    /// Disabled Ps do not count. In [`Idle::count_idle_procs`], those below the P count do.
    #[inline]
    pub(crate) fn has_idle_proc(&self) -> bool {
        self.procs.first_from(0).is_some_and(|proc| proc < get_enabled_proc_count())
    }

    pub(crate) fn count_idle_procs(&self) -> usize {
        self.procs.count_below(get_proc_count())
    }

    pub(crate) fn count_idle_enabled_procs(&self) -> usize {
        self.procs.count_below(get_enabled_proc_count())
    }

    pub(crate) fn count_busy_procs(&self) -> usize {
        let proc_count = get_proc_count();
        proc_count - self.procs.count_below(proc_count)
    }

    /// Whether more Ps are busy than there are CPUs.
    pub(crate) fn is_oversubscribed(&self) -> bool {
        // The first check reads no cache line that changes often.
        get_effective_parallelism() < get_proc_count() && self.count_busy_procs() > self.cpu_count.load(Relaxed)
    }

    /// Call after a full fence. `own` is where the caller is registered, if it is about to park.
    #[inline]
    pub(crate) fn select_worker_to_notify(&self, own: Option<ParkedOn>) -> WakeTarget {
        if self.searching_count.load(Relaxed) != 0 || !self.has_idle_proc() {
            return WakeTarget::None;
        }
        self.start_first_searcher(own)
    }

    #[cold]
    fn start_first_searcher(&self, own: Option<ParkedOn>) -> WakeTarget {
        if self.searching_count.compare_exchange(0, 1, AcqRel, Relaxed).is_err() {
            return WakeTarget::None;
        }
        self.notify_or_request_thread(own).unwrap_or_else(|| self.serve_thread_request(own))
    }

    /// Passes a pending request for a thread to a parked worker, if there are both. Call after a full fence.
    pub(crate) fn serve_thread_request(&self, own: Option<ParkedOn>) -> WakeTarget {
        while self.needs_thread() && self.has_parked_worker() && self.needs_thread.swap(false, AcqRel) {
            if let Some(target) = self.notify_or_request_thread(own) {
                return target;
            }
        }
        if self.needs_thread() { WakeTarget::NewThread } else { WakeTarget::None }
    }

    fn notify_or_request_thread(&self, own: Option<ParkedOn>) -> Option<WakeTarget> {
        let take_poller = || self.poller.compare_exchange(POLLING, POLLER_NOTIFIED, AcqRel, Relaxed).is_ok();
        let take_any = || self.workers.take(0, MAX_WORKERS).map(ParkedOn::Futex);
        let worker = match own {
            Some(ParkedOn::Futex(worker)) if self.workers.remove(worker) => own,
            Some(ParkedOn::Poller) if take_poller() => own,
            _ => take_any().or_else(|| take_poller().then_some(ParkedOn::Poller)),
        };
        if worker.is_none() {
            self.needs_thread.store(true, Release);
            fence(SeqCst);
        }
        worker.map(WakeTarget::Worker)
    }

    /// For a worker that has run out of tasks. Refused while half of the busy Ps are searching, as in Go.
    pub(crate) fn try_transition_to_searching(&self) -> bool {
        let is_allowed = 2 * self.searching_count.load(Relaxed) < self.count_busy_procs().max(1);
        if is_allowed {
            self.searching_count.fetch_add(1, AcqRel);
        }
        is_allowed
    }

    /// Fence and check the queues afterwards.
    pub(crate) fn transition_from_searching(&self) {
        let previous_count = self.searching_count.fetch_sub(1, AcqRel);
        debug_assert!(previous_count > 0, "searching_count underflowed");
    }

    /// Registers the caller as the poller, unless there is one or it would have no P to run what it finds.
    pub(crate) fn try_transition_to_polling(&self) -> bool {
        self.has_idle_proc() && self.poller.compare_exchange(NO_POLLER, POLLING, AcqRel, Relaxed).is_ok()
    }

    /// The poller becomes a searcher, whether it was notified or not.
    pub(crate) fn transition_from_polling(&self) {
        let previous = self.poller.swap(NO_POLLER, AcqRel);
        debug_assert_ne!(previous, NO_POLLER);
        if previous == POLLING {
            self.searching_count.fetch_add(1, AcqRel);
        }
    }

    /// After this or becoming the poller, fence and call [`Idle::serve_thread_request`].
    pub(crate) fn transition_to_parked(&self, worker: usize) {
        self.workers.insert(worker);
    }

    /// For a parked worker that is about to exit. Returns false if it has been notified.
    pub(crate) fn remove_parked_worker(&self, worker: usize) -> bool {
        self.workers.remove(worker)
    }

    pub(crate) fn is_notified(&self, parked_on: ParkedOn) -> bool {
        match parked_on {
            ParkedOn::Futex(worker) => !self.workers.contains(worker),
            ParkedOn::Poller => self.poller.load(Acquire) == POLLER_NOTIFIED,
        }
    }

    #[inline]
    pub(crate) fn has_poller(&self) -> bool {
        self.poller.load(Relaxed) == POLLING
    }

    pub(crate) fn has_parked_worker(&self) -> bool {
        self.has_poller() || !self.workers.is_empty()
    }

    pub(crate) fn count_parked_workers(&self) -> usize {
        self.workers.len() + usize::from(self.has_poller())
    }

    pub(crate) fn count_searching_workers(&self) -> usize {
        self.searching_count.load(Relaxed).saturating_sub(usize::from(self.needs_thread()))
    }

    pub(crate) fn needs_thread(&self) -> bool {
        self.needs_thread.load(Acquire)
    }
}
