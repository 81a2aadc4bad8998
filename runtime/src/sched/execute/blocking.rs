//! Calls that are declared to block.
//!
//! Handing the P off at once starts queued work soonest, but costs two thread switches, which would be most of a call that
//! does not sleep. So each call site is classified by its last measured call, and a site that sleeps by a sample of its calls.
//! The monitor covers a wrong prediction.

use super::section::CriticalSection;
use crate::sched::dispatch::{HANDOFF_COUNT, WAITING, can_get_worker, try_release_proc, wake_workers_and_poller};
use crate::sched::instrument::trace_buffer::{self, Event};
use crate::sched::proc::{GLOBAL_QUEUE, LocalProc};
use crate::sched::worker::{CurrentWorker, current_fiber, current_worker, with_stable_worker};
use crate::sys::atomic::{AtomicU8, Ordering::Relaxed};
use crate::sys::clock::{self, Nanos};
use crate::sys::thread::ThreadUsage;
use crate::task::PREEMPTED;
use crate::tuning::{HANDOFFS_PER_MEASUREMENT, MIN_HANDOFF_SLEEP};
use std::panic::Location;

/// The next call hands off, and is measured.
const UNKNOWN: u8 = 0;
const SLEEPS: u8 = 1;
const DOES_NOT_SLEEP: u8 = 2;

/// Indexed by a hash of the call site. Sites that collide share a prediction.
static PREDICTIONS: [AtomicU8; 251] = [const { AtomicU8::new(UNKNOWN) }; _];

/// The start of a call that has handed off its P.
#[derive(Clone, Copy)]
struct HandOff {
    time: Nanos,
    run_count: Option<u16>,
    /// Present if the call is measured.
    usage: Option<ThreadUsage>,
}

#[inline]
pub(crate) fn run_blocking_call<T>(site: &'static Location<'static>, call: impl FnOnce() -> T) -> T {
    let prediction = &PREDICTIONS[std::ptr::from_ref(site).addr() % PREDICTIONS.len()];
    let hand_off = enter_blocking_call(prediction);
    let result = call();
    if let Some(hand_off) = hand_off {
        update_prediction(prediction, hand_off);
    } else if current_worker().is_some_and(|worker| worker.ownership.proc_index().is_none()) {
        prediction.store(UNKNOWN, Relaxed);
    }
    // Waits for a P, if the call has lost its own.
    drop(CriticalSection::enter());
    result
}

#[inline(always)]
fn enter_blocking_call(prediction: &AtomicU8) -> Option<HandOff> {
    let section = CriticalSection::enter();
    let (worker, proc) = section.worker.zip(section.proc())?;
    let has_shared_work = || !GLOBAL_QUEUE.is_empty() || PREEMPTED.has_runnable() || !WAITING.is_empty();
    let has_other_work = || proc.count_own_tasks() > 0 || has_shared_work();
    let predicted = prediction.load(Relaxed);
    // A P that sleeps with its task makes the other callers queue up when they return.
    let should_hand_off = predicted == SLEEPS || (predicted == UNKNOWN && has_other_work());
    let is_measured = should_hand_off && (predicted == UNKNOWN || proc.random.below(HANDOFFS_PER_MEASUREMENT) == 0);
    let is_handed_off = should_hand_off && try_hand_off(worker, proc, prediction);
    section.keep_entered();
    if !is_handed_off {
        worker.ownership.leave_for_blocking_call();
        return None;
    }
    with_stable_worker(|_| {
        worker.ownership.leave_for_blocking_call();
        // The task has no P, and is preempted if it computes.
        worker.ensure_cpu_timer_armed();
    });
    let run_count = get_run_count();
    let usage = is_measured.then(ThreadUsage::read);
    let time = clock::now();
    worker.proc_lost_at.store(time, Relaxed);
    Some(HandOff { time, run_count, usage })
}

fn get_run_count() -> Option<u16> {
    current_fiber().map(|fiber| fiber.data.run_count.get())
}

fn update_prediction(prediction: &AtomicU8, hand_off: HandOff) {
    if clock::now() < hand_off.time + MIN_HANDOFF_SLEEP {
        prediction.store(DOES_NOT_SLEEP, Relaxed);
    } else if let Some(earlier) = hand_off.usage {
        let has_slept = ThreadUsage::read().has_mostly_slept_since(earlier);
        // If the call has parked or was preempted, the usage is that of other tasks, or of another thread.
        let has_kept_thread = get_run_count() == hand_off.run_count;
        let measured = if has_slept { SLEEPS } else { DOES_NOT_SLEEP };
        prediction.store(if has_kept_thread { measured } else { UNKNOWN }, Relaxed);
    }
}

#[cold]
fn try_hand_off(worker: CurrentWorker, proc: &LocalProc, prediction: &AtomicU8) -> bool {
    if !can_get_worker() {
        return false;
    }
    // Only one call measures an unknown site, since each call that computes would take a thread.
    _ = prediction.compare_exchange(UNKNOWN, DOES_NOT_SLEEP, Relaxed, Relaxed);
    HANDOFF_COUNT.fetch_add(1, Relaxed);
    trace_buffer::record(proc.index(), Event::HandOff);
    let is_released = try_release_proc(worker, proc);
    wake_workers_and_poller();
    is_released
}
