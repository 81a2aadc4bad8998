//! The contention limit: the number of Ps that run while tasks do little else than exchange messages.
//!
//! Such tasks share cache lines, and can run several times slower on two CPUs than on one, or nearly twice as fast. That depends
//! on the distance between the CPUs, which a hypervisor can change at any time. So the limit is found by trials: each halves or
//! doubles it briefly, and compares the rates of operations.
//!
//! That rate says nothing about tasks that compute, block or are idle. So a trial needs busy Ps that are saturated with
//! fine-grained work, and the limit is lifted once the enabled Ps are not.

use crate::sys::clock::{NEVER, Nanos};
use crate::tuning::*;

/// What the Ps have done in a period, in sum.
#[derive(Clone, Copy, Default, Debug)]
pub(crate) struct Activity {
    /// Task switches, spawns and channel operations.
    pub(crate) operation_count: u64,
    /// The time in which those were at most [`FINE_GRAINED_OPERATION_TIME`] apart, on average.
    pub(crate) fine_grained_time: Nanos,
    /// The times that a channel was found locked.
    pub(crate) collision_count: u64,
}

impl Activity {
    pub(crate) fn combine(self, other: Activity, operator: fn(u64, u64) -> u64) -> Activity {
        Activity {
            operation_count: operator(self.operation_count, other.operation_count),
            fine_grained_time: operator(self.fine_grained_time, other.fine_grained_time),
            collision_count: operator(self.collision_count, other.collision_count),
        }
    }
}

/// The activity since the last scan.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) activity: Activity,
    pub(crate) elapsed: Nanos,
    pub(crate) busy_count: usize,
    /// The lesser of the P count and the CPU count.
    pub(crate) max_parallelism: usize,
}

/// A changed limit, measured in rounds while tasks and their cache lines move.
#[derive(Clone, Copy)]
struct Trial {
    /// The limit before, and its operations per nanosecond.
    previous_limit: Option<usize>,
    previous_rate: f64,
    round_count: u32,
    /// The time that the previous limit would have saved.
    lost_time: f64,
}

#[derive(Default)]
pub(crate) struct ContentionLimit {
    limit: Option<usize>,
    trial: Option<Trial>,
    /// Since the period began. A period is a round of a trial, or the time between two trials.
    activity: Activity,
    elapsed: Nanos,
    /// Below [`MIN_TRIAL_INTERVAL`], the work has not been contended for long enough for a trial.
    trial_interval: Nanos,
    /// Those of the saturated periods since the last trial.
    collision_count: u64,
    /// Whether the next trial raises a limit that could also fall.
    should_raise: bool,
    /// By how much the mean enabled P is behind its [`MIN_FINE_GRAINED_SHARE`].
    fine_grained_deficit: f64,
}

impl ContentionLimit {
    pub(crate) fn get_limit(&self) -> Option<usize> {
        self.limit
    }

    /// The latest time for the next update, from the last one. The monitor must not stay parked with a limit.
    pub(crate) fn compute_timeout(&self) -> Nanos {
        match self.trial {
            Some(_) => self.compute_period() - self.elapsed,
            None => self.limit.map_or(NEVER, |_| 2 * MAX_FINE_GRAINED_DEFICIT),
        }
    }

    pub(crate) fn update(&mut self, sample: Sample) {
        self.activity = self.activity.combine(sample.activity, u64::saturating_add);
        self.elapsed += sample.elapsed;
        // A trial may restore a lower limit, so that one counts too.
        let lowest_limit = self.limit.into_iter().chain(self.trial.and_then(|trial| trial.previous_limit)).min();
        self.fine_grained_deficit = lowest_limit.map_or(0.0, |limit| {
            let fine_grained_time = sample.activity.fine_grained_time as f64 / limit as f64;
            (self.fine_grained_deficit + MIN_FINE_GRAINED_SHARE * sample.elapsed as f64 - fine_grained_time).max(0.0)
        });
        if self.fine_grained_deficit > MAX_FINE_GRAINED_DEFICIT as f64 {
            *self = ContentionLimit { trial_interval: self.trial_interval, ..ContentionLimit::default() };
        } else if self.elapsed >= self.compute_period() {
            match self.trial.take() {
                Some(trial) => self.end_round(trial),
                None => self.end_interval(sample),
            }
            (self.activity, self.elapsed) = Default::default();
        }
    }

    fn compute_period(&self) -> Nanos {
        match self.trial {
            Some(_) => (self.trial_interval / TRIAL_INTERVAL_DIVISOR).max(MIN_TRIAL_ROUND),
            None => self.trial_interval.max(MIN_TRIAL_INTERVAL / 2),
        }
    }

    fn compute_rate(&self) -> f64 {
        self.activity.operation_count as f64 / self.elapsed as f64
    }

    /// Whether that many Ps have been busy with fine-grained work in this period. If one had time to spare, a limit would take
    /// from events a P that serves them at once.
    fn is_saturated(&self, proc_count: usize) -> bool {
        self.activity.fine_grained_time as f64 >= MIN_FINE_GRAINED_SHARE * proc_count as f64 * self.elapsed as f64
    }

    fn end_interval(&mut self, sample: Sample) {
        let parallelism = sample.busy_count.min(sample.max_parallelism).max(2);
        match self.limit {
            Some(limit) if limit > 1 && !self.should_raise => self.start_trial(Some(limit / 2)),
            Some(limit) => self.start_trial(Some(2 * limit).filter(|&limit| limit < sample.max_parallelism)),
            None if !self.is_saturated(parallelism) => {
                self.trial_interval /= 2;
                self.collision_count /= 2;
            }
            None => {
                self.collision_count += self.activity.collision_count;
                // The first saturated period may include the start of the work, and so understate its rate.
                if self.trial_interval >= MIN_TRIAL_INTERVAL && self.collision_count >= COLLISIONS_PER_TRIAL {
                    self.start_trial(Some(parallelism / 2));
                }
                self.trial_interval = self.trial_interval.max(MIN_TRIAL_INTERVAL);
            }
        }
    }

    fn start_trial(&mut self, new_limit: Option<usize>) {
        self.collision_count = 0;
        let previous_limit = std::mem::replace(&mut self.limit, new_limit);
        self.trial = Some(Trial { previous_limit, previous_rate: self.compute_rate(), round_count: 0, lost_time: 0.0 });
    }

    /// A new limit reaches its rate only once caches have filled and the steal throttle has adapted, so it gets further rounds
    /// while those lose little time.
    fn end_round(&mut self, mut trial: Trial) {
        let speedup = self.compute_rate() / trial.previous_rate;
        trial.round_count += 1;
        trial.lost_time += (1.0 - speedup) * self.elapsed as f64;
        let lower_limit = self.limit.filter(|&limit| limit < trial.previous_limit.unwrap_or(usize::MAX));
        let is_better = match lower_limit {
            Some(limit) => speedup > MIN_LIMIT_GAIN && self.is_saturated(limit),
            None => speedup * MIN_KEPT_LIMIT_GAIN > 1.0,
        };
        // Workers wake or stop in the first round.
        if is_better && trial.round_count > 1 {
            self.should_raise = lower_limit.is_none();
            self.trial_interval = if self.limit.is_some() { MIN_TRIAL_INTERVAL } else { UNLIMITED_TRIAL_INTERVAL };
        } else if trial.round_count < MAX_TRIAL_ROUNDS && trial.lost_time < MAX_TRIAL_LOSS as f64 {
            self.trial = Some(trial);
        } else {
            let recovery_time = (trial.lost_time / MAX_TRIAL_LOSS_SHARE) as Nanos;
            self.trial_interval = (2 * self.trial_interval).max(recovery_time).min(MAX_TRIAL_INTERVAL);
            self.should_raise = lower_limit.is_some();
            self.limit = trial.previous_limit;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::clock::{MILLISECOND, SECOND};

    /// A program on `proc_count` Ps and as many CPUs.
    #[derive(Clone, Copy)]
    struct Program {
        proc_count: usize,
        /// The operations per microsecond, for a number of enabled Ps.
        compute_rate: fn(usize) -> u64,
        /// For the same numbers.
        compute_fine_grained_percent: fn(usize) -> u64,
        collisions_per_scan: u64,
    }

    const CONTENDED: Program = Program {
        proc_count: 2,
        compute_rate: |count| 40 / count as u64,
        compute_fine_grained_percent: |_| 100,
        collisions_per_scan: 30,
    };
    const SCALABLE: Program = Program { compute_rate: |count| 20 * count as u64, ..CONTENDED };

    /// Scans as the monitor does. Returns the time that the program has spent at each number of enabled Ps.
    fn simulate(contention: &mut ContentionLimit, program: Program, duration: Nanos) -> Vec<Nanos> {
        let mut times = vec![0; program.proc_count + 1];
        while times.iter().sum::<Nanos>() < duration {
            let busy_count = contention.get_limit().unwrap_or(program.proc_count);
            let elapsed = contention.compute_timeout().min(SCAN_INTERVAL);
            let activity = Activity {
                operation_count: (program.compute_rate)(busy_count) * elapsed / 1000,
                fine_grained_time: busy_count as u64 * elapsed * (program.compute_fine_grained_percent)(busy_count)
                    / 100,
                collision_count: program.collisions_per_scan,
            };
            contention.update(Sample { activity, elapsed, busy_count, max_parallelism: program.proc_count });
            times[busy_count] += elapsed;
        }
        times
    }

    fn measure_share(contention: &mut ContentionLimit, program: Program, enabled_count: usize) -> f64 {
        simulate(contention, program, SECOND)[enabled_count] as f64 / SECOND as f64
    }

    #[test]
    fn limit_follows_the_faster_count_and_trials_take_little_time() {
        let mut contention = ContentionLimit::default();
        for (program, best_count) in [(CONTENDED, 1), (SCALABLE, 2), (CONTENDED, 1)] {
            simulate(&mut contention, program, 2 * MAX_TRIAL_INTERVAL);
            let share = measure_share(&mut contention, program, best_count);
            assert!((0.96..1.0).contains(&share), "{share} of the time at {best_count} Ps");
        }
    }

    #[test]
    fn limit_finds_the_peak_among_many_procs() {
        let compute_rate = |count: usize| 1000 * count.min(8) as u64 / count.max(8) as u64;
        let share = measure_share(&mut <_>::default(), Program { proc_count: 128, compute_rate, ..CONTENDED }, 8);
        assert!(share > 0.9, "{share}");
    }

    #[test]
    fn trial_waits_for_caches_to_fill_while_it_loses_little() {
        let count_rounds = |speedups: &[f64]| {
            let mut contention = ContentionLimit { elapsed: MILLISECOND, ..ContentionLimit::default() };
            contention.activity.operation_count = MILLISECOND;
            contention.start_trial(Some(1));
            (contention.activity, contention.elapsed) = Default::default();
            let mut round_count = 0;
            while contention.trial.is_some() {
                let elapsed = contention.compute_timeout();
                let operation_count = (speedups[round_count.min(speedups.len() - 1)] * elapsed as f64) as u64;
                let activity = Activity { operation_count, fine_grained_time: elapsed, collision_count: 0 };
                contention.update(Sample { activity, elapsed, busy_count: 1, max_parallelism: 2 });
                round_count += 1;
            }
            (round_count, contention.get_limit())
        };
        assert_eq!(count_rounds(&[0.7, 0.9, 1.0, 1.2, 1.5]), (5, Some(1)));
        assert_eq!([2.0, 1.0, 0.45].map(|speedup| count_rounds(&[speedup])), [(2, Some(1)), (10, None), (4, None)]);
    }

    #[test]
    fn small_gain_keeps_all_procs() {
        let program = Program { compute_rate: |count| if count == 1 { 120 } else { 100 }, ..CONTENDED };
        assert!(measure_share(&mut <_>::default(), program, 2) > 0.9);
    }

    #[test]
    fn independent_or_coarse_tasks_get_no_trial() {
        let independent = Program { collisions_per_scan: 0, ..CONTENDED };
        let coarse = Program { compute_fine_grained_percent: |_| 75, ..CONTENDED };
        for program in [independent, coarse] {
            assert_eq!(measure_share(&mut <_>::default(), program, 1), 0.0);
        }
    }

    #[test]
    fn work_that_turns_coarse_under_a_limit_fails_its_trials() {
        let program = Program { compute_fine_grained_percent: |count| 45 * count as u64, ..CONTENDED };
        assert!(measure_share(&mut <_>::default(), program, 2) > 0.9);
    }

    #[test]
    fn other_work_lifts_the_limit_in_every_phase() {
        let idle = Program { compute_fine_grained_percent: |_| 0, ..CONTENDED };
        let mixed = Program { compute_fine_grained_percent: |_| 50, ..CONTENDED };
        for start in (0..200).map(|step| 5 * MILLISECOND + step * 700_000) {
            for (program, max_delay) in [(idle, 3 * MILLISECOND), (mixed, 7 * MILLISECOND)] {
                let mut contention = ContentionLimit::default();
                simulate(&mut contention, CONTENDED, start);
                assert!(contention.compute_timeout() <= 3 * MILLISECOND);
                let times = simulate(&mut contention, program, SECOND / 4);
                assert!(times[1] <= max_delay, "limited for {} ns after {start} ns", times[1]);
            }
        }
    }
}
