//! Moving a P between the idle set, a searching worker, and a worker that waits with a task on its thread.
//!
//! Waiting workers follow the protocol of `proc/idle`, with their sets as the queues.

use super::sysmon_parker::SYSMON;
use crate::sched::instrument::publish_time;
use crate::sched::instrument::trace_buffer::{self, Event};
use crate::sched::proc::{LocalProc, MAX_WORKERS, PROCS, Proc, ProcState, Request, WorkerSet};
use crate::sched::worker::{CurrentWorker, WORKERS};
use crate::sys::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use crate::sys::clock;
use crate::tuning::PREEMPTED_MAX_WAIT;

pub(crate) static WAITING: WaitingWorkers = WaitingWorkers {
    are_events_overdue: AtomicBool::new(false),
    pinned: WorkerQueue::new(),
    preempted: WorkerQueue::new(),
};

/// The Ps taken from blocked tasks, and from tasks that computed.
pub(crate) static HANDOFF_COUNT: AtomicU64 = AtomicU64::new(0);
pub(crate) static PREEMPTION_COUNT: AtomicU64 = AtomicU64::new(0);

pub(crate) struct WaitingWorkers {
    /// A P was released so that events get served. The next worker to acquire one does that first.
    pub(crate) are_events_overdue: AtomicBool,
    /// Workers whose pinned task is runnable.
    pub(crate) pinned: WorkerQueue,
    /// Workers that sleep in the preemption handler.
    pub(crate) preempted: WorkerQueue,
}

impl WaitingWorkers {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.pinned.workers.is_empty() && self.preempted.workers.is_empty()
    }
}

/// Workers that want a P, served round-robin. Membership is a hint: `ProcOwnership` decides whether a grant succeeds.
pub(crate) struct WorkerQueue {
    cursor: AtomicUsize,
    pub(crate) workers: WorkerSet,
}

impl WorkerQueue {
    const fn new() -> WorkerQueue {
        WorkerQueue { cursor: AtomicUsize::new(0), workers: WorkerSet::new() }
    }

    fn try_grant(&self, proc: &Proc) -> bool {
        while let Some(worker) = self.workers.take(self.cursor.load(Relaxed), MAX_WORKERS) {
            self.cursor.store(worker + 1, Relaxed);
            // Before the grant, since the P may have changed owners again by the time that it returns.
            let previous_owner = proc.shared.last_owner.swap(worker + 1, Release);
            let time = trace_buffer::read_time_if_enabled();
            proc.state.set(ProcState::Owned);
            if WORKERS.get(worker).ownership.grant_proc(proc.index()) {
                trace_buffer::record_at(proc.index(), time, Event::ProcAcquire { worker });
                return true;
            }
            proc.state.set(ProcState::InTransit);
            proc.shared.last_owner.store(previous_owner, Release);
        }
        false
    }
}

/// Whether queued tasks, too, are waiting for the P that is being offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunQueues {
    Empty,
    HaveWork,
}

/// Grants `proc`, which is in transit, to a waiting worker that is due.
pub(super) fn try_hand_off_proc(proc: &Proc, queues: RunQueues) -> bool {
    let waiting_since = &proc.shared.preempted_waiting_since;
    if !WAITING.preempted.workers.is_empty() && waiting_since.load(Relaxed) == 0 {
        waiting_since.store(clock::now(), Relaxed);
    }
    if WAITING.is_empty() || (queues == RunQueues::HaveWork && proc.shared.run_queue_has_priority.load(Relaxed)) {
        return false;
    }
    let grant_to_preempted = || {
        waiting_since.store(0, Relaxed);
        WAITING.preempted.try_grant(proc)
    };
    proc.prioritize_run_queue();
    let since = waiting_since.load(Relaxed);
    if since != 0 && clock::now() >= since + PREEMPTED_MAX_WAIT && grant_to_preempted() {
        return true;
    }
    WAITING.pinned.try_grant(proc) || (queues == RunQueues::Empty && grant_to_preempted())
}

/// As [`try_hand_off_proc`], for the P of a worker that has no task.
pub(crate) fn try_hand_off_own_proc(worker: CurrentWorker, proc: &Proc, queues: RunQueues) -> bool {
    if WAITING.is_empty() {
        return false;
    }
    proc.state.set(ProcState::InTransit);
    let is_handed_off = try_hand_off_proc(proc, queues);
    if is_handed_off {
        worker.try_release_proc();
    } else {
        proc.state.set(ProcState::Owned);
    }
    is_handed_off
}

/// For a P that starts a queued task: waiting workers go next.
pub(crate) fn record_queued_task_run(proc: &Proc) {
    if proc.shared.preempted_waiting_since.load(Relaxed) != 0 && WAITING.preempted.workers.is_empty() {
        proc.shared.preempted_waiting_since.store(0, Relaxed);
    }
    if proc.shared.run_queue_has_priority.load(Relaxed) {
        proc.shared.run_queue_has_priority.store(false, Relaxed);
    }
}

pub(super) fn take_idle_proc(preferred: usize) -> Option<&'static LocalProc> {
    let proc = PROCS.take_idle(preferred)?;
    SYSMON.record_activity();
    publish_time(clock::now());
    Some(proc)
}

pub(crate) fn try_acquire_idle_proc(worker: CurrentWorker, preferred: usize) -> bool {
    let Some(proc) = take_idle_proc(preferred) else { return false };
    trace_buffer::record(proc.index(), Event::ProcAcquire { worker: worker.index });
    worker.acquire_proc(proc);
    true
}

/// Makes the P of `worker` idle, unless its pinned task has been woken already. Dispatch the idle Ps afterwards.
pub(crate) fn try_release_proc(worker: CurrentWorker, proc: &LocalProc) -> bool {
    let is_released = worker.try_release_proc();
    if is_released {
        put_idle_proc(proc);
    }
    is_released
}

/// Makes a P idle that the caller has taken from its owner. Dispatch the idle Ps afterwards.
pub(crate) fn put_idle_proc(proc: &LocalProc) {
    proc.state.set(ProcState::InTransit);
    trace_buffer::record(proc.index(), Event::ProcRelease);
    if let Some(Request::ServeEvents) = proc.take_request() {
        WAITING.are_events_overdue.store(true, Relaxed);
    }
    PROCS.put_idle(proc);
}
