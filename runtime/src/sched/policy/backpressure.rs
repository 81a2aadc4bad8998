//! When a busy P postpones polling sockets, so that the requests that it has begun can complete.
//!
//! Sockets' tasks enter the local queue, and so do their subtasks. If they arrive faster than they complete, they keep that queue full,
//! and the tasks that they displace starve. So while tasks are displaced, a poll waits until the backlog is near its *baseline*,
//! which estimates the part that sockets did not cause.

use crate::sys::clock::Nanos;
use crate::tuning::{BACKLOG_TOLERANCE, MAX_POLL_CHECK_INTERVAL, POLL_DELAY_PER_EVENT, POLL_DELAY_TICKS_PER_EVENT};

/// A P's runnable tasks at one time, with its share of those that belong to no P.
#[derive(Clone, Copy)]
pub(crate) struct Backlog {
    pub(crate) time: Nanos,
    pub(crate) sched_tick: u64,
    pub(crate) task_count: usize,
    /// Whether any is outside the local queue.
    pub(crate) has_displaced_tasks: bool,
}

#[derive(Default)]
pub(crate) struct Backpressure {
    baseline: usize,
    /// The tasks that the last poll woke. The timeout is in proportion, so that a few sockets wait little.
    event_count: usize,
    wait: Option<Wait>,
}

/// The postponement of one poll.
struct Wait {
    start_tick: u64,
    checked_at: Nanos,
    duration: Nanos,
}

impl Backpressure {
    /// Call when a poll is due. If the result is true, poll and call [`Backpressure::record_poll`].
    pub(crate) fn should_poll(&mut self, backlog: Backlog) -> bool {
        let (task_count, baseline) = (backlog.task_count, self.baseline.min(backlog.task_count));
        self.baseline = if !backlog.has_displaced_tasks {
            // The next batch may displace these tasks, which are then just within the tolerance.
            baseline.max(task_count * 2 / 3)
        } else if task_count <= baseline * 3 / 2 + BACKLOG_TOLERANCE {
            // A wait that has drained the excess shows that the baseline may be too high.
            baseline.saturating_sub(if self.wait.is_some() { self.event_count } else { 0 })
        } else if self.has_timed_out(backlog) {
            task_count
        } else {
            return false;
        };
        true
    }

    pub(crate) fn record_poll(&mut self, event_count: usize) {
        (self.event_count, self.wait) = (event_count, None);
    }

    /// The first call begins the wait.
    fn has_timed_out(&mut self, Backlog { time, sched_tick, .. }: Backlog) -> bool {
        let wait = self.wait.get_or_insert(Wait { start_tick: sched_tick, checked_at: time, duration: 0 });
        wait.duration += (time - std::mem::replace(&mut wait.checked_at, time)).min(MAX_POLL_CHECK_INTERVAL);
        let event_count = self.event_count as u64;
        wait.duration >= event_count * POLL_DELAY_PER_EVENT
            || sched_tick >= wait.start_tick + event_count * POLL_DELAY_TICKS_PER_EVENT
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::clock::{MICROSECOND, MILLISECOND};
    use crate::tuning::BATCH_SIZE;

    /// A P whose tasks each take `task_time`, and whose local queue holds 64.
    struct Simulation {
        backpressure: Backpressure,
        sched_tick: u64,
        task_time: Nanos,
    }

    impl Simulation {
        fn new(task_time: Nanos) -> Simulation {
            Simulation { backpressure: Backpressure::default(), sched_tick: 0, task_time }
        }

        /// Runs tasks until a poll, which wakes `event_count`. `count_tasks` gives the backlog after a number of them. Returns that number.
        fn run_until_poll(&mut self, event_count: usize, count_tasks: impl Fn(usize) -> usize) -> usize {
            for run_count in 0.. {
                let (sched_tick, task_count) = (self.sched_tick, count_tasks(run_count));
                let (time, has_displaced_tasks) = (sched_tick * self.task_time, task_count > 64);
                if self.backpressure.should_poll(Backlog { time, sched_tick, task_count, has_displaced_tasks }) {
                    self.backpressure.record_poll(event_count);
                    return run_count;
                }
                self.sched_tick += 1;
            }
            unreachable!("a wait has a timeout")
        }

        /// Serves `poll_count` full batches of requests that each leave four subtasks. Returns the backlog at each poll.
        fn serve_requests(&mut self, mut task_count: usize, poll_count: usize) -> Vec<usize> {
            let serve_batch = |_| {
                task_count += 4 * BATCH_SIZE;
                task_count -= self.run_until_poll(BATCH_SIZE, |run_count| task_count - run_count);
                task_count
            };
            (0..poll_count).map(serve_batch).collect()
        }
    }

    #[test]
    fn subtasks_of_requests_do_not_accumulate() {
        let mut simulation = Simulation::new(50 * MICROSECOND);
        simulation.run_until_poll(BATCH_SIZE, |_| 0);
        assert_eq!(simulation.serve_requests(0, 7), [64, 79, 64, 79, 64, 79, 64]);
    }

    #[test]
    fn backlog_that_a_timeout_has_accepted_is_drained() {
        let mut simulation = Simulation::new(50 * MICROSECOND);
        assert_eq!(simulation.run_until_poll(BATCH_SIZE, |_| 1000), 0);
        let backlogs = simulation.serve_requests(1000, 40);
        assert!(backlogs[38..].contains(&64), "backlogs: {backlogs:?}");
    }

    #[test]
    fn other_tasks_postpone_one_poll_in_proportion_to_the_last() {
        let cases = [
            (MILLISECOND / 10, 0, 0),
            (MILLISECOND / 10, 1, 5),
            (MILLISECOND, 32, 16),
            (MICROSECOND, 2, 128),
            (100 * MILLISECOND, 32, 7),
        ];
        for (task_time, event_count, expected_count) in cases {
            let mut simulation = Simulation::new(task_time);
            simulation.run_until_poll(event_count, |_| 0);
            let run_counts =
                [1000, 1400, 900, 1300, 500, 760].map(|count| simulation.run_until_poll(event_count, |_| count));
            assert_eq!(run_counts, [expected_count, 0, 0, 0, 0, 0]);
        }
    }

    #[test]
    fn tasks_that_only_sockets_displace_postpone_no_poll() {
        let mut simulation = Simulation::new(MILLISECOND);
        assert_eq!([60, 70, 76, 70].map(|count| simulation.run_until_poll(BATCH_SIZE, |_| count)), [0; 4]);
    }
}
