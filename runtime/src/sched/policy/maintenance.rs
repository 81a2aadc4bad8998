//! How often a busy P runs its maintenance, and how many events it then admits.

use crate::sys::clock::Nanos;
use crate::tuning::*;

/// What a P has run since its last maintenance.
#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) switch_count: u64,
    pub(crate) yield_count: u64,
    /// From [`compute_interval`].
    pub(crate) interval: u64,
}

impl Workload {
    pub(crate) fn has_yielded(self) -> bool {
        self.yield_count > 0
    }

    pub(crate) fn are_tasks_slow(self) -> bool {
        self.interval == 1
    }
}

/// The switches until the next maintenance, given that the last `switch_count` took `elapsed`. The interval at most
/// doubles, since one short task among long ones says little about the next.
pub(crate) fn compute_interval(switch_count: u64, elapsed: Nanos) -> u64 {
    (switch_count * MAINTENANCE_INTERVAL / elapsed.max(1)).min(2 * switch_count).clamp(1, MAX_SWITCHES_PER_MAINTENANCE)
}

/// The capacity of each overflow queue, for a maintenance interval of `interval` switches. A woken task waits behind all of that
/// queue, so it holds about [`QUEUE_CAPACITY`] intervals of work, and slow tasks do not use it.
pub(crate) fn compute_overflow_capacity(interval: u64) -> usize {
    ((interval as usize - 1) * QUEUE_CAPACITY).min(MAX_OVERFLOW_CAPACITY)
}

/// Whether a batch from the global queue must wait. Most of its tasks need a new stack, so batches are rare while other tasks wait.
pub(crate) fn is_refill_deferred(do_tasks_wait: bool, time_since_refill: Nanos) -> bool {
    do_tasks_wait && time_since_refill < FAIRNESS_INTERVAL
}

/// What decides on a busy P's batch from the global queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueState {
    pub(crate) length: usize,
    pub(crate) has_overflow: bool,
    pub(crate) has_due_timers: bool,
    pub(crate) has_last_refill_run: bool,
    pub(crate) time_since_refill: Nanos,
    /// Other Ps' tasks then wait for threads that are not running.
    pub(crate) is_oversubscribed: bool,
}

impl QueueState {
    /// The most tasks to take, if a batch is due.
    pub(crate) fn select_refill_limit(self, workload: Workload) -> Option<usize> {
        let is_short = self.length <= BATCH_SIZE;
        let is_draining = is_short && !self.has_due_timers && !workload.has_yielded();
        // Tasks that yield keep the queue full, so the batch displaces them. Run-next chains can keep it full too.
        let has_capacity = is_draining || workload.has_yielded();
        let do_tasks_wait = !has_capacity || self.has_overflow || self.is_oversubscribed;
        let is_due =
            self.time_since_refill >= BUSY_POLL_INTERVAL && !is_refill_deferred(do_tasks_wait, self.time_since_refill);
        let would_displace_last_refill = !is_short && !self.has_last_refill_run;
        if !is_due || would_displace_last_refill || (!has_capacity && workload.are_tasks_slow()) {
            return None;
        }
        // The batch leaves room for events and spawns, which would otherwise displace a new task to the end of a backlog. A P
        // that has an overflow takes back as many subtasks as it releases.
        let minimum = if is_draining { BATCH_SIZE / 4 } else { BATCH_SIZE / 2 };
        Some(if self.has_overflow { BATCH_SIZE } else { BATCH_SIZE.saturating_sub(self.length).max(minimum) })
    }
}

/// Until when queued tasks go before new events, after a batch of events that began at `batch_start`.
///
/// They get as much time as the batch took: with one turn, each would wait for a batch of its own. The limit also covers
/// a batch during which the P did not run.
pub(crate) fn compute_backlog_deadline(batch_start: Nanos, now: Nanos) -> Nanos {
    now + now.saturating_sub(batch_start).min(MAX_BACKLOG_TURN)
}

/// The most tasks to move to a queue of `queue_length` tasks.
///
/// A full queue displaces its oldest tasks, so a queue that is draining takes only what fits. One whose
/// tasks yield or run long may stay full indefinitely.
pub(crate) fn compute_batch_limit(queue_length: usize, is_draining: bool) -> usize {
    if is_draining { QUEUE_CAPACITY.saturating_sub(queue_length).clamp(1, BATCH_SIZE) } else { BATCH_SIZE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interval_follows_the_mean_task_time() {
        let intervals = [0, 30, 1_000, 25_000, 5_000_000].map(|task_time| compute_interval(300, 300 * task_time));
        assert_eq!(intervals, [512, 512, 50, 2, 1]);
        assert_eq!([compute_interval(0, 7), compute_interval(1, 30)], [1, 2]);
    }

    #[test]
    fn overflow_capacity_shrinks_as_tasks_slow_down() {
        assert_eq!([512, 17, 5, 1].map(compute_overflow_capacity), [1024, 1024, 256, 0]);
    }

    const FAST_TASKS: Workload = Workload { switch_count: 512, yield_count: 0, interval: 512 };
    const YIELDING_TASKS: Workload = Workload { yield_count: 1, ..FAST_TASKS };
    const SLOW_TASKS: Workload = Workload { switch_count: 1, yield_count: 0, interval: 1 };

    fn create_queue(length: usize, time_since_refill: Nanos) -> QueueState {
        QueueState { length, time_since_refill, has_last_refill_run: true, ..QueueState::default() }
    }

    #[test]
    fn refill_is_rare_while_other_tasks_wait() {
        let find_interval = |queue: QueueState, workload: Workload| {
            let intervals = [BUSY_POLL_INTERVAL - 1, BUSY_POLL_INTERVAL, FAIRNESS_INTERVAL - 1, FAIRNESS_INTERVAL];
            let select_limit =
                |time_since_refill| QueueState { time_since_refill, ..queue }.select_refill_limit(workload);
            intervals.into_iter().find(|&interval| select_limit(interval).is_some())
        };
        let (short, long) = (create_queue(32, 0), create_queue(33, 0));
        for (queue, workload) in [(short, FAST_TASKS), (short, SLOW_TASKS), (long, YIELDING_TASKS)] {
            assert_eq!(find_interval(queue, workload), Some(BUSY_POLL_INTERVAL));
        }
        for queue in [
            long,
            QueueState { has_overflow: true, ..short },
            QueueState { has_due_timers: true, ..short },
            QueueState { is_oversubscribed: true, ..short },
        ] {
            assert_eq!(find_interval(queue, FAST_TASKS), Some(FAIRNESS_INTERVAL));
        }
        assert_eq!(find_interval(long, SLOW_TASKS), None);
        assert_eq!(find_interval(QueueState { has_last_refill_run: false, ..long }, YIELDING_TASKS), None);
    }

    #[test]
    fn refill_is_deferred_only_while_other_tasks_wait() {
        assert!(!is_refill_deferred(false, 0));
        assert_eq!(
            [FAIRNESS_INTERVAL - 1, FAIRNESS_INTERVAL].map(|time| is_refill_deferred(true, time)),
            [true, false]
        );
    }

    #[test]
    fn refill_leaves_room_but_is_never_empty() {
        let list_limits = |workload: Workload| {
            [0, 20, 32, 64].map(|length| create_queue(length, FAIRNESS_INTERVAL).select_refill_limit(workload).unwrap())
        };
        assert_eq!([FAST_TASKS, YIELDING_TASKS].map(list_limits), [[32, 12, 8, 16], [32, 16, 16, 16]]);
        let queue = QueueState { has_overflow: true, ..create_queue(32, FAIRNESS_INTERVAL) };
        assert_eq!(queue.select_refill_limit(FAST_TASKS), Some(32));
    }

    #[test]
    fn backlog_delays_events_for_a_limited_time() {
        assert_eq!(compute_backlog_deadline(100, 130), 160);
        assert_eq!(compute_backlog_deadline(0, 1000 * MAX_BACKLOG_TURN), 1001 * MAX_BACKLOG_TURN);
    }

    #[test]
    fn batch_displaces_tasks_only_from_a_queue_that_does_not_drain() {
        assert_eq!([0, 40, 64].map(|length| compute_batch_limit(length, true)), [32, 24, 1]);
        assert_eq!(compute_batch_limit(64, false), 32);
    }
}
