//! Sampling the stacks of the tasks that run, block or were preempted, while the world is stopped.

use super::obstacle::Obstacle;
use crate::fiber::{SampleRequest, Sampler, StackSample};
use crate::sched::ActiveTask;
use crate::sys::clock::{self, MILLISECOND, Nanos};
use crate::sys::signal::cpu_timer;
use crate::sys::syscall;
use crate::task::PREEMPTED;
use std::time::Duration;

/// Bounds the memory that samples take.
const MAX_BYTES: usize = 128 << 20;
/// Arming a timer discards its pending signal, so that is repeated only after more CPU time than the longest tick.
const REARM_INTERVAL: Nanos = 12 * MILLISECOND;
/// A thread that computes for this long without answering will not.
const ANSWER_TIMEOUT: Nanos = 5 * REARM_INTERVAL;
/// A quarter of the shortest tick.
const POLL_INTERVAL: Duration = Duration::from_micros(250);

pub(super) type SampleResult = Result<StackSample, Obstacle>;

struct PendingTask<'a> {
    task: &'a ActiveTask<'a>,
    /// With the CPU time of the task's thread when it was posted.
    request: Option<(SampleRequest<'a>, Nanos)>,
    /// The CPU time from which the timer may be armed.
    next_arming_at: Nanos,
}

/// Returns a result for each of `tasks`. All of them are polled together, so they share the wait for a tick. `deadline` is
/// in real time, also if the caller's timers use a virtual clock.
pub(super) fn sample_tasks(tasks: &[ActiveTask<'_>], deadline: Nanos) -> Vec<SampleResult> {
    let mut results = Vec::from_iter(tasks.iter().map(|_| Err(Obstacle::Timeout)));
    let mut pending =
        Vec::from_iter(tasks.iter().map(|task| PendingTask { task, request: None, next_arming_at: 0 }).enumerate());
    let (mut sampler, mut byte_count) = (Sampler::new(), 0);
    loop {
        pending.retain_mut(|(index, task)| {
            if byte_count >= MAX_BYTES || clock::now() >= deadline {
                return false;
            }
            let Some(result) = task.poll(&mut sampler) else { return true };
            byte_count += result.as_ref().map_or(0, StackSample::byte_count);
            results[*index] = result;
            false
        });
        if pending.is_empty() {
            return results;
        }
        syscall::sleep_thread(POLL_INTERVAL);
    }
}

impl PendingTask<'_> {
    /// The task may change between computing, sleeping and being preempted, so each call tries every method.
    fn poll(&mut self, sampler: &mut Sampler) -> Option<SampleResult> {
        let fiber = &self.task.fiber;
        if let Some(sample) = self.request.as_ref().and_then(|(request, _)| request.get_answer()) {
            return Some(Ok(sample));
        }
        if let Some(sample) = sampler.sample_caller(fiber) {
            return Some(Ok(sample.to_compact()));
        }
        // SAFETY: a listed task is not resumed.
        if let Some(Some(sample)) = PREEMPTED.with_listed(*fiber, || unsafe { sampler.sample_saved(fiber) }) {
            return Some(Ok(sample.to_compact()));
        }
        let worker = self.task.worker?;
        let thread = worker.tid();
        // The reserve may be running another task.
        if fiber.context().is_saved() {
            self.request = None;
            return None;
        }
        if let Some(sample) = sampler.sample_blocked(fiber, thread) {
            return Some(Ok(sample.to_compact()));
        }
        let cpu_time = thread.cpu_time()?;
        let signal = cpu_timer::signal().filter(|_| worker.cpu_timer().is_some());
        // A signal that stays pending would interrupt a later `ppoll` or `sigsuspend` that unblocks it.
        let obstacle = match signal {
            None => Obstacle::NoSignal,
            Some(signal) if thread.is_signal_blocked(signal) => Obstacle::SignalBlocked,
            Some(_) => Obstacle::NoAnswer,
        };
        match &self.request {
            None => self.request = SampleRequest::post(fiber).map(|request| (request, cpu_time)),
            Some((_, posted_at)) if cpu_time > posted_at + ANSWER_TIMEOUT => return Some(Err(obstacle)),
            Some(_) => {}
        }
        if obstacle == Obstacle::NoAnswer && self.request.is_some() && cpu_time >= self.next_arming_at {
            self.next_arming_at = cpu_time + REARM_INTERVAL;
            worker.arm_cpu_timer();
        }
        None
    }
}
