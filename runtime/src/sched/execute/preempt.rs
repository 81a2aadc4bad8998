//! Preempting a task at an arbitrary instruction, and the reserve thread.
//!
//! The signal handler enters a section and switches the task out, as a runtime call would. As a last resort the task keeps
//! its thread, which sleeps in the handler. Either way the task may hold any lock, so nothing here allocates.

use super::switch::{resume_from_scheduler, suspend};
use crate::fiber::{self, SafePoint, ThreadSetup};
use crate::sched::dispatch::*;
use crate::sched::instrument::trace_buffer::{self, Event};
use crate::sched::proc::PROCS;
use crate::sched::worker::*;
use crate::sys::atomic::{Ordering::*, fence};
use crate::sys::clock::{self, NEVER};
use crate::sys::signal::{frame::SignalFrame, futex_wait::FutexWait, preempt::SignalSource};
use crate::task::{FiberRef, PREEMPTED};
use crate::tuning::MAX_MISSED_TICKS;

/// Preempts a task that was asked to yield, or that has no P. One that is in a section has handled the request there.
pub(crate) fn handle_preempt_signal(source: SignalSource, frame: &SignalFrame, may_migrate: fn(SignalSource) -> bool) {
    fiber::answer_sample_request(frame);
    // In the middle of a switch, the thread-locals name another worker.
    let Some(worker) = find_worker_by_tid() else { return };
    worker.clear_outstanding_signals();
    let proc = worker.ownership.proc_index().map(|index| PROCS.get(index));
    if worker.ownership.is_in_own_section() || proc.is_some_and(|proc| !worker.must_yield(proc)) {
        return;
    }
    let missed_ticks = &worker.local().missed_ticks;
    let fiber = if fiber::may_reach_safe_point(source, frame) { worker.find_switchable_fiber() } else { None };
    // SAFETY: the signal interrupted this fiber, on its own thread-locals, and `may_reach_safe_point` holds.
    let safe_point = fiber.map_or(SafePoint::Missed, |fiber| unsafe { fiber.check_safe_point(source, frame) });
    let can_switch = safe_point == SafePoint::Reached && !worker.is_pinned() && may_migrate(source);
    let must_retry = safe_point == SafePoint::Deferred || worker.is_preemption_disabled() || worker.is_reserve();
    let is_final = !fiber::can_switch_in_handler()
        || safe_point == SafePoint::Unreachable
        || (safe_point == SafePoint::Reached && worker.is_pinned());
    match (source, fiber.filter(|_| can_switch)) {
        (SignalSource::Blocked(wait), Some(fiber)) => switch_out(worker, fiber, frame, Some(wait)),
        (SignalSource::Blocked(_), None) => {}
        (_, Some(fiber)) => switch_out(worker, fiber, frame, None),
        _ if must_retry => worker.arm_cpu_timer(),
        _ if is_final || missed_ticks.get() >= MAX_MISSED_TICKS => sleep_until_resumed(worker),
        (SignalSource::Perf(timer), _) => timer.rearm(),
        (SignalSource::Tick, _) => {
            missed_ticks.update(|count| count + 1);
            worker.arm_cpu_timer();
        }
    }
}

/// For a task at a safe point, which waits for `wait` if there is one.
fn switch_out(worker: CurrentWorker, fiber: FiberRef, frame: &SignalFrame, wait: Option<FutexWait>) {
    worker.ownership.enter_from_outside();
    fence(SeqCst);
    // The task must not wait at a safepoint, since the stop's initiator may need a lock that it holds.
    if WORLD.is_stopped() && !worker.is_reserve() {
        worker.ownership.leave();
        return worker.arm_cpu_timer();
    }
    worker.acknowledge_requests();
    let switch = || {
        let can_continue = worker.proc().is_none() && wait.is_none() && !worker.is_reserve();
        if can_continue && try_acquire_idle_proc(worker, 0) {
            return worker;
        }
        PREEMPTION_COUNT.fetch_add(u64::from(wait.is_none()), Relaxed);
        if let Some(proc) = worker.proc() {
            trace_buffer::record(proc.index(), Event::Preemption);
            proc.schedule_maintenance_within(0);
        }
        suspend_as_preempted(worker, fiber, wait)
    };
    // SAFETY: the task is at a safe point, and stays inside a section throughout `switch`.
    let worker = unsafe { fiber.switch_in_handler(frame, switch) };
    if worker.is_reserve() {
        // The next entry must find that there is no P.
        worker.ownership.force_slow_path();
        worker.arm_cpu_timer();
    }
    worker.ownership.leave();
}

/// For an unpinned task inside a section. Returns with a P, or on the reserve thread.
pub(super) fn suspend_as_preempted(worker: CurrentWorker, own: FiberRef, wait: Option<FutexWait>) -> CurrentWorker {
    // SAFETY: the task is unpinned and inside a section, has no `Runnable` while it runs, and suspends at once.
    let worker = unsafe {
        PREEMPTED.push(own, wait, clock::now());
        notify_idle_worker();
        suspend(worker, None)
    };
    if !worker.is_reserve() {
        own.data.preemption.clear_state();
    }
    worker
}

/// Preempts a task together with its thread.
fn sleep_until_resumed(worker: CurrentWorker) {
    let Ok(released_proc) = worker.ownership.try_preempt() else { return };
    // The hook for `write` would take this handler for the interrupted task, and may allocate.
    let _bypass = crate::sys::syscall::BypassGuard::new();
    PREEMPTION_COUNT.fetch_add(1, Relaxed);
    worker.resume_count.add(1);
    worker.state.set(WorkerState::WaitingForProc);
    WAITING.preempted.workers.insert(worker.index);
    if let Some(index) = released_proc {
        // SAFETY: `try_preempt` took the P from its owner.
        let proc = unsafe { PROCS.get_local(index) };
        trace_buffer::record(index, Event::Preemption);
        proc.prioritize_run_queue();
        put_idle_proc(proc);
    }
    wake_workers_and_poller();
    worker.ownership.wait_for_resume();
    WAITING.preempted.workers.remove(worker.index);
    worker.state.set(WorkerState::Running);
    if worker.ownership.proc_index().is_none() {
        worker.arm_cpu_timer();
    }
}

/// Whenever the monitor unparks it, runs one preempted task for a kernel tick, since that may hold a lock which the
/// runtime needs. The reserve never owns a P and never allocates, and it ignores a stop of the world: its task returns to
/// the queue on entering a section, and a dump copies a preempted task's stack only while it is listed.
///
/// # Safety
/// `worker` is the reserve, and has no other thread.
pub(crate) unsafe fn run_reserve(worker: &'static Worker, _setup: ThreadSetup) {
    // SAFETY: no other thread is attached.
    let worker = unsafe { attach_thread(worker) };
    fiber::record_initial_thread_state();
    loop {
        worker.parker.park_until(NEVER);
        if let Some(fiber) = PREEMPTED.take_suspect() {
            // SAFETY: this is the scheduler stack of the worker, which has taken the fiber from its list.
            unsafe { resume_from_scheduler(worker, fiber) };
        }
    }
}
