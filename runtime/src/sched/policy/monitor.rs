//! What the monitor does about one busy P.

use super::worker_status::WorkerStatus;
use crate::sys::clock::Nanos;
use crate::tuning::*;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) enum RetakeReason {
    Blocked,
    SignalMissed,
}

/// In rising order of disturbance to the running task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) enum Action {
    RequestMaintenance,
    /// The task yields at its next runtime call.
    RequestYield,
    Retake(RetakeReason),
    /// As `RequestYield`, and its CPU timer preempts it if it makes no call.
    Signal,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ProcSnapshot {
    pub(crate) status: WorkerStatus,
    pub(crate) is_in_section: bool,
    pub(crate) is_in_blocking_call: bool,
    pub(crate) is_contended: bool,
    pub(crate) is_disabled: bool,
    /// The task was not resumed from preemption, no timer is due, and the global queue is empty.
    pub(crate) may_finish_first: bool,
    /// False with `asyncpreemptoff=1`.
    pub(crate) is_async_preempt_enabled: bool,
    pub(crate) has_cpu_timer: bool,
    /// Whether a preempted task gives up its thread.
    pub(crate) can_switch_in_handler: bool,
}

impl ProcSnapshot {
    fn needs_signal(&self) -> bool {
        self.is_async_preempt_enabled && !self.is_in_section && self.status.stall_duration > 0
    }

    /// The action for a task that is blocked or has used its time slice.
    pub(crate) fn select_action(&self) -> Option<Action> {
        let status = &self.status;
        let is_long_call = self.is_in_blocking_call && self.is_contended && status.stall_duration >= TIME_SLICE;
        if !self.is_in_section && (status.is_blocked || is_long_call) {
            return Some(Action::Retake(RetakeReason::Blocked));
        }
        let is_signal_missed = status.signalled_at.is_some_and(|at| status.slice_used >= at + PREEMPT_SIGNAL_TIMEOUT);
        let time_slice = if self.is_disabled { SHORT_TASK_TIME_SLICE } else { TIME_SLICE };
        if !self.is_contended || status.slice_used < time_slice {
            None
        } else if !self.needs_signal() {
            Some(Action::RequestYield)
        } else if is_signal_missed || !self.has_cpu_timer {
            Some(Action::Retake(RetakeReason::SignalMissed))
        } else {
            Some(Action::Signal)
        }
    }

    /// How this P could serve events that no P is getting to.
    pub(crate) fn select_event_action(&self) -> Option<Action> {
        let has_run = self.status.slice_used >= MIN_TIME_SLICE;
        if self.is_disabled {
            None
        } else if self.status.stall_duration == 0 {
            Some(if has_run { Action::RequestYield } else { Action::RequestMaintenance })
        } else if self.may_finish_first
            && self.status.slice_used.min(self.status.stall_duration) < SHORT_TASK_TIME_SLICE
        {
            Some(Action::RequestMaintenance)
        } else {
            // If the task will keep a thread, preempt it early only if it would be preempted anyway.
            let is_cheap = self.can_switch_in_handler || self.status.stall_duration >= TIME_SLICE;
            (has_run && is_cheap && self.needs_signal()).then_some(Action::Signal)
        }
    }
}

/// Whether `queued_count` tasks, of which `run_count` ran in `elapsed`, wait long enough to be stolen.
pub(crate) fn exceeds_steal_delay(queued_count: usize, run_count: u64, elapsed: Nanos) -> bool {
    run_count * STEAL_DELAY < elapsed * queued_count as u64
}

/// Whether a P that has switched tasks `switch_count` times in `elapsed` expires its timers as soon as a scan would.
pub(crate) fn is_switching_often(switch_count: u64, elapsed: Nanos) -> bool {
    switch_count >= MIN_SWITCHES_PER_SCAN.max(elapsed / EVENT_SCAN_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::{Action::*, RetakeReason::*, *};

    fn create_snapshot(slice_used: Nanos, stall_duration: Nanos) -> ProcSnapshot {
        let mut proc =
            ProcSnapshot { is_contended: true, is_async_preempt_enabled: true, has_cpu_timer: true, ..<_>::default() };
        (proc.status.slice_used, proc.status.stall_duration) = (slice_used, stall_duration);
        proc
    }

    #[test]
    fn expired_slice_escalates_from_request_to_signal_to_retake() {
        assert_eq!(create_snapshot(TIME_SLICE - 1, 1).select_action(), None);
        assert_eq!(create_snapshot(TIME_SLICE, 0).select_action(), Some(RequestYield));
        let mut proc = create_snapshot(PREEMPT_SIGNAL_TIMEOUT, 1);
        assert_eq!(proc.select_action(), Some(Signal));
        assert_eq!(ProcSnapshot { is_contended: false, ..proc }.select_action(), None);
        proc.status.signalled_at = Some(0);
        assert_eq!(proc.select_action(), Some(Retake(SignalMissed)));
        proc.status.is_blocked = true;
        assert_eq!(proc.select_action(), Some(Retake(Blocked)));
        assert_eq!(ProcSnapshot { is_in_section: true, ..proc }.select_action(), Some(RequestYield));
    }

    #[test]
    fn switches_of_one_wakeup_do_not_count_as_switching_often() {
        let samples = [(3, EVENT_SCAN_INTERVAL), (20, SCAN_INTERVAL), (20, TIME_SLICE)];
        assert_eq!(samples.map(|(count, elapsed)| is_switching_often(count, elapsed)), [false, true, false]);
    }

    #[test]
    fn short_task_finishes_on_a_disabled_proc_and_before_later_events() {
        for (slice_used, expected) in [(SHORT_TASK_TIME_SLICE - 1, false), (SHORT_TASK_TIME_SLICE, true)] {
            let proc = ProcSnapshot { can_switch_in_handler: true, ..create_snapshot(slice_used, slice_used) };
            assert_eq!(ProcSnapshot { is_disabled: true, ..proc }.select_action() == Some(Signal), expected);
            assert_eq!(ProcSnapshot { may_finish_first: true, ..proc }.select_event_action() == Some(Signal), expected);
        }
    }

    #[test]
    fn events_preempt_a_short_task_only_if_that_frees_its_thread() {
        assert_eq!(create_snapshot(0, 0).select_event_action(), Some(RequestMaintenance));
        assert_eq!(create_snapshot(MIN_TIME_SLICE, TIME_SLICE).select_event_action(), Some(Signal));
        let short = create_snapshot(MIN_TIME_SLICE, 1);
        assert_eq!(short.select_event_action(), None);
        assert_eq!(ProcSnapshot { can_switch_in_handler: true, ..short }.select_event_action(), Some(Signal));
    }
}
