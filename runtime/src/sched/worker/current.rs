//! How running code finds its worker, its fiber and its task.

use super::state::{CurrentWorker, WORKERS, Worker};
use crate::fiber;
use crate::sys::{signal::cpu_timer, thread::Tid};
use crate::task::{FiberRef, TaskMeta, TaskTag};
use std::cell::Cell;
use std::mem::DropGuard;
use std::sync::atomic::{AtomicBool, Ordering::*, compiler_fence};

/// A started task's thread pointer never changes, so the compiler may keep this address across a switch.
pub(crate) struct Current {
    /// Set again after every switch.
    pub(crate) worker: Cell<Option<CurrentWorker>>,
    pub(crate) fiber: Cell<Option<FiberRef>>,
    pub(crate) task_tag: Cell<TaskTag>,
    /// See [`with_stable_worker`].
    is_worker_in_use: AtomicBool,
}

thread_local! {
    pub(crate) static CURRENT: Current = const { Current { worker: Cell::new(None), fiber: Cell::new(None), task_tag: Cell::new(TaskTag::ANONYMOUS), is_worker_in_use: AtomicBool::new(false) } };
    /// Set only in the thread-locals of a worker's OS thread, and not in those of a fiber.
    pub(super) static OS_THREAD_WORKER: Cell<Option<CurrentWorker>> = const { Cell::new(None) };
}

/// Makes the calling thread `worker`.
///
/// # Safety
/// No other thread is attached to `worker`.
pub(crate) unsafe fn attach_thread(worker: &'static Worker) -> CurrentWorker {
    // SAFETY: this thread is the only one attached, from here on.
    let worker = unsafe { CurrentWorker::new(worker) };
    OS_THREAD_WORKER.set(Some(worker));
    CURRENT.with(fiber::set_scheduler_tls);
    worker.init_thread();
    worker
}

pub(crate) fn detach_thread(worker: CurrentWorker) {
    OS_THREAD_WORKER.set(None);
    CURRENT.with(|current| current.worker.set(None));
    worker.release_thread();
}

/// Outside a section the result may be stale at once, so use only its atomics, and only as a hint.
#[inline(always)]
pub(crate) fn current_worker() -> Option<CurrentWorker> {
    CURRENT.with(|current| current.worker.get())
}

/// Calls `f` with the caller's worker. The preemption handler does not switch the task meanwhile. Calls do not nest.
#[inline(always)]
pub(crate) fn with_stable_worker<R>(f: impl FnOnce(Option<CurrentWorker>) -> R) -> R {
    CURRENT.with(|current| current.is_worker_in_use.store(true, Relaxed));
    compiler_fence(SeqCst);
    let result = f(current_worker());
    compiler_fence(SeqCst);
    CURRENT.with(|current| current.is_worker_in_use.store(false, Relaxed));
    result
}

/// The calling thread's worker. It uses no thread-local, and is async-signal-safe.
pub(crate) fn find_worker_by_tid() -> Option<CurrentWorker> {
    let tid = Tid::current().0;
    // SAFETY: a worker has this id only while this thread is attached to it.
    WORKERS.iter().find(|worker| worker.tid().0 == tid).map(|worker| unsafe { CurrentWorker::new(worker) })
}

impl CurrentWorker {
    /// For the preemption handler, outside a section: the running fiber, if no runtime code on it depends on this worker.
    pub(crate) fn find_switchable_fiber(self) -> Option<FiberRef> {
        if self.local().tls_borrower.get().is_some() {
            self.local().is_signal_deferred.store(true, Relaxed);
            return None;
        }
        let is_in_use = self.is_preemption_disabled() || CURRENT.with(|current| current.is_worker_in_use.load(Relaxed));
        // A retiring fiber has no task, and its last steps allocate without a P.
        current_fiber().filter(|_| !is_in_use && with_current_task(|_| ()).is_some())
    }
}

#[inline(always)]
pub(crate) fn current_fiber() -> Option<FiberRef> {
    CURRENT.with(|current| current.fiber.get())
}

#[inline(always)]
pub(crate) fn get_task_tag() -> TaskTag {
    CURRENT.with(|current| current.task_tag.get())
}

/// The fiber whose stack the caller is on, whichever thread-locals it is using. Async-signal-safe.
pub(crate) fn find_fiber_of_current_stack() -> Option<FiberRef> {
    current_fiber().or_else(|| OS_THREAD_WORKER.get()?.local().tls_borrower.get())
}

/// Whether the caller is using a fiber's thread-locals, and not those of its OS thread.
#[cfg(feature = "tracing")]
pub(crate) fn uses_fiber_tls() -> bool {
    current_fiber().is_some() && fiber::owns_tls()
}

/// Calls `f` with the calling task, if the caller is one. Async-signal-safe.
#[inline]
pub(crate) fn with_current_task<R>(f: impl FnOnce(&TaskMeta) -> R) -> Option<R> {
    let fiber = current_fiber()?;
    // SAFETY: only the fiber's own code writes this, before and after its task runs.
    unsafe { fiber.data.meta.as_ref_unchecked() }.as_ref().map(f)
}

/// Whether the caller is an unpinned task that runs user code on its own stack. Async-signal-safe.
#[inline]
pub(crate) fn can_suspend_caller() -> bool {
    let Some(fiber) = current_fiber() else { return false };
    // With the first condition, the caller is not a handler that has interrupted `with_stable_worker`.
    !CURRENT.with(|current| current.is_worker_in_use.load(Relaxed))
        && fiber.stack().frames().contains(&(&raw const fiber).addr())
        && with_stable_worker(|worker| !is_caller_in_runtime() && worker.is_some_and(|worker| !worker.is_pinned()))
}

/// Whether the caller is on a worker thread that may hold one of the runtime's locks. Async-signal-safe. A task that
/// migrates during the call may get a wrong `true`.
#[inline]
pub(crate) fn is_caller_in_runtime() -> bool {
    let worker = current_worker().or_else(|| OS_THREAD_WORKER.get());
    worker.is_some_and(|worker| worker.ownership.load_section().is_inside() || worker.preempt_count.get() != 0)
}

/// As [`is_caller_in_runtime`], without the wrong `true`: a task that has just migrated has a time slice to check again.
pub(crate) fn confirm_caller_in_runtime() -> bool {
    let is_first_check_true = is_caller_in_runtime();
    compiler_fence(SeqCst);
    is_first_check_true && is_caller_in_runtime()
}

/// Runs `f` with the OS thread's own thread-locals. To the runtime, `f` is an external thread.
#[inline]
pub(crate) fn with_thread_tls<R>(f: impl FnOnce() -> R) -> R {
    let Some(running) = current_fiber().filter(|_| fiber::owns_tls()) else { return f() };
    let lend = |worker: &CurrentWorker| worker.local().tls_borrower.set(Some(running));
    let worker = with_stable_worker(|worker| worker.inspect(lend)).expect("a running fiber has a worker");
    let _guard = DropGuard::new(worker.local(), |local| {
        let is_signal_deferred = local.is_signal_deferred.load(Relaxed);
        local.is_signal_deferred.store(false, Relaxed);
        compiler_fence(SeqCst);
        local.tls_borrower.set(None);
        if is_signal_deferred {
            cpu_timer::raise();
        }
    });
    // SAFETY: these are the running context and this thread's own, and `f` finds no worker, so it cannot switch.
    // Nor does the preemption handler switch a `tls_borrower`.
    unsafe { fiber::with_thread_tls(running.context(), &worker.scheduler_context, f) }
}
