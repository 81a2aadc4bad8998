//! What a worker consists of. Any thread may use a [`Worker`]. Only its own has a [`CurrentWorker`].

use super::ownership::{Acknowledgement, ProcOwnership};
use crate::fiber::{self, SwitchContext};
use crate::sched::policy::worker_status::WorkerStatus;
use crate::sched::proc::{LocalProc, MAX_WORKERS, PROCS, Proc, ProcState};
use crate::sys::atomic::{AtomicU64, AtomicUsize, Counter, Ordering::*};
use crate::sys::clock::MICROSECOND;
use crate::sys::signal::cpu_timer::CpuTimer;
use crate::sys::thread::{ThreadUsage, Tid};
use crate::task::{FiberRef, Work};
use crate::util::append_only_table::AppendOnlyTable;
use crate::util::parker::Parker;
use crate::util::state_check::{State, StateCheck};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicI32};

/// Entries outlive their threads, and are reused.
pub(crate) static WORKERS: AppendOnlyTable<Worker, MAX_WORKERS> = AppendOnlyTable::new();

const NO_TIMER: i32 = -1;

#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub(crate) enum WorkerState {
    #[default]
    NoThread,
    Parked,
    /// On its scheduler stack.
    Scheduling,
    /// On a fiber, with or without a P.
    Running,
    /// Asleep on the fiber of a pinned or preempted task.
    WaitingForProc,
}

impl State for WorkerState {
    fn can_become(self, next: WorkerState) -> bool {
        use WorkerState::*;
        match self {
            NoThread => next == Parked,
            Parked => matches!(next, Scheduling | NoThread),
            Scheduling => matches!(next, Running | Parked | NoThread),
            Running => matches!(next, Scheduling | WaitingForProc),
            WaitingForProc => next == Running,
        }
    }
}

#[repr(C, align(128))]
pub(crate) struct Worker {
    pub(crate) ownership: ProcOwnership,
    local: WorkerLocal,
    pub(crate) index: usize,
    pub(crate) scheduler_context: SwitchContext,
    pub(crate) parker: Parker,
    /// Counts the time slices that begin with acquiring a P, and so without a task switch.
    pub(crate) resume_count: Counter,
    /// The `switch_count` of its P for which the last yield was requested.
    yield_requested_at: AtomicU64,
    pub(crate) proc_lost_at: AtomicU64,
    /// The last `resume_count` that the monitor saw, and its conclusions. No other thread uses them.
    pub(crate) status: Cell<(u64, WorkerStatus)>,
    /// See `stop_the_world`.
    pub(super) safepoint_state: AtomicUsize,
    /// See `no_preempt`.
    pub(super) preempt_count: Counter,
    /// Real-time signals queue up while they are blocked, so the monitor has at most one of each kind outstanding.
    pub(crate) is_perf_timer_armed: AtomicBool,
    pub(crate) is_eviction_pending: AtomicBool,
    /// Only [`Worker::ensure_cpu_timer_armed`] sets it.
    is_cpu_timer_armed: AtomicBool,
    /// 0 without a thread.
    tid: AtomicI32,
    cpu_timer: AtomicI32,
    pub(crate) state: StateCheck<WorkerState>,
}

// SAFETY: `local` is reached only through the one thread's `CurrentWorker`, and `status` only by the monitor.
unsafe impl Sync for Worker {}

#[derive(Default)]
pub(crate) struct WorkerLocal {
    /// The P that `ownership` held when the worker last checked. It is valid only inside a section.
    proc: Cell<Option<&'static LocalProc>>,
    /// The running task's thread locks, plus one if fibers have no thread-locals of their own.
    pub(crate) pin_count: Cell<usize>,
    /// What the stack that is switched to does first, and the idle fiber that is being started.
    pub(crate) next_work: Cell<Option<Work>>,
    pub(crate) starting_fiber: Cell<Option<FiberRef>>,
    pub(crate) finished_fiber: Cell<Option<FinishedFiber>>,
    /// The running fiber, while it uses the thread's own thread-locals.
    pub(super) tls_borrower: Cell<Option<FiberRef>>,
    /// The signal has interrupted that fiber, and is repeated when it returns to its own thread-locals.
    pub(super) is_signal_deferred: AtomicBool,
    /// The consecutive ticks that have found the running task outside a safe point.
    pub(crate) missed_ticks: Cell<u32>,
    pub(crate) is_searching: Cell<bool>,
    /// A task has ended with this thread locked.
    pub(crate) must_exit: Cell<bool>,
    /// The thread's usage at an earlier maintenance since it acquired its P.
    pub(crate) usage: Cell<Option<ThreadUsage>>,
}

/// A fiber that has returned to the scheduler stack, which disposes of it.
pub(crate) enum FinishedFiber {
    Idle(FiberRef),
    Retired(FiberRef),
}

pub(crate) fn get_owner(proc: &Proc) -> Option<&'static Worker> {
    let worker = WORKERS.get(proc.shared.last_owner.load(Acquire).checked_sub(1)?);
    (worker.ownership.proc_index() == Some(proc.index())).then_some(worker)
}

/// The worker of the reserve thread, once that has started.
pub(crate) fn get_reserve() -> Option<&'static Worker> {
    WORKERS.iter().next().filter(|worker| worker.is_reserve() && worker.tid().0 != 0)
}

impl Worker {
    pub(crate) fn new(index: usize) -> Worker {
        Worker {
            ownership: ProcOwnership::new(),
            local: WorkerLocal::default(),
            index,
            scheduler_context: SwitchContext::new(),
            parker: Parker::new(),
            resume_count: Counter::default(),
            yield_requested_at: AtomicU64::new(0),
            proc_lost_at: AtomicU64::new(0),
            status: Cell::default(),
            safepoint_state: AtomicUsize::new(0),
            preempt_count: Counter::default(),
            is_perf_timer_armed: AtomicBool::new(false),
            is_eviction_pending: AtomicBool::new(false),
            is_cpu_timer_armed: AtomicBool::new(false),
            tid: AtomicI32::new(0),
            cpu_timer: AtomicI32::new(NO_TIMER),
            state: StateCheck::default(),
        }
    }

    pub(crate) fn tid(&self) -> Tid {
        Tid(self.tid.load(Relaxed))
    }

    pub(crate) fn clear_outstanding_signals(&self) {
        self.is_perf_timer_armed.store(false, Relaxed);
        self.is_eviction_pending.store(false, Relaxed);
        self.is_cpu_timer_armed.store(false, Relaxed);
    }

    pub(crate) fn is_reserve(&self) -> bool {
        self.index == 0 && fiber::can_switch_in_handler()
    }

    /// Whether it is in a task's own code without a P, which usually means that the task has blocked.
    pub(crate) fn is_blocked_without_proc(&self) -> bool {
        !self.ownership.load_section().is_inside() && self.ownership.proc_index().is_none()
    }

    pub(crate) fn cpu_timer(&self) -> Option<CpuTimer> {
        Some(CpuTimer(self.cpu_timer.load(Relaxed))).filter(|timer| timer.0 != NO_TIMER)
    }

    /// Has the thread signalled at the next kernel tick during which it computes.
    pub(crate) fn arm_cpu_timer(&self) {
        if let Some(timer) = self.cpu_timer() {
            timer.arm(20 * MICROSECOND);
        }
    }

    /// As [`Worker::arm_cpu_timer`], with no system call if the signal for the last call has yet to be handled. Call
    /// it on the worker's own thread.
    pub(crate) fn ensure_cpu_timer_armed(&self) {
        if !self.is_cpu_timer_armed.swap(true, Relaxed) {
            self.arm_cpu_timer();
        }
    }

    /// Asks the task that `proc` ran at `switch_count` to yield.
    pub(crate) fn request_yield(&self, switch_count: u64) {
        self.yield_requested_at.store(switch_count, Relaxed);
        self.ownership.request_yield();
    }

    /// Whether the last yield request was meant for the task that is running on `proc`, and not for an earlier one.
    pub(crate) fn is_yield_request_current(&self, proc: &Proc) -> bool {
        self.yield_requested_at.load(Relaxed) == proc.switch_count.get()
    }

    /// As [`Worker::is_yield_request_current`], before the request is acknowledged.
    pub(crate) fn must_yield(&self, proc: &Proc) -> bool {
        self.ownership.is_yield_requested() && self.is_yield_request_current(proc)
    }
}

/// The worker whose thread the holder is running on. A task gets a new one from each switch, and outside a section it
/// can be switched at any instruction: see [`with_stable_worker`](super::with_stable_worker).
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct CurrentWorker(&'static Worker, PhantomData<*const ()>);

impl Deref for CurrentWorker {
    type Target = Worker;

    #[inline(always)]
    fn deref(&self) -> &Worker {
        self.0
    }
}

impl CurrentWorker {
    /// # Safety
    /// The caller runs on the thread of `worker`, and no other thread does so until that one has detached.
    #[inline(always)]
    pub(crate) unsafe fn new(worker: &'static Worker) -> CurrentWorker {
        CurrentWorker(worker, PhantomData)
    }

    pub(super) fn init_thread(self) {
        self.scheduler_context.adopt_thread();
        self.local().pin_count.set(usize::from(!fiber::owns_tls()));
        self.tid.store(Tid::current().0, Relaxed);
        self.cpu_timer.store(CpuTimer::create().map_or(NO_TIMER, |timer| timer.0), Relaxed);
    }

    pub(super) fn release_thread(self) {
        self.tid.store(0, Relaxed);
        self.clear_outstanding_signals();
        if let Some(timer) = self.cpu_timer() {
            self.cpu_timer.store(NO_TIMER, Relaxed);
            timer.delete();
        }
    }

    #[inline(always)]
    pub(crate) fn as_shared(self) -> &'static Worker {
        self.0
    }

    #[inline(always)]
    pub(crate) fn local(self) -> &'static WorkerLocal {
        &self.0.local
    }

    /// The owned P. Use it only until the worker leaves its section, switches tasks or releases the P.
    #[inline(always)]
    pub(crate) fn proc(self) -> Option<&'static LocalProc> {
        debug_assert!(self.ownership.is_in_own_section());
        self.local().proc.get()
    }

    #[inline(always)]
    pub(crate) fn is_pinned(self) -> bool {
        self.local().pin_count.get() != 0
    }

    pub(crate) fn is_thread_locked(self) -> bool {
        self.local().pin_count.get() > usize::from(!fiber::owns_tls())
    }

    /// Finds out what other threads have done to the ownership. Returns whether the monitor asked the task to yield.
    pub(crate) fn acknowledge_requests(self) -> bool {
        let Acknowledgement { proc, is_yield_requested } = self.ownership.acknowledge_requests();
        self.local().missed_ticks.set(0);
        // SAFETY: the worker is inside a section, and has just cleared any request to retake this P.
        self.local().proc.set(proc.map(|index| unsafe { PROCS.get_local(index) }));
        is_yield_requested
    }

    /// Becomes the owner of a P that is in transit.
    pub(crate) fn acquire_proc(self, proc: &'static LocalProc) {
        proc.state.set(ProcState::Owned);
        self.resume_count.add(1);
        self.ownership.acquire_proc(proc.index());
        self.local().proc.set(Some(proc));
        self.local().usage.set(None);
        proc.shared.last_owner.store(self.index + 1, Release);
    }

    /// Ends the ownership, which leaves the P to the caller. Returns false if the pinned task has been woken already.
    pub(crate) fn try_release_proc(self) -> bool {
        let is_released = self.ownership.try_release_proc();
        if is_released {
            self.local().proc.set(None);
            self.local().usage.set(None);
        }
        is_released
    }
}
