//! The life of a worker thread: park, acquire a P, run tasks until there are none, and park again.

use super::switch::run_on_fiber;
use crate::fiber::ThreadSetup;
use crate::sched::dispatch::*;
use crate::sched::find_work::{find_work, sleep_as_poller};
use crate::sched::instrument::trace_buffer::{self, Event};
use crate::sched::proc::{IDLE, LocalProc, PROCS, ParkedOn};
use crate::sched::worker::{CurrentWorker, FinishedFiber, WORLD, Worker, WorkerState, attach_thread, detach_thread};
use crate::sys::atomic::{Ordering::SeqCst, fence};
use crate::sys::{clock, thread};
use crate::task::{POOL, Work};
use crate::tuning::WORKER_IDLE_TIMEOUT;

struct WorkerLoop {
    worker: CurrentWorker,
    setup: ThreadSetup,
    last_proc: usize,
}

/// # Safety
/// `worker` has no other thread.
pub(crate) unsafe fn run_worker(worker: &'static Worker, setup: ThreadSetup, on_attach: fn()) {
    // SAFETY: the contracts are the same.
    let worker = unsafe { attach_thread(worker) };
    on_attach();
    let mut this = WorkerLoop { worker, setup, last_proc: 0 };
    let mut parked_on = this.transition_to_parked();
    THREADS.finish_start(0);
    while this.park(parked_on) {
        worker.local().is_searching.set(true);
        worker.state.set(WorkerState::Scheduling);
        let preferred = PROCS.iter_idle_with_tasks().next().map_or(this.last_proc, |proc| proc.index());
        if try_acquire_idle_proc(worker, preferred) {
            WORLD.run_while_active(&worker, || this.run_tasks());
        }
        if worker.local().must_exit.take() {
            wake_workers_and_poller();
            break;
        }
        parked_on = this.transition_to_parked();
    }
    worker.state.set(WorkerState::NoThread);
    detach_thread(worker);
    THREADS.free_slot(worker.index);
}

impl WorkerLoop {
    /// Registers as parked, ends any search, and makes the last check for work that `proc/idle` requires.
    fn transition_to_parked(&self) -> ParkedOn {
        let worker = self.worker;
        debug_assert!(worker.ownership.proc_index().is_none());
        worker.state.set(WorkerState::Parked);
        let may_poll = EXCLUSIVE_POLL.find_foreign_claim(Some(self.last_proc), clock::now()).is_none();
        let parked_on = if may_poll && IDLE.try_transition_to_polling() {
            ParkedOn::Poller
        } else {
            IDLE.transition_to_parked(worker.index);
            ParkedOn::Futex(worker.index)
        };
        if worker.local().is_searching.take() {
            IDLE.transition_from_searching();
        }
        fence(SeqCst);
        notify_worker(IDLE.serve_thread_request(Some(parked_on)), Some(parked_on));
        dispatch_idle_procs(Some(parked_on));
        parked_on
    }

    /// Returns true once the worker is counted as searching, or false if the thread should exit.
    fn park(&self, parked_on: ParkedOn) -> bool {
        if parked_on == ParkedOn::Poller {
            sleep_as_poller();
            return true;
        }
        while !IDLE.is_notified(parked_on) {
            let is_timed_out = !self.worker.parker.park_until(clock::now() + WORKER_IDLE_TIMEOUT);
            // A thread that has child processes cannot exit yet, so it stays available as a worker.
            if is_timed_out && !thread::has_child_processes() && IDLE.remove_parked_worker(self.worker.index) {
                return false;
            }
        }
        true
    }

    /// Runs tasks for as long as the worker owns a P and finds any.
    fn run_tasks(&mut self) {
        let worker = self.worker;
        while let Some(proc) = worker.proc() {
            self.last_proc = proc.index();
            let work = match worker.local().next_work.take() {
                None if !worker.local().must_exit.get() => find_work(worker, proc),
                work => work,
            };
            match (work, worker.proc()) {
                (Some(work), _) => self.execute(proc, work),
                (None, Some(proc)) => _ = try_release_proc(worker, proc),
                (None, None) => {}
            }
        }
    }

    fn execute(&mut self, proc: &LocalProc, work: Work) {
        let worker = self.worker;
        if worker.local().is_searching.take() {
            IDLE.transition_from_searching();
            dispatch_idle_procs(None);
        }
        record_queued_task_run(proc);
        worker.state.set(WorkerState::Running);
        // SAFETY: this is the scheduler stack of the worker, which has selected `work`.
        unsafe { run_on_fiber(worker, proc, work) };
        worker.state.set(WorkerState::Scheduling);
        trace_buffer::record(self.last_proc, Event::TaskStop { worker: worker.index });
        // SAFETY: a finished fiber is idle and referenced only here, and a retired one has run its destructors.
        unsafe {
            match (worker.local().finished_fiber.take(), worker.proc()) {
                (Some(FinishedFiber::Idle(fiber)), Some(proc)) => proc.fibers.put(fiber),
                (Some(FinishedFiber::Idle(fiber)), None) => POOL.put(fiber.stack().size(), [fiber]),
                (Some(FinishedFiber::Retired(fiber)), _) => {
                    POOL.destroy(fiber);
                    // A library's destructor may have unmapped an alternate signal stack that it had installed.
                    self.setup.reinstall();
                }
                (None, _) => {}
            }
        }
    }
}
