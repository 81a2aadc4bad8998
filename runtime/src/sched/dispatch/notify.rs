//! Waking workers for new work and for idle Ps, by the protocol of `proc/idle`.

use super::exclusive_poll::EXCLUSIVE_POLL;
use super::handoff::{RunQueues, WAITING, take_idle_proc, try_hand_off_proc};
use super::threads::{THREADS, can_get_worker};
use crate::driver::netpoll;
use crate::sched::proc::{GLOBAL_QUEUE, IDLE, PROCS, ParkedOn, Proc, WakeTarget, get_proc_count};
use crate::sched::worker::WORKERS;
use crate::sys::atomic::{Ordering::*, fence};
use crate::sys::clock;
use crate::task::{PREEMPTED, Runnable};

fn has_queued_work() -> bool {
    !GLOBAL_QUEUE.is_empty()
        || PREEMPTED.has_runnable()
        || WAITING.are_events_overdue.load(Relaxed)
        || PROCS.iter_victims(0).any(Proc::has_stealable_tasks)
}

/// Gives idle Ps to waiting workers, and notifies a worker if work is queued. `own` is where the caller is registered, if
/// it is about to park.
pub(crate) fn dispatch_idle_procs(own: Option<ParkedOn>) {
    fence(SeqCst);
    while IDLE.has_idle_proc() {
        let has_work = has_queued_work();
        if !WAITING.is_empty() {
            let Some(proc) = take_idle_proc(0) else { return };
            let queues = if has_work && can_get_worker() { RunQueues::HaveWork } else { RunQueues::Empty };
            if try_hand_off_proc(proc, queues) {
                continue;
            }
            // While this thread had the P, others may have found none idle.
            PROCS.put_idle(proc);
            fence(SeqCst);
            if queues == RunQueues::Empty {
                continue;
            }
        }
        if has_work {
            notify_worker(IDLE.select_worker_to_notify(own), own);
        }
        return;
    }
}

/// For a thread that has released a P and will not poll itself: finds workers for the queues and for the poller's role.
pub(crate) fn wake_workers_and_poller() {
    dispatch_idle_procs(None);
    if IDLE.has_poller() {
        return;
    }
    // A P that polls exclusively replaces the poller, except for the timers of other Ps.
    let now = clock::now();
    if EXCLUSIVE_POLL.find_foreign_claim(None, now).is_none() || PROCS.find_earliest_timer() <= now {
        notify_worker(IDLE.select_worker_to_notify(None), None);
    }
}

/// Call after queueing a task.
#[inline(never)]
pub(crate) fn notify_idle_worker() {
    fence(SeqCst);
    notify_worker(IDLE.select_worker_to_notify(None), None);
}

/// Call after queueing a task on the caller's P. If the P count rises from 1 just then, the monitor finds the task.
#[inline(always)]
pub(crate) fn notify_for_local_work() {
    if get_proc_count() > 1 {
        notify_idle_worker();
    }
}

/// As [`notify_for_local_work`], if a searcher would find a task that it may take.
#[inline]
pub(crate) fn notify_if_stealable(proc: &Proc) {
    if get_proc_count() > 1 && (proc.has_stealable_tasks() || !GLOBAL_QUEUE.is_empty()) {
        notify_idle_worker();
    }
}

/// Queues a task from a thread that owns no P.
pub(crate) fn inject_task(task: Runnable) {
    GLOBAL_QUEUE.inject(task);
    notify_idle_worker();
}

#[inline]
pub(crate) fn notify_worker(target: WakeTarget, own: Option<ParkedOn>) {
    match target {
        WakeTarget::None => {}
        WakeTarget::Worker(parked_on) if Some(parked_on) == own => {}
        WakeTarget::Worker(ParkedOn::Futex(worker)) => WORKERS.get(worker).parker.unpark(),
        WakeTarget::Worker(ParkedOn::Poller) => netpoll::poller().interrupt(),
        WakeTarget::NewThread => THREADS.spawner.unpark(),
    }
}
