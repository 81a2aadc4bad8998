//! Tasks that wait together with their thread: after `lock_os_thread`, and where fibers have no thread-locals of their
//! own. The worker releases its P, joins a queue once the task is runnable, and sleeps until it is granted a P.

use super::handoff::{WAITING, WorkerQueue, try_release_proc};
use super::notify::{dispatch_idle_procs, wake_workers_and_poller};
use crate::sched::proc::LocalProc;
use crate::sched::worker::{CurrentWorker, WORKERS, WORLD, WorkerState};

/// Sleeps, inside a section, until [`wake_pinned`] is called for this worker and it has a P again.
pub(crate) fn park_pinned(worker: CurrentWorker, proc: &LocalProc) {
    if try_release_proc(worker, proc) {
        wait_for_proc(worker);
    }
}

pub(crate) fn wake_pinned(worker: usize) {
    if WORKERS.get(worker).ownership.mark_woken() {
        WAITING.pinned.workers.insert(worker);
        dispatch_idle_procs(None);
    }
}

/// Yields, inside a section and with or without a P: the worker joins `queue`.
pub(crate) fn requeue_pinned(worker: CurrentWorker, queue: &WorkerQueue) {
    if let Some(proc) = worker.proc() {
        proc.prioritize_run_queue();
        try_release_proc(worker, proc);
    }
    worker.ownership.mark_woken();
    queue.workers.insert(worker.index);
    wait_for_proc(worker);
}

fn wait_for_proc(worker: CurrentWorker) {
    wake_workers_and_poller();
    worker.resume_count.add(1);
    worker.state.set(WorkerState::WaitingForProc);
    WORLD.sleep_at_safepoint(&worker, || worker.ownership.wait_for_grant());
    worker.state.set(WorkerState::Running);
    worker.acknowledge_requests();
}
