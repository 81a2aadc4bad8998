//! One scan of the busy Ps: sampling them, and choosing actions by `policy`.

use super::recovery::Recovery;
use super::retake::{Retakes, Target};
use crate::config;
use crate::cpu_limit::MAX_PROCS;
use crate::driver::netpoll;
use crate::sched::dispatch::{SYSMON, WAITING, can_get_worker, wake_workers_and_poller};
use crate::sched::policy::monitor::{Action, ProcSnapshot, RetakeReason, exceeds_steal_delay, is_switching_often};
use crate::sched::policy::worker_status::{ThreadProbe, WorkerSample};
use crate::sched::proc::{GLOBAL_QUEUE, IDLE, PROCS, Proc, Request, get_proc_count};
use crate::sched::worker::{ObservedBy, get_owner};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::Nanos;
use crate::sys::thread::Tid;
use crate::task::PREEMPTED;
use crate::tuning::*;

impl ThreadProbe for Tid {
    fn read_cpu_time(&self) -> Option<Nanos> {
        self.cpu_time()
    }

    fn is_asleep(&self) -> Option<bool> {
        Tid::is_asleep(*self)
    }
}

/// The counters of a P at one time, or their increase between two.
#[derive(Clone, Copy, Default)]
struct Progress {
    time: Nanos,
    switch_count: u64,
    sched_tick: u64,
}

pub(crate) struct Scanner {
    is_async_preempt_enabled: bool,
    scan_count: usize,
    /// At this scan: events wait, but no timer is due and the global queue is empty.
    are_only_sockets_waiting: bool,
    last_progress: Box<[Progress]>,
    retakes: Retakes,
    recovery: Recovery,
}

impl Scanner {
    pub(crate) fn new() -> Scanner {
        Scanner {
            is_async_preempt_enabled: config::get().async_preempt,
            scan_count: 0,
            are_only_sockets_waiting: false,
            last_progress: vec![Progress::default(); MAX_PROCS].into(),
            retakes: Retakes::new(),
            recovery: Recovery::default(),
        }
    }

    /// Returns the longest time until the next scan that this one calls for.
    pub(crate) fn scan_procs(&mut self, now: Nanos) -> Nanos {
        let mut next_interval = SCAN_INTERVAL;
        self.scan_count += 1;
        let has_idle_capacity = IDLE.has_idle_proc() && can_get_worker();
        let are_events_waiting = !has_idle_capacity && has_pending_events(now);
        self.are_only_sockets_waiting =
            are_events_waiting && GLOBAL_QUEUE.is_empty() && PROCS.find_earliest_timer() > now;
        let has_shared_work =
            are_events_waiting || !GLOBAL_QUEUE.is_empty() || PREEMPTED.has_runnable() || !WAITING.is_empty();
        let (mut is_section_stalled, mut are_all_switching) = (false, true);
        let mut cheapest: Option<(Action, Target)> = None;
        for proc in PROCS.iter_busy(self.scan_count % PROCS.len()) {
            let Some(worker) = get_owner(proc) else {
                // Taking the P may have woken the monitor, before the worker could acquire it.
                next_interval = next_interval.min(TRANSIT_SCAN_INTERVAL);
                continue;
            };
            let target = Target { proc, worker, switch_count: proc.switch_count.get() };
            let progress = self.measure_progress(target, now);
            lift_steal_throttle(proc, progress, now);
            are_all_switching &= is_switching_often(progress.switch_count, progress.time);
            let is_contended = proc.is_disabled() || (!has_idle_capacity && (has_shared_work || proc.has_tasks()));
            if is_contended && progress.switch_count <= progress.time / SLOW_SWITCH_INTERVAL {
                proc.send_request(Request::Maintenance);
            }
            if is_contended && worker.status.get().0 != worker.resume_count.get() {
                // The worker has just acquired this P. Only a second sample can show that it has blocked.
                next_interval = next_interval.min(CONFIRMATION_SCAN_INTERVAL);
            }
            let snapshot = self.take_snapshot(target, progress, is_contended, now);
            let status = &snapshot.status;
            let is_waiting = status.is_blocked || status.slice_used >= STALL_TIMEOUT;
            is_section_stalled |= snapshot.is_in_section && is_waiting && status.stall_duration >= STALL_TIMEOUT;
            if let Some(action) = snapshot.select_action() {
                self.retakes.apply_action(target, action);
            }
            if are_events_waiting
                && let Some(action) = snapshot.select_event_action()
                && cheapest.is_none_or(|(cheapest, _)| action < cheapest)
            {
                cheapest = Some((action, target));
            }
        }
        if let Some((action, target)) = cheapest.filter(|_| self.retakes.is_empty()) {
            target.proc.send_request(Request::ServeEvents);
            self.retakes.apply_action(target, action);
            if action == Action::Signal {
                // By then the worker that serves the events has armed its next timer.
                next_interval = next_interval.min(EVENT_SCAN_INTERVAL);
            }
        }
        self.retakes.execute(now, |proc, reason| {
            if are_events_waiting {
                proc.send_request(Request::ServeEvents);
            }
            if reason == RetakeReason::Blocked {
                SYSMON.is_fast_scan_requested.store(true, Relaxed);
            }
        });
        self.recovery.run(now, is_section_stalled);
        wake_workers_and_poller();
        let has_idle_poller = IDLE.has_poller() && IDLE.has_idle_proc();
        let deadline = PROCS.find_earliest_timer();
        let is_overdue = deadline.saturating_add(EVENT_SCAN_INTERVAL) <= now;
        let is_unowned =
            || PROCS.iter_with_timers(0).any(|proc| proc.is_disabled() && proc.timers.earliest() == deadline);
        if has_idle_poller || (are_all_switching && !IDLE.has_idle_proc() && !is_overdue && !is_unowned()) {
            return next_interval;
        }
        next_interval.min(deadline.saturating_sub(now).max(EVENT_SCAN_INTERVAL))
    }

    fn measure_progress(&mut self, Target { proc, switch_count, .. }: Target, time: Nanos) -> Progress {
        let sched_tick = proc.sched_tick.get();
        let last =
            std::mem::replace(&mut self.last_progress[proc.index()], Progress { time, switch_count, sched_tick });
        Progress {
            time: time - last.time,
            switch_count: switch_count - last.switch_count,
            sched_tick: sched_tick - last.sched_tick,
        }
    }

    fn take_snapshot(&self, target: Target, progress: Progress, is_contended: bool, now: Nanos) -> ProcSnapshot {
        let worker = target.worker;
        let section = worker.ownership.observe_section(ObservedBy::Monitor);
        let has_called_runtime = !section.is_unchanged_since(ObservedBy::Monitor);
        let ((last_resume_count, last_status), resume_count) = (worker.status.get(), worker.resume_count.get());
        let is_new_slice = resume_count != last_resume_count || (has_called_runtime && progress.switch_count > 0);
        let status =
            last_status.advance(WorkerSample { now, is_new_slice, has_called_runtime, is_contended }, &worker.tid());
        worker.status.set((resume_count, status));
        ProcSnapshot {
            status,
            is_in_section: section.is_inside(),
            is_in_blocking_call: section.is_in_blocking_call(),
            is_contended,
            is_disabled: target.proc.is_disabled(),
            may_finish_first: self.are_only_sockets_waiting && target.switch_count != target.proc.last_resumption.get(),
            is_async_preempt_enabled: self.is_async_preempt_enabled,
            has_cpu_timer: worker.cpu_timer().is_some(),
            can_switch_in_handler: crate::fiber::can_switch_in_handler(),
        }
    }
}

/// Enables stealing from a P whose tasks wait, unless it was disabled and they are still fine-grained.
fn lift_steal_throttle(proc: &Proc, progress: Progress, now: Nanos) {
    let throttle = &proc.steal_throttle;
    throttle.expire_backoff(now);
    if get_proc_count() > 1
        && (throttle.is_enabled() || progress.switch_count * MIN_TASK_RUN_TIME < progress.time)
        && (exceeds_steal_delay(usize::from(!proc.run_next.is_empty()), progress.switch_count, progress.time)
            || exceeds_steal_delay(proc.queue_len(), progress.sched_tick, progress.time))
    {
        throttle.enable();
    }
}

fn has_pending_events(now: Nanos) -> bool {
    PROCS.find_earliest_timer() <= now
        || !GLOBAL_QUEUE.events.is_empty()
        || !WAITING.pinned.workers.is_empty()
        || PROCS.iter_idle_with_tasks().next().is_some()
        || (netpoll::get_active_shard_mask() != 0 && netpoll::poller().has_events())
}
