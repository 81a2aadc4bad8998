//! Leaving one task for the next.
//!
//! A task switches directly to its successor where it can, and a fiber whose task has ended runs an unstarted successor
//! without a switch. Anything slow runs on the scheduler stack, which keeps fibers shallow.
//!
//! A task may be woken, and selected by another P, before it has left its stack. Only a scheduler stack waits for that:
//! two tasks that waited for each other would deadlock. Go avoids the case by parking through its scheduler stack, which
//! doubles the switches. Every switch happens inside a section, and passes the worker as its argument.

use crate::fiber::{self, Prefetch, Resume, SwitchContext};
use crate::sched::dispatch::WAITING;
use crate::sched::find_work::deliver_wakeup;
use crate::sched::instrument::trace_buffer::{self, Event};
use crate::sched::proc::LocalProc;
use crate::sched::worker::*;
use crate::sys::atomic::{AtomicU32, Ordering::Relaxed};
use crate::sys::process;
use crate::task::{DEFAULT_STACK_SIZE, FiberRef, Header, Runnable, TaskMeta, TaskState, TaskTag, Work};
use crate::util::backoff::Backoff;
use std::ptr::{self, NonNull};

/// Leaves the running task until its `Runnable` is selected, and returns the worker that it then has. `first` runs next.
///
/// # Safety
/// The caller is an unpinned task inside a section on `worker`, and it or a waker creates exactly one `Runnable` for it.
#[inline(never)]
pub(super) unsafe fn suspend(worker: CurrentWorker, first: Option<Runnable>) -> CurrentWorker {
    // SAFETY: the contracts are the same, and this is the worker's P.
    unsafe { PendingSwitch::select(worker, worker.proc(), first, Prefetch::Lines).perform(worker) }
}

/// The context that the running task must switch to, if any. It is saved, and its guard is ensured.
#[must_use]
pub(crate) struct PendingSwitch(Option<NonNull<SwitchContext>>);

impl PendingSwitch {
    pub(crate) const NONE: PendingSwitch = PendingSwitch(None);

    #[inline(always)]
    pub(super) fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// The first half of [`suspend`].
    ///
    /// # Safety
    /// As for [`suspend`], and `proc` is the worker's P. The caller's next step is [`perform`](Self::perform).
    #[inline(always)]
    pub(super) unsafe fn select(
        worker: CurrentWorker,
        proc: Option<&LocalProc>,
        first: Option<Runnable>,
        prefetch: Prefetch,
    ) -> PendingSwitch {
        debug_assert!(!worker.is_pinned() && !worker.is_preemption_disabled());
        // SAFETY: a task has a fiber.
        let own = unsafe { current_fiber().unwrap_unchecked() };
        let context = match proc.and_then(|proc| proc.select_successor(first)) {
            Some(Work::Resume(next)) if next.context().is_saved() => {
                own.context().prefetch_beyond(next.context(), prefetch);
                next.ensure_guard();
                NonNull::from(next.context())
            }
            Some(Work::Resume(next)) if next == own => {
                record_task_run(worker, own, &own.data.enqueued_at);
                return PendingSwitch::NONE;
            }
            work => {
                // SAFETY: the task was just selected, and has not started.
                let is_default_size = |task| unsafe { get_meta(task) }.stack_size() == DEFAULT_STACK_SIZE;
                let needs_fiber = matches!(work, Some(Work::Start(task)) if is_default_size(task));
                worker.local().next_work.set(work);
                match proc.filter(|_| needs_fiber).and_then(|proc| proc.fibers.pop()) {
                    // SAFETY: a cached fiber is idle.
                    Some(idle) => unsafe { prepare_start(idle, worker) },
                    // `own` is running, so this thread's scheduler context is saved.
                    None => NonNull::from(&worker.scheduler_context),
                }
            }
        };
        PendingSwitch(Some(context))
    }

    /// The second half of [`suspend`].
    ///
    /// # Safety
    /// It is [`NONE`](Self::NONE), or the calling task has just selected it on `worker`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn perform(self, worker: CurrentWorker) -> CurrentWorker {
        let Some(next) = self.0 else { return worker };
        // SAFETY: the task's fiber is running, and `next` was selected by this worker alone. Every switch passes its worker.
        unsafe {
            let own = current_fiber().unwrap_unchecked();
            let worker = arrive_on_fiber(switch_context(own.context(), next.as_ref(), worker), own);
            record_task_run(worker, own, &own.data.enqueued_at);
            worker
        }
    }
}

/// Runs `work` and its successors, until a task returns to the scheduler stack.
///
/// # Safety
/// The caller is the scheduler stack of `worker`, which has selected `work`.
pub(super) unsafe fn run_on_fiber(worker: CurrentWorker, proc: &LocalProc, work: Work) {
    let idle = match work {
        // SAFETY: the contracts are the same.
        Work::Resume(next) => return unsafe { resume_from_scheduler(worker, next) },
        Work::Start(task) => {
            // SAFETY: the task was selected, and has not started.
            let meta = unsafe { get_meta(task) };
            let idle = proc.fibers.take(meta.stack_size());
            worker.local().next_work.set(Some(work));
            idle.unwrap_or_else(|error| process::fatal(format_args!("{meta} has no stack: {error}")))
        }
        Work::Retire(idle) => idle,
    };
    // SAFETY: the scheduler context is running, and a fiber that is cached or retiring is idle.
    unsafe { switch_context(&worker.scheduler_context, prepare_start(idle, worker).as_ref(), worker) };
}

/// # Safety
/// The caller is the scheduler stack of `worker`, which has selected `next`.
pub(super) unsafe fn resume_from_scheduler(worker: CurrentWorker, next: FiberRef) {
    let mut backoff = Backoff::new();
    while !next.context().is_saved() {
        backoff.pause();
    }
    next.ensure_guard();
    // SAFETY: the scheduler context is running, and `next` is saved and was selected by this worker alone.
    unsafe { switch_context(&worker.scheduler_context, next.context(), worker) };
}

/// # Safety
/// The caller is on a fiber, outside a section.
#[inline(always)]
pub(super) unsafe fn enter_from_outside() -> (CurrentWorker, EnterResult) {
    with_stable_worker(|worker| {
        // SAFETY: a running fiber has a worker.
        let worker = unsafe { worker.unwrap_unchecked() };
        (worker, worker.ownership.enter_from_outside())
    })
}

/// # Safety
/// The caller has selected `task`, and uses the result only until the task starts.
#[inline(always)]
unsafe fn get_meta<'a>(task: NonNull<Header>) -> &'a TaskMeta {
    // SAFETY: an unstarted task still has its metadata, which no other thread accesses.
    unsafe { task.as_ref().meta.as_ref_unchecked().as_ref().unwrap_unchecked() }
}

#[inline(always)]
fn encode_worker(worker: CurrentWorker) -> *const () {
    ptr::from_ref(worker.as_shared()).cast()
}

/// # Safety
/// `argument` is what the switch to `own` passed.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn arrive_on_fiber(argument: *const (), own: FiberRef) -> CurrentWorker {
    // SAFETY: the argument is from `encode_worker`, on this thread.
    let worker = unsafe { CurrentWorker::new(&*argument.cast::<Worker>()) };
    CURRENT.with(|current| current.worker.set(Some(worker)));
    own.data.worker_index.set(worker.index);
    own.data.run_count.update(|count| count.wrapping_add(1));
    worker
}

/// For a task that starts or resumes on `own`, inside a section.
#[cfg_attr(not(debug_assertions), inline(always))]
fn record_task_run(worker: CurrentWorker, own: FiberRef, enqueued_at: &AtomicU32) {
    #[cold]
    fn record(worker: CurrentWorker, own: FiberRef, enqueued_at: &AtomicU32) {
        let Some(proc) = worker.proc() else { return };
        proc.stats.delays.record(enqueued_at);
        // SAFETY: only the fiber's own code writes this, and that is the caller.
        if let Some(task) = unsafe { own.data.meta.as_ref_unchecked() } {
            trace_buffer::record(proc.index(), Event::TaskRun { worker: worker.index, task: task.label() });
        }
    }
    own.data.state.set(TaskState::Running);
    own.data.wait_reason.set(None);
    if enqueued_at.load(Relaxed) | trace_buffer::load_enabled_flag() != 0 {
        record(worker, own, enqueued_at);
    }
}

/// # Safety
/// As for [`fiber::switch`].
#[inline(always)]
unsafe fn switch_context(from: &SwitchContext, to: &SwitchContext, worker: CurrentWorker) -> *const () {
    // SAFETY: `fiber_main` returns a saved context.
    unsafe { fiber::switch(from, to, fiber_main, encode_worker(worker)) }
}

/// Returns the context that has `idle` start the worker's next task or, if there is none, retire.
///
/// # Safety
/// As for [`Fiber::prepare_start`](fiber::Fiber::prepare_start).
#[inline(always)]
unsafe fn prepare_start(idle: FiberRef, worker: CurrentWorker) -> NonNull<SwitchContext> {
    worker.local().starting_fiber.set(Some(idle));
    // SAFETY: the contracts are the same.
    unsafe { idle.prepare_start() }.into()
}

/// The outermost frame of every fiber.
unsafe extern "C" fn fiber_main(argument: *const ()) -> Resume {
    // SAFETY: the switch passed its worker, on which `prepare_start` had recorded this fiber.
    let (mut worker, own) = unsafe {
        let own = CurrentWorker::new(&*argument.cast::<Worker>()).local().starting_fiber.take().unwrap_unchecked();
        (arrive_on_fiber(argument, own), own)
    };
    CURRENT.with(|current| current.fiber.set(Some(own)));
    let mut work = worker.local().next_work.take();
    loop {
        let Some(Work::Start(task)) = work else { return retire_fiber(own) };
        // SAFETY: this worker has selected the task and is inside a section. `run` returns inside one, with a P.
        let (joiner, has_ended, proc) = unsafe {
            let test = get_meta(task).get_test();
            CURRENT.with(|current| current.task_tag.set(TaskTag::new(get_meta(task).id)));
            // A move would go through the stack.
            own.data.meta.get().copy_from_nonoverlapping(task.as_ref().meta.get(), 1);
            task.as_ref().meta.get().write(None);
            record_task_run(worker, own, &task.as_ref().enqueued_at);
            let run = move || (task.as_ref().vtable.run)(task);
            let joiner = test.map_or_else(run, |test| test.run_task(run));
            let has_ended = own.data.meta.replace(None).map(TaskMeta::discard).is_some();
            worker = current_worker().unwrap_unchecked();
            (joiner.and_then(deliver_wakeup), has_ended, worker.proc().unwrap_unchecked())
        };
        own.data.state.set(TaskState::NoTask);
        proc.stats.finish_count.add(u64::from(has_ended));
        if joiner.is_none() && !WAITING.pinned.workers.is_empty() {
            proc.schedule_maintenance_within(0);
        }
        let is_thread_locked = worker.is_pinned() && worker.is_thread_locked();
        if is_thread_locked || own.data.must_retire.get() {
            if let Some(joiner) = joiner {
                proc.push_next(joiner);
            }
            if is_thread_locked {
                // The task may have changed its thread permanently, so neither that nor the fiber runs another.
                worker.local().must_exit.set(true);
                // The fiber stays pinned even if a thread-local's destructor drops the lock.
                worker.local().pin_count.update(|count| count + 1);
            }
            return retire_fiber(own);
        }
        work = proc.select_successor(joiner);
        match work {
            // SAFETY: the task was just selected, and has not started.
            Some(Work::Start(task)) if unsafe { get_meta(task) }.stack_size() == own.stack().size() => {}
            // SAFETY: this P's cache is not used again before the fiber has returned.
            Some(Work::Resume(next)) if next.context().is_saved() && unsafe { proc.fibers.try_push(own) } => {
                next.ensure_guard();
                return Resume { to: next.context(), arg: encode_worker(worker) };
            }
            _ => {
                worker.local().next_work.set(work);
                return return_to_scheduler(worker, FinishedFiber::Idle(own));
            }
        }
    }
}

/// Runs the fiber's thread-local destructors as a task, since they may park.
#[cold]
fn retire_fiber(own: FiberRef) -> Resume {
    own.data.state.set(TaskState::Running);
    CURRENT.with(|current| current.task_tag.set(TaskTag::ANONYMOUS));
    current_worker().expect("a running fiber has a worker").ownership.leave();
    // SAFETY: this is the fiber's own code, and the fiber is destroyed next.
    unsafe { fiber::run_tls_destructors() };
    // Returning needs no P, so this does not wait for one.
    // SAFETY: the destructors have left any section that they entered.
    let (worker, _) = unsafe { enter_from_outside() };
    worker.acknowledge_requests();
    WORLD.poll_safepoint(&worker);
    own.data.state.set(TaskState::NoTask);
    worker.local().must_exit.update(|must_exit| must_exit || worker.is_thread_locked());
    return_to_scheduler(worker, FinishedFiber::Retired(own))
}

#[inline]
fn return_to_scheduler(worker: CurrentWorker, finished: FinishedFiber) -> Resume {
    worker.local().finished_fiber.set(Some(finished));
    CURRENT.with(|current| current.fiber.set(None));
    Resume { to: &worker.scheduler_context, arg: encode_worker(worker) }
}
