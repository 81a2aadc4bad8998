//! Every task and its status, read while the world is stopped.

use crate::fiber::{Fiber, Frames};
use crate::sched::dispatch::{WAITING, notify_idle_worker, wake_workers_and_poller};
use crate::sched::proc::{GLOBAL_QUEUE, PROCS};
use crate::sched::worker::{StopTheWorld, WORKERS, Worker, current_fiber, get_reserve};
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::clock::{NEVER, Nanos};
use crate::task::{ALL_FIBERS, FiberRef, POOL, PreemptedState, Runnable, TaskMeta, WaitReason, Work};
use std::ops::ControlFlow;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum TaskStatus {
    Running,
    /// Asleep in the kernel, in the task's own code.
    Blocked,
    Preempted,
    Runnable,
    /// Queued, and without a stack.
    Unstarted,
    Waiting(WaitReason),
}

pub(crate) struct TaskSnapshot<'a> {
    /// `None` for a retiring fiber, whose thread-local destructors run as a task.
    pub(crate) task: Option<&'a TaskMeta>,
    pub(crate) status: TaskStatus,
    /// When it began to wait or to block.
    pub(crate) since: Option<Nanos>,
    /// The id of the task that holds the lock that it waits for.
    pub(crate) lock_holder: Option<u64>,
    pub(crate) stack: TaskStack<'a>,
}

pub(crate) enum TaskStack<'a> {
    /// The task has not started.
    Absent,
    /// It stays unchanged during the walk. `None` if the task has left it for one that it allocated.
    Suspended(Option<Frames<'a>>),
    Active(ActiveTask<'a>),
}

/// A task that may run its own code during the walk, but does not end.
pub(crate) struct ActiveTask<'a> {
    pub(crate) fiber: FiberRef,
    /// The only worker on which it can run meanwhile.
    pub(crate) worker: Option<&'a Worker>,
}

/// While it lives, no task starts, parks, resumes or ends. Its holder enters no section, and has a
/// [`NoPreemptGuard`](crate::sched::NoPreemptGuard) if it is a task.
pub(crate) struct TaskWalk(StopTheWorld);

impl TaskWalk {
    /// Call outside a section. `None` if the world cannot be stopped by `deadline`.
    pub(crate) fn begin(deadline: Nanos) -> Option<TaskWalk> {
        StopTheWorld::begin(deadline).map(TaskWalk)
    }

    /// Visits each task that has a stack or is queued, until `visit` breaks. The next walk begins at that task's fiber, so
    /// that finding the one listener among a million tasks again is quick.
    pub(crate) fn for_each_task<'a>(
        &'a self,
        mut visit: impl FnMut(TaskSnapshot<'a>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        static LAST_INDEX: AtomicUsize = AtomicUsize::new(0);

        let (mut woken, mut unstarted) = (Vec::new(), Vec::new());
        self.for_each_queued(|task| match task.peek() {
            Some(Work::Resume(fiber)) => woken.push(fiber.address()),
            Some(Work::Start(header)) => unstarted.push(header),
            _ => {}
        });
        woken.sort_unstable();
        ALL_FIBERS.with(|fibers| {
            let first = LAST_INDEX.load(Relaxed).min(fibers.len());
            (first..fibers.len()).chain(0..first).try_for_each(|index| {
                LAST_INDEX.store(index, Relaxed);
                let is_queued = woken.binary_search(&fibers[index].address()).is_ok();
                self.take_snapshot(fibers[index], is_queued).map_or(ControlFlow::Continue(()), &mut visit)
            })
        })?;
        // SAFETY: only a worker starts a task or takes it from its queue, and the world is stopped.
        let tasks = unstarted.iter().filter_map(|header| unsafe { header.as_ref().meta.as_ref_unchecked() }.as_ref());
        tasks
            .map(|task| TaskSnapshot {
                task: Some(task),
                status: TaskStatus::Unstarted,
                since: None,
                lock_holder: None,
                stack: TaskStack::Absent,
            })
            .try_for_each(visit)
    }

    /// Queues the retirement of every idle fiber, and returns whether there were any. Only for the service thread, which
    /// also uses the caches of idle Ps.
    pub(crate) fn retire_idle_fibers(&self) -> bool {
        // SAFETY: the world is stopped.
        PROCS.iter().for_each(|proc| unsafe { PROCS.get_local(proc.index()) }.fibers.flush());
        let retirements = POOL.expire(NEVER, usize::MAX);
        let has_retirements = !retirements.is_empty();
        GLOBAL_QUEUE.append(retirements);
        notify_idle_worker();
        has_retirements
    }

    fn for_each_queued(&self, mut visit: impl FnMut(&Runnable)) {
        for proc in PROCS.iter() {
            // SAFETY: the world is stopped, so no thread pushes or takes a task.
            unsafe { PROCS.get_local(proc.index()).for_each_task(&mut visit) };
            // The queue may have looked empty to a thread that made the P idle meanwhile.
            PROCS.record_queued_tasks(proc);
        }
        GLOBAL_QUEUE.for_each(visit);
        wake_workers_and_poller();
    }

    fn take_snapshot(&self, handle: FiberRef, is_queued: bool) -> Option<TaskSnapshot<'_>> {
        // SAFETY: only a worker destroys a fiber, and the world is stopped while `self` is borrowed.
        let fiber: &Fiber<_> = unsafe { &*std::ptr::from_ref(&*handle) };
        // SAFETY: a fiber's data is written only inside a section, and the world is stopped.
        let task = unsafe { fiber.data.meta.as_ref_unchecked() }.as_ref();
        if let Some(state) = fiber.data.preemption.get_state() {
            let status = if state == PreemptedState::Blocked { TaskStatus::Blocked } else { TaskStatus::Preempted };
            let stack = TaskStack::Active(ActiveTask { fiber: handle, worker: get_reserve() });
            return Some(TaskSnapshot { task, status, since: None, lock_holder: None, stack });
        }
        let waiting = fiber
            .data
            .wait_reason
            .get()
            .map(|reason| (TaskStatus::Waiting(reason), Some(fiber.data.waiting_since.get())));
        let worker = (!fiber.context().is_saved()).then(|| WORKERS.get(fiber.data.worker_index.get()));
        if task.is_none() && waiting.is_none() && worker.is_none() && !is_queued {
            return None;
        }
        let registers = worker.and_then(|worker| self.0.get_registers(worker));
        let has_no_proc = |worker: &Worker| worker.ownership.proc_index().is_none();
        let (status, since) = match (worker, waiting) {
            (None, Some(waiting)) if !is_queued => waiting,
            (None, _) => (TaskStatus::Runnable, None),
            (Some(worker), _) if WAITING.preempted.workers.contains(worker.index) => (TaskStatus::Preempted, None),
            (Some(worker), _) if WAITING.pinned.workers.contains(worker.index) => (TaskStatus::Runnable, None),
            (Some(worker), Some(waiting)) if has_no_proc(worker) => waiting,
            (Some(worker), _) if registers.is_none() && current_fiber() != Some(handle) && is_blocked(worker) => {
                (TaskStatus::Blocked, has_no_proc(worker).then(|| worker.proc_lost_at.load(Relaxed)))
            }
            (Some(_), _) => (TaskStatus::Running, None),
        };
        let stack = if worker.is_some() && registers.is_none() {
            TaskStack::Active(ActiveTask { fiber: handle, worker })
        } else {
            // SAFETY: the fiber is not idle, is saved or at that worker's safepoint, and stays so while `self` is borrowed.
            TaskStack::Suspended(unsafe { fiber.frames(registers) })
        };
        let lock = matches!(status, TaskStatus::Waiting(_)).then(|| fiber.data.awaited_lock.get()).flatten();
        // SAFETY: the task borrows the lock, and does not resume while the world is stopped.
        let lock_holder = lock.and_then(|lock| unsafe { lock.as_ref() }.find_holder());
        Some(TaskSnapshot { task, status, since, lock_holder, stack })
    }
}

/// A worker that has reached a safepoint since the stop began is asleep too, but inside a section.
fn is_blocked(worker: &Worker) -> bool {
    worker.tid().is_asleep() == Some(true) && !worker.ownership.load_section().is_inside()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn walk_begins_where_the_last_one_ended() {
        support::run_in_child_process(|| {
            (0..20).for_each(|_| crate::go(|| _ = crate::chan::never::<()>().recv()));
            support::wait_until("all are parked", || crate::metrics().waiting == 20 && crate::sched::is_quiescent());
            let (walk, mut ids) = (TaskWalk::begin(NEVER).unwrap(), Vec::new());
            for length in [10, 11] {
                _ = walk.for_each_task(|snapshot| {
                    ids.push(snapshot.task.unwrap().id);
                    if ids.len() < length { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                });
            }
            assert_eq!(ids[10], ids[9]);
        });
    }
}
