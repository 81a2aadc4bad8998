//! What a P consists of. Any thread may use a [`Proc`]. Only the P's owner may use its [`LocalProc`].

use super::idle::{IDLE, get_enabled_proc_count};
use super::marks::Marks;
use super::overflow::Overflow;
use super::run_next::RunNext;
use crate::driver::timer_heap::Timers;
use crate::sched::instrument::{DelayHistogram, Sampler};
use crate::sched::policy::backpressure::Backpressure;
use crate::sched::policy::{contention::Activity, steal_throttle::StealThrottle, turn::Turn};
use crate::sys::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Counter, Ordering::*};
use crate::sys::clock::Nanos;
use crate::task::{BlockCache, FiberCache, Runnable};
use crate::tuning::SHORT_QUEUE_LENGTH;
use crate::util::adaptive_spin::{AdaptiveSpin, YieldBudget};
use crate::util::random::Random;
use crate::util::state_check::{State, StateCheck};
use crossbeam_deque::{Stealer, Worker as Deque};
use crossbeam_utils::CachePadded;
use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range};

#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub(crate) enum ProcState {
    /// One thread has taken it from the idle set or from a worker, to pass it on.
    #[default]
    InTransit,
    Idle,
    Owned,
}

impl State for ProcState {
    fn can_become(self, next: ProcState) -> bool {
        (self == ProcState::InTransit) != (next == ProcState::InTransit)
    }
}

/// What other threads ask of a P's owner. Any request makes it run its maintenance at the next switch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    Maintenance = 1,
    /// Also serve the events of other Ps.
    ServeEvents = 2,
}

#[repr(C, align(128))]
pub(crate) struct Proc {
    pub(crate) run_next: RunNext,
    /// Counts every task run.
    pub(crate) switch_count: Counter,
    /// Counts the tasks that came from a queue, and not from the run-next slot.
    pub(crate) sched_tick: Counter,
    /// The `switch_count` at which a preempted task last resumed.
    pub(crate) last_resumption: Counter,
    /// Counts sends, receives and selects. Locks would overstate the progress of tasks that often wait.
    pub(crate) channel_operation_count: Counter,
    requests: AtomicU8,
    pub(crate) steal_throttle: CachePadded<StealThrottle>,
    pub(crate) shared: CachePadded<ReadMostly>,
    pub(crate) timers: CachePadded<Timers>,
    pub(crate) overflow: Overflow,
    pub(crate) stats: ProcStats,
    pub(crate) state: StateCheck<ProcState>,
}

pub(crate) struct ReadMostly {
    index: usize,
    pub(crate) stealer: Stealer<Runnable>,
    /// One more than the index of the worker that acquired the P last, or 0.
    pub(crate) last_owner: AtomicUsize,
    /// Set when a waiting worker gets the P, and cleared when a queued task runs, so that the two kinds alternate.
    pub(crate) run_queue_has_priority: AtomicBool,
    /// Since when preempted tasks have waited for this P, or 0.
    pub(crate) preempted_waiting_since: AtomicU64,
    /// Set by the service thread: move the cached fibers to the pool.
    pub(crate) should_flush_fibers: AtomicBool,
}

#[derive(Default)]
pub(crate) struct ProcStats {
    pub(crate) spawn_count: Counter,
    pub(crate) finish_count: Counter,
    pub(crate) steal_count: Counter,
    pub(crate) parked_call_count: Counter,
    /// These two are the totals of an [`Activity`].
    pub(crate) fine_grained_time: Counter,
    pub(crate) collision_count: Counter,
    pub(crate) delays: DelayHistogram,
}

#[repr(C)]
pub(crate) struct LocalProc {
    proc: Proc,
    pub(crate) queue: Deque<Runnable>,
    /// The `switch_count` at which maintenance is due.
    pub(crate) maintenance_due_at: Cell<u64>,
    /// The limit on the length of each queue of the overflow, which maintenance sets.
    pub(crate) overflow_capacity: Cell<usize>,
    /// The `switch_count` at which the local queue last displaced tasks.
    pub(super) displaced_at: Cell<u64>,
    /// Whether the last task that came from a queue was an event, and its run-next chain is still short.
    pub(crate) is_event_chain: Cell<bool>,
    /// The yields since the last maintenance.
    pub(crate) yield_count: Cell<u64>,
    pub(crate) sampler: Sampler,
    pub(crate) blocks: BlockCache,
    pub(crate) fibers: FiberCache,
    pub(crate) task_ids: Cell<Range<u64>>,
    pub(crate) random: Random,
    /// Tasks on their way into the queue.
    pub(crate) ready_batch: RefCell<Vec<Runnable>>,
    pub(crate) times: MaintenanceTimes,
    pub(crate) marks: Marks,
    pub(crate) backpressure: RefCell<Backpressure>,
    /// The last steal, until the P runs out of tasks and evaluates it.
    pub(crate) last_steal: Cell<Option<StealSnapshot>>,
    pub(crate) spin: AdaptiveSpin,
    pub(crate) yield_budget: YieldBudget,
}

#[derive(Default)]
pub(crate) struct MaintenanceTimes {
    /// The time, the `switch_count` and the count of operations at the last maintenance.
    pub(crate) last_run: Cell<(Nanos, u64, u64)>,
    pub(crate) polled_at: Cell<Nanos>,
    pub(crate) refilled_at: Cell<Nanos>,
    /// When subtasks were last released to the global queue, or there were none.
    pub(super) released_at: Cell<Nanos>,
    /// When the last events went ahead of the queue, the `switch_count` at which they will have run, and the time until which other
    /// tasks then go first.
    pub(crate) priority_events_started_at: Cell<Nanos>,
    pub(crate) priority_events_end: Cell<u64>,
    pub(crate) backlog_until: Cell<Nanos>,
    pub(crate) turn: Cell<Turn>,
    /// The `sched_tick` of the current run-next chain, and when it was first seen.
    pub(crate) chain_start: Cell<(u64, Nanos)>,
}

/// The counters of a victim and its thief at one moment.
#[derive(Clone, Copy)]
pub(crate) struct StealSnapshot {
    pub(crate) victim: &'static Proc,
    pub(crate) taken_at: Nanos,
    pub(crate) switch_count: u64,
    pub(crate) spawn_count: u64,
    pub(crate) steal_count: u64,
    /// The `sched_tick` by which the victim's queue of that moment will have run.
    pub(crate) drained_by: u64,
    pub(crate) thief_switch_count: u64,
}

impl Proc {
    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.shared.index
    }

    pub(crate) fn is_idle(&self) -> bool {
        IDLE.procs.contains(self.index())
    }

    /// Whether it is paused, or past the contention limit or the P count. No worker acquires it, and other Ps take its tasks and timers.
    pub(crate) fn is_disabled(&self) -> bool {
        self.index() >= get_enabled_proc_count()
    }

    /// Includes the overflow. This and the methods that use it execute a full fence.
    pub(crate) fn queue_len(&self) -> usize {
        self.shared.stealer.len() + self.overflow.len()
    }

    pub(crate) fn count_tasks(&self) -> usize {
        self.queue_len() + usize::from(!self.run_next.is_empty())
    }

    pub(crate) fn has_tasks(&self) -> bool {
        !self.run_next.is_empty() || self.queue_len() > 0
    }

    /// Whether it has a task that justifies waking a worker.
    pub(crate) fn has_stealable_tasks(&self) -> bool {
        if self.steal_throttle.has_notify_budget() || self.is_idle() {
            return self.has_tasks();
        }
        self.steal_throttle.is_enabled() && self.queue_len() > SHORT_QUEUE_LENGTH
    }

    pub(crate) fn count_operations(&self) -> u64 {
        self.switch_count.get() + self.stats.spawn_count.get() + self.channel_operation_count.get()
    }

    /// The totals since the P was created.
    pub(crate) fn read_activity(&self) -> Activity {
        Activity {
            operation_count: self.count_operations(),
            fine_grained_time: self.stats.fine_grained_time.get(),
            collision_count: self.stats.collision_count.get(),
        }
    }

    pub(crate) fn send_request(&self, request: Request) {
        self.requests.fetch_or(request as u8, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn has_request(&self) -> bool {
        self.requests.load(Relaxed) != 0
    }

    /// Clears the requests, and returns the one that includes the others.
    pub(crate) fn take_request(&self) -> Option<Request> {
        if !self.has_request() {
            return None;
        }
        let has_events = self.requests.swap(0, Relaxed) & Request::ServeEvents as u8 != 0;
        Some(if has_events { Request::ServeEvents } else { Request::Maintenance })
    }

    /// Makes queued tasks go before any worker that waits for a P.
    pub(crate) fn prioritize_run_queue(&self) {
        self.shared.run_queue_has_priority.store(true, Relaxed);
    }
}

impl Deref for LocalProc {
    type Target = Proc;

    #[inline(always)]
    fn deref(&self) -> &Proc {
        &self.proc
    }
}

impl LocalProc {
    pub(super) fn new(index: usize) -> LocalProc {
        let queue = Deque::new_fifo();
        let shared = ReadMostly {
            index,
            stealer: queue.stealer(),
            last_owner: AtomicUsize::new(0),
            run_queue_has_priority: AtomicBool::new(false),
            preempted_waiting_since: AtomicU64::new(0),
            should_flush_fibers: AtomicBool::new(false),
        };
        LocalProc {
            proc: Proc {
                run_next: RunNext::default(),
                switch_count: Counter::default(),
                sched_tick: Counter::default(),
                last_resumption: Counter::default(),
                channel_operation_count: Counter::default(),
                requests: AtomicU8::new(0),
                steal_throttle: CachePadded::default(),
                shared: CachePadded::new(shared),
                timers: CachePadded::new(Timers::new()),
                overflow: Overflow::new(),
                stats: ProcStats::default(),
                state: StateCheck::default(),
            },
            queue,
            maintenance_due_at: Cell::new(0),
            overflow_capacity: Cell::new(0),
            displaced_at: Cell::new(0),
            is_event_chain: Cell::new(false),
            yield_count: Cell::new(0),
            sampler: Sampler::new(),
            blocks: BlockCache::new(),
            fibers: FiberCache::new(),
            task_ids: Cell::new(0..0),
            random: Random::new(),
            ready_batch: RefCell::default(),
            times: MaintenanceTimes::default(),
            marks: Marks::default(),
            backpressure: RefCell::default(),
            last_steal: Cell::new(None),
            spin: AdaptiveSpin::new(),
            yield_budget: YieldBudget::new(),
        }
    }
}
