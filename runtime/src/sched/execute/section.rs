//! The critical section, and what it does to its own task: entering, leaving, parking and yielding.

use super::preempt::suspend_as_preempted;
use super::switch::{PendingSwitch, enter_from_outside, suspend};
use crate::fiber::Prefetch;
use crate::sched::dispatch::*;
use crate::sched::instrument::get_coarse_time;
use crate::sched::instrument::trace_buffer::{self, Event};
use crate::sched::proc::{GLOBAL_QUEUE, IDLE, LocalProc, PROCS};
use crate::sched::worker::*;
use crate::sys::atomic::Ordering::Relaxed;
use crate::task::{AwaitedLock, BlockCache, FiberRef, Runnable, TaskMeta, TaskState, WaitReason, WaiterKind};
use crate::tuning::{BATCH_SIZE, LONE_YIELDS_PER_MAINTENANCE};
use crate::util::random::Random;
use std::convert::identity;
use std::hint::cold_path;
use std::ptr::NonNull;

thread_local! {
    static THREAD_RANDOM: Random = Random::new();
    static THREAD_SHARD_HINT: usize = THREAD_RANDOM.with(|random| random.below(1 << 16));
}

/// A span of runtime code. Within it a task owns a P and is not preempted, so it may take spin locks; it must run no user
/// code. On an external thread the same calls work without a P.
pub(crate) struct CriticalSection {
    /// `None` on an external thread, and when the runtime is called from inside a section.
    pub(super) worker: Option<CurrentWorker>,
}

impl CriticalSection {
    /// On entry a task yields if its time slice is over, and waits for a P if it has lost its own.
    #[inline(always)]
    pub(crate) fn enter() -> CriticalSection {
        let worker = match with_stable_worker(|worker| worker.map(|worker| (worker, worker.ownership.enter()))) {
            Some((worker, EnterResult::FastPath)) => Some(worker),
            Some((worker, EnterResult::SlowPath)) => Some(handle_pending_requests(worker)),
            Some((_, EnterResult::Nested)) | None => {
                cold_path();
                disable_preemption_as_thread();
                None
            }
        };
        CriticalSection { worker }
    }

    /// Takes over the section that a task's `run` function is called in.
    ///
    /// # Safety
    /// The caller is that function, and is in that section or the one from [`CriticalSection::enter_for_task_exit`].
    #[inline(always)]
    pub(crate) unsafe fn inherit() -> CriticalSection {
        // SAFETY: a task has a worker.
        CriticalSection { worker: Some(unsafe { current_worker().unwrap_unchecked() }) }
    }

    /// Enters the section that a task's `run` function returns in.
    ///
    /// # Safety
    /// The caller is that function, outside a section.
    #[inline(always)]
    pub(crate) unsafe fn enter_for_task_exit() {
        // SAFETY: the caller is a task outside a section.
        if let (worker, EnterResult::SlowPath) = unsafe { enter_from_outside() } {
            handle_pending_requests(worker);
        }
    }

    /// For a task's `run` function, which returns inside a section.
    #[inline(always)]
    pub(crate) fn keep_entered(self) {
        std::mem::forget(self);
    }

    /// Takes the calling task's metadata from its fiber, so that the return from `run` does not count as its end.
    ///
    /// # Safety
    /// The caller is a task's `run` function, and returns in this section.
    #[inline]
    pub(crate) unsafe fn take_task_meta(&self) -> Option<TaskMeta> {
        // SAFETY: only the fiber's own code accesses this, and no user code that could borrow it remains.
        unsafe { get_own_fiber().data.meta.replace(None) }
    }

    /// The borrow ends before the task can switch.
    #[inline(always)]
    pub(super) fn proc(&self) -> Option<&LocalProc> {
        // SAFETY: a worker inside a `CriticalSection` always owns a P.
        self.worker.map(|worker| unsafe { worker.proc().unwrap_unchecked() })
    }

    #[inline(always)]
    pub(crate) fn is_task(&self) -> bool {
        self.worker.is_some()
    }

    #[inline(always)]
    pub(crate) fn count_channel_operation(&self) {
        if let Some(proc) = self.proc() {
            proc.channel_operation_count.add(1);
        }
    }

    #[inline(always)]
    pub(crate) fn count_channel_collision(&self) {
        cold_path();
        if let Some(proc) = self.proc() {
            proc.stats.collision_count.add(1);
        }
    }

    #[inline(always)]
    pub(crate) fn block_cache(&self) -> Option<&BlockCache> {
        self.proc().map(|proc| &proc.blocks)
    }

    #[inline]
    pub(crate) fn random_below(&self, limit: usize) -> usize {
        match self.proc() {
            Some(proc) => proc.random.below(limit),
            None => THREAD_RANDOM.with(|random| random.below(limit)),
        }
    }

    /// How the caller would wait.
    #[inline(always)]
    pub(crate) fn waiter_kind(&self) -> WaiterKind {
        match self.worker {
            Some(worker) if !worker.is_pinned() => WaiterKind::Task(get_own_fiber()),
            worker => {
                cold_path();
                worker.map_or(WaiterKind::Thread, |worker| WaiterKind::Pinned(worker.index))
            }
        }
    }

    /// Begins to park the calling task until its wakeup is delivered. `first`, if any, runs next.
    ///
    /// # Safety
    /// The caller is a task that holds no spin lock, and exactly one wakeup is made from its
    /// [`CriticalSection::waiter_kind`]. Only an unpinned task passes `first`. The caller's next step is the switch.
    #[inline(always)]
    pub(crate) unsafe fn begin_suspend(&self, reason: WaitReason, first: Option<Runnable>) -> PendingSwitch {
        /// # Safety
        /// As for the outer function, whose section is on `worker`.
        #[inline(never)]
        unsafe fn begin(worker: CurrentWorker, reason: WaitReason, first: Option<Runnable>) -> PendingSwitch {
            // SAFETY: a worker inside a `CriticalSection` always owns a P.
            let (own, proc) = (get_own_fiber(), unsafe { worker.proc().unwrap_unchecked() });
            own.data.wait_reason.set(Some(reason));
            own.data.waiting_since.set(get_coarse_time());
            own.data.state.set_unless(&[TaskState::Runnable], TaskState::Waiting);
            if worker.is_pinned() {
                cold_path();
                park_pinned(worker, proc);
                own.data.state.set(TaskState::Running);
                own.data.wait_reason.set(None);
                return PendingSwitch::NONE;
            }
            // SAFETY: the task is unpinned and inside a section, and its one wakeup creates its `Runnable`.
            unsafe { PendingSwitch::select(worker, Some(proc), first, Prefetch::Lines) }
        }

        // SAFETY: the contracts are the same, and a task has a worker.
        unsafe { begin(self.worker.unwrap_unchecked(), reason, first) }
    }

    /// # Safety
    /// `switch` is what this section's last step returned.
    #[inline(always)]
    pub(crate) unsafe fn switch(&mut self, switch: PendingSwitch) {
        // An external thread, which has no worker, never has a switch.
        if switch.is_none() {
            return cold_path();
        }
        // SAFETY: `switch` was selected on this section's worker.
        self.worker = Some(unsafe { switch.perform(self.worker.unwrap_unchecked()) });
    }

    /// Runs `wait`, which does not panic. A dump that finds the task parked in it names the holder of `lock`.
    #[inline]
    pub(crate) fn await_lock<R>(&mut self, lock: &dyn AwaitedLock, wait: impl FnOnce(&mut Self) -> R) -> R {
        if !self.is_task() {
            return wait(self);
        }
        // SAFETY: this changes only the lifetime, and the pointer is cleared before the borrow ends.
        let lock = unsafe { std::mem::transmute::<&dyn AwaitedLock, NonNull<dyn AwaitedLock>>(lock) };
        get_own_fiber().data.awaited_lock.set(Some(lock));
        let result = wait(self);
        get_own_fiber().data.awaited_lock.set(None);
        result
    }

    /// Lets the other runnable tasks go first. Out of line, at 1 P: `yield` 1.1.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn yield_now(&mut self) {
        match (self.worker, self.proc()) {
            (Some(worker), Some(proc)) if !worker.is_pinned() => {
                self.worker = Some(requeue_task(worker, proc, identity))
            }
            (worker, _) => {
                cold_path();
                worker.map_or_else(crate::sys::syscall::yield_thread, |worker| requeue_pinned(worker, &WAITING.pinned))
            }
        }
    }

    /// For a task that has read its next request without waiting: yields if the monitor has seen other work wait behind it.
    ///
    /// A client that always answers before that read would otherwise keep the P for a whole time slice. The task is an
    /// event, as it would be if it had waited.
    #[inline]
    pub(crate) fn yield_if_contended(&mut self) {
        if let (Some(worker), Some(proc)) = (self.worker, self.proc())
            && proc.has_request()
            && !worker.is_pinned()
        {
            cold_path();
            self.worker = Some(requeue_task(worker, proc, Runnable::mark_as_event));
        }
    }

    /// Yields for an unpinned task that spins until another task or thread acts. Returns whether other tasks were queued.
    ///
    /// Two tasks that spin for each other on one P pay for a full spin at every exchange. So if another P has no work, the
    /// caller goes to the global queue, where that P finds it.
    pub(crate) fn yield_from_spin_loop(&mut self) -> bool {
        let (Some(worker), Some(proc)) = (self.worker, self.proc()) else { return false };
        debug_assert!(!worker.is_pinned());
        let has_other_tasks = proc.has_tasks() || !GLOBAL_QUEUE.is_empty();
        if proc.has_tasks() && (IDLE.has_idle_proc() || IDLE.count_searching_workers() > 0) {
            // SAFETY: the task is unpinned and inside a section, has no other `Runnable`, and suspends at once.
            unsafe {
                inject_task(Runnable::resume(get_own_fiber()));
                self.worker = Some(suspend(worker, None));
            }
        } else {
            self.yield_now();
        }
        has_other_tasks
    }

    #[inline]
    pub(crate) fn count_parked_call(&self) {
        if let Some(proc) = self.proc() {
            proc.stats.parked_call_count.add(1);
        }
    }

    /// Has the calling task's fiber retired when the task ends, so that no later task uses its thread-locals.
    pub(crate) fn retire_fiber_after_task(&self) {
        if self.is_task() {
            get_own_fiber().data.must_retire.set(true);
        }
    }

    /// Pins the calling task to its thread. Calls nest.
    pub(crate) fn pin_to_thread(&self) {
        if let Some(worker) = self.worker {
            worker.local().pin_count.update(|count| count + 1);
        }
    }

    pub(crate) fn unpin_from_thread(&self) {
        if let Some(worker) = self.worker {
            worker.local().pin_count.update(|count| count - 1);
        }
    }
}

impl Drop for CriticalSection {
    #[inline(always)]
    fn drop(&mut self) {
        match self.worker {
            Some(worker) => worker.ownership.leave(),
            None => {
                cold_path();
                enable_preemption_as_thread();
            }
        }
    }
}

/// A number that tends to differ between callers that run at one instant. It is only a hint, so it needs no section.
#[inline(always)]
pub(crate) fn get_shard_hint() -> usize {
    #[inline(never)]
    fn get_thread_hint() -> usize {
        THREAD_SHARD_HINT.with(|hint| *hint)
    }
    current_worker().and_then(|worker| worker.ownership.proc_index()).unwrap_or_else(get_thread_hint)
}

/// Whether other tasks wait for the caller's P. It is only a hint, so it needs no section.
pub(crate) fn has_queued_tasks() -> bool {
    current_worker().and_then(|worker| worker.ownership.proc_index()).is_some_and(|index| PROCS.get(index).has_tasks())
}

/// Only for code that has entered a section as a task.
#[inline(always)]
fn get_own_fiber() -> FiberRef {
    // SAFETY: a worker outside a section is running a fiber, which set this before its task began.
    unsafe { current_fiber().unwrap_unchecked() }
}

/// Puts the calling task, which is unpinned, at the tail of its P's queue, as `tag_task` returns it.
#[inline(always)]
fn requeue_task(worker: CurrentWorker, proc: &LocalProc, tag_task: impl FnOnce(Runnable) -> Runnable) -> CurrentWorker {
    proc.yield_count.update(|count| count + 1);
    let has_next = !proc.run_next.is_empty();
    if !has_next && proc.queue.is_empty() {
        cold_path();
        if !proc.is_maintenance_due() && GLOBAL_QUEUE.is_empty() && proc.overflow.is_empty() {
            proc.schedule_maintenance_within(LONE_YIELDS_PER_MAINTENANCE);
            proc.switch_count.add(1);
            return worker;
        }
        proc.take_from_overflow(BATCH_SIZE);
        proc.take_from_global_queue(BATCH_SIZE);
        proc.push_ready_batch();
        if !proc.queue.is_empty() {
            notify_for_local_work();
        }
    }
    // SAFETY: the task suspends below, and has no other `Runnable` while it runs.
    let task = unsafe { Runnable::resume(get_own_fiber()) };
    proc.sampler.sample_enqueue(&task);
    proc.push(tag_task(task));
    if has_next {
        cold_path();
        if proc.steal_throttle.is_enabled() {
            notify_for_local_work();
        }
    }
    // SAFETY: the task is unpinned and inside a section, and has just queued its `Runnable`.
    unsafe { PendingSwitch::select(worker, Some(proc), None, Prefetch::Pages).perform(worker) }
}

/// The slow path of entering a section. Returns with a P, possibly on another worker.
#[cold]
#[inline(never)]
fn handle_pending_requests(mut worker: CurrentWorker) -> CurrentWorker {
    while worker.is_reserve() {
        worker = suspend_as_preempted(worker, get_own_fiber(), None);
    }
    let is_yield_requested = worker.acknowledge_requests();
    WORLD.poll_safepoint(&worker);
    let Some(proc) = worker.proc() else { return regain_proc(worker) };
    if !is_yield_requested || !worker.is_yield_request_current(proc) {
        return worker;
    }
    PREEMPTION_COUNT.fetch_add(1, Relaxed);
    trace_buffer::record(proc.index(), Event::Preemption);
    if worker.is_pinned() {
        requeue_pinned(worker, &WAITING.preempted);
        return worker;
    }
    proc.demote_next();
    proc.schedule_maintenance_within(0);
    requeue_task(worker, proc, identity)
}

fn regain_proc(worker: CurrentWorker) -> CurrentWorker {
    if try_acquire_idle_proc(worker, 0) {
        return worker;
    }
    if worker.is_pinned() {
        requeue_pinned(worker, &WAITING.pinned);
        return worker;
    }
    // SAFETY: the task is unpinned and inside a section, has no other `Runnable` while it runs, and suspends at once.
    unsafe {
        inject_task(Runnable::resume(get_own_fiber()));
        suspend(worker, None)
    }
}
