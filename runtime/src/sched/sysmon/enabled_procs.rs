//! Disabling Ps for a while: the last as `crate::pacing` decides, and those past the contention limit. See `control/resize`.

use crate::config;
use crate::cpu_limit::MAX_PROCS;
use crate::pacing::Pacer;
use crate::sched::policy::contention::{Activity, ContentionLimit, Sample};
use crate::sched::proc::{IDLE, PROCS, Request};
use crate::sys::clock::{NEVER, Nanos};

pub(crate) struct EnabledProcs {
    pacer: Pacer,
    /// False with `contentionlimit=0`.
    may_limit: bool,
    contention: ContentionLimit,
    /// Each P's totals when it was last seen busy.
    last_totals: Box<[Activity]>,
    sampled_at: Nanos,
}

impl EnabledProcs {
    pub(crate) fn new() -> EnabledProcs {
        EnabledProcs {
            pacer: Pacer::default(),
            may_limit: config::get().contention_limit,
            contention: ContentionLimit::default(),
            last_totals: vec![Activity::default(); MAX_PROCS].into(),
            sampled_at: 0,
        }
    }

    /// Returns when to call again at the latest. Wake the workers and the poller afterwards.
    pub(super) fn update(&mut self, now: Nanos) -> Nanos {
        let pause_deadline = self.pacer.update(|| PROCS.iter_busy(0).count());
        let max_parallelism = IDLE.get_max_parallelism();
        if self.may_limit && max_parallelism > 1 {
            let sample = self.take_sample(max_parallelism, now);
            self.contention.update(sample);
        } else {
            self.contention = ContentionLimit::default();
        }
        for index in IDLE.set_enabled_procs(usize::from(pause_deadline.is_some()), self.contention.get_limit()) {
            PROCS.get(index).send_request(Request::ServeEvents);
        }
        pause_deadline.unwrap_or(NEVER).min(now.saturating_add(self.contention.compute_timeout()))
    }

    fn take_sample(&mut self, max_parallelism: usize, now: Nanos) -> Sample {
        let elapsed = now - std::mem::replace(&mut self.sampled_at, now);
        let mut sample = Sample { activity: Activity::default(), elapsed, busy_count: 0, max_parallelism };
        for proc in PROCS.iter_busy(0) {
            let totals = proc.read_activity();
            let last_totals = std::mem::replace(&mut self.last_totals[proc.index()], totals);
            let increase = totals.combine(last_totals, u64::saturating_sub);
            sample.activity = sample.activity.combine(increase, u64::saturating_add);
            sample.busy_count += 1;
        }
        sample
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sched::proc::get_enabled_proc_count;
    use crate::sys::clock::MILLISECOND;

    /// The runtime never starts, so the test can stand in for the Ps' owners and for the clock.
    #[test]
    fn contended_procs_are_disabled_until_the_work_ends() {
        support::run_in_child_process(|| {
            PROCS.grow(2);
            IDLE.set_proc_count(2, 2);
            let procs = [0, 1].map(|index| PROCS.take_idle(index).unwrap());
            let (mut enabled_procs, mut now) = (EnabledProcs::new(), 0);
            let mut scan = |running_count: usize| {
                for proc in &procs[..running_count] {
                    proc.channel_operation_count.add(if running_count == 1 { 30_000 } else { 10_000 });
                    proc.stats.fine_grained_time.add(MILLISECOND);
                    proc.stats.collision_count.add(50);
                }
                now += MILLISECOND;
                enabled_procs.update(now);
                get_enabled_proc_count()
            };
            assert_eq!([2, 2, 2, 1, 1, 1].map(&mut scan), [2, 2, 1, 1, 1, 1]);
            assert_eq!(procs.map(|proc| proc.has_request()), [false, true]);
            assert_eq!([0, 0, 0].map(&mut scan)[2], 2);
        });
    }
}
