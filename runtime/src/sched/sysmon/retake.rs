//! Applying the monitor's actions.

use crate::config;
use crate::cpu_limit::MAX_PROCS;
use crate::sched::dispatch::{HANDOFF_COUNT, PREEMPTION_COUNT, put_idle_proc};
use crate::sched::instrument::trace_buffer::{self, Event};
use crate::sched::policy::monitor::{Action, RetakeReason};
use crate::sched::proc::{PROCS, Proc, Request};
use crate::sched::worker::Worker;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::Nanos;
use crate::sys::{membarrier, signal::perf_timer::PerfTimer};
use crate::tuning::PERF_TIMER_PERIOD;

/// A P with its owner and its `switch_count`, as one scan saw them.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) proc: &'static Proc,
    pub(super) worker: &'static Worker,
    pub(super) switch_count: u64,
}

pub(super) struct Retakes {
    /// The retakes of one scan, which share one heavy fence. It never outgrows its initial capacity.
    pending: Vec<(Target, RetakeReason)>,
    /// One for each P, so that they take few descriptors. Empty with `perftimer=0`.
    perf_timers: Vec<PerfTimer>,
}

impl Retakes {
    pub(super) fn new() -> Retakes {
        let perf_timers = vec![PerfTimer::default(); if config::get().perf_timer { MAX_PROCS } else { 0 }];
        Retakes { pending: Vec::with_capacity(MAX_PROCS + 1), perf_timers }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn apply_action(&mut self, target: Target, action: Action) {
        let worker = target.worker;
        match action {
            Action::RequestMaintenance => target.proc.send_request(Request::Maintenance),
            Action::RequestYield => worker.request_yield(target.switch_count),
            Action::Retake(reason) => self.pending.push((target, reason)),
            Action::Signal => {
                worker.request_yield(target.switch_count);
                let (resume_count, mut status) = worker.status.get();
                if status.signalled_at.is_none() {
                    status.signalled_at = Some(status.slice_used);
                    worker.status.set((resume_count, status));
                    worker.arm_cpu_timer();
                    if let Some(timer) = self.perf_timers.get_mut(target.proc.index())
                        && !worker.is_perf_timer_armed.swap(true, Relaxed)
                    {
                        timer.arm(worker.tid(), PERF_TIMER_PERIOD);
                    }
                }
            }
        }
    }

    /// Makes the Ps idle, and calls `on_retake` for each one whose owner has not entered the runtime meanwhile.
    pub(super) fn execute(&mut self, now: Nanos, mut on_retake: impl FnMut(&Proc, RetakeReason)) {
        self.pending.iter().for_each(|(target, _)| target.worker.ownership.request_retake());
        if self.is_empty() || !membarrier::heavy_fence() {
            return self.pending.clear();
        }
        for (Target { proc, worker, .. }, reason) in self.pending.drain(..) {
            if !worker.ownership.try_retake(proc.index()) {
                continue;
            }
            worker.proc_lost_at.store(now, Relaxed);
            if reason == RetakeReason::Blocked {
                HANDOFF_COUNT.fetch_add(1, Relaxed);
                trace_buffer::record(proc.index(), Event::HandOff);
            } else {
                PREEMPTION_COUNT.fetch_add(1, Relaxed);
                trace_buffer::record(proc.index(), Event::Preemption);
                proc.prioritize_run_queue();
            }
            on_retake(proc, reason);
            // SAFETY: `try_retake` took the P from its owner.
            put_idle_proc(unsafe { PROCS.get_local(proc.index()) });
            // The task has no P now, and is preempted if it computes.
            worker.arm_cpu_timer();
        }
    }
}
