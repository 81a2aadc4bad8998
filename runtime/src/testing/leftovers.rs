//! Finding deadlocked tests while finished tests have left tasks, threads or timers behind.
//!
//! Such a *leftover* may be a service that the tests share, so it cannot be proved that it will wake no task. The running
//! tests therefore count as deadlocked once they have *stalled* for [`STALL_TIMEOUT`]: all their tasks stay in the same
//! waits, and every timer, thread and other task that could end one is a leftover.

use crate::driver::source_pool::SOURCE_POOL;
use crate::sched::{self, TaskStatus, TaskWalk};
use crate::sys::clock::{self, MILLISECOND, Nanos};
use crate::sys::thread::{self, Tid};
use crate::task::{TestContext, TestPhase, WaitReason};
use crate::{config, interpose};
use std::ops::ControlFlow;
use std::ptr;
use std::time::Duration;

/// How long a leftover has to wake a task. The time during which one of a passed test computes does not count.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const SAMPLE_INTERVAL: Nanos = 250 * MILLISECOND;
const STOP_THE_WORLD_TIMEOUT: Nanos = 20 * MILLISECOND;

/// The id of each task of the running tests, and when it began to wait, in ascending order.
type Waits = Vec<(u64, Option<Nanos>)>;

enum Sample {
    /// A running test may continue without a leftover's help.
    Active,
    /// A leftover is computing, or the tasks could not be read.
    Inconclusive,
    Stalled(Waits),
}

pub(super) struct LeftoverMonitor {
    finished_tests: Vec<&'static TestContext>,
    next_sample_time: Nanos,
    /// The waits of the current stall, and how long it has lasted.
    stall: Option<(Waits, Nanos)>,
}

impl LeftoverMonitor {
    pub(super) const fn new() -> LeftoverMonitor {
        LeftoverMonitor { finished_tests: Vec::new(), next_sample_time: 0, stall: None }
    }

    pub(super) fn add_finished_test(&mut self, test: &'static TestContext) {
        self.finished_tests.push(test);
    }

    /// Whether `running_tests` have stalled for [`STALL_TIMEOUT`]. `count_idle_threads` counts the harness's threads that
    /// wake nothing.
    pub(super) fn detect_stall(
        &mut self,
        running_tests: &[&'static TestContext],
        count_idle_threads: impl FnOnce() -> usize,
    ) -> bool {
        if !config::get().deadlock_check || clock::now() < self.next_sample_time {
            return false;
        }
        self.next_sample_time = clock::now() + SAMPLE_INTERVAL;
        match (self.take_sample(running_tests, count_idle_threads()), &mut self.stall) {
            (Sample::Active, stall) => *stall = None,
            (Sample::Inconclusive, _) => {}
            (Sample::Stalled(waits), Some((known_waits, duration))) if waits == *known_waits => {
                *duration += SAMPLE_INTERVAL;
                return *duration >= clock::span(STALL_TIMEOUT) && !interpose::can_wake_futex_waiters();
            }
            (Sample::Stalled(waits), stall) => *stall = Some((waits, 0)),
        }
        false
    }

    fn take_sample(&self, running_tests: &[&'static TestContext], idle_thread_count: usize) -> Sample {
        let is_running = |test: &TestContext| running_tests.iter().any(|&running| ptr::eq(running, test));
        let (mut thread_count, mut task_count) = (0, 0);
        // A failed test's leftovers are abandoned, and may compute forever.
        let (mut passed_tests, mut passed_threads) = (Vec::<&TestContext>::new(), Vec::<Tid>::new());
        for &test in &self.finished_tests {
            test.update_state(|state| {
                thread_count += state.thread_ids.len();
                task_count += state.task_ids.len();
                if state.phase != TestPhase::Failed {
                    passed_threads.extend(&state.thread_ids);
                    passed_tests.extend((!state.task_ids.is_empty()).then_some(test));
                }
            });
        }
        let has_leftovers = thread_count + task_count != 0 || sched::has_timer(|_| true);
        let runtime_thread_count = sched::get_service_thread_count() + sched::get_worker_count();
        if !has_leftovers
            || sched::has_timer(|owner| owner.is_none_or(is_running))
            || thread::count() != Some(thread_count + idle_thread_count + runtime_thread_count)
        {
            return Sample::Active;
        }

        let mut is_computing = passed_threads.iter().any(|thread| thread.is_asleep() == Some(false));
        let running_task_count: usize =
            running_tests.iter().map(|test| test.update_state(|state| state.task_ids.len())).sum();
        let Some(walk) = TaskWalk::begin(clock::now() + STOP_THE_WORLD_TIMEOUT) else { return Sample::Inconclusive };
        let (mut waits, has_async_io) = (Waits::new(), SOURCE_POOL.has_watchers());
        let flow = walk.for_each_task(|snapshot| {
            let Some(task) = snapshot.task else { return ControlFlow::Continue(()) };
            match (task.get_test(), snapshot.status) {
                (Some(test), status) if !is_running(test) => {
                    is_computing |= !matches!(status, TaskStatus::Waiting(_) | TaskStatus::Blocked)
                        && passed_tests.iter().any(|&passed| ptr::eq(passed, test));
                }
                (_, TaskStatus::Waiting(WaitReason::Future)) if has_async_io => return ControlFlow::Break(()),
                (test, TaskStatus::Waiting(reason)) if !reason.can_end_by_itself() => {
                    waits.extend(test.map(|_| (task.id, snapshot.since)));
                }
                _ => return ControlFlow::Break(()),
            }
            ControlFlow::Continue(())
        });
        drop(walk);
        // The walk omits stackless tasks, whose progress is therefore unknown.
        if flow.is_break() || waits.len() != running_task_count {
            return Sample::Active;
        }
        waits.sort_unstable();
        if is_computing { Sample::Inconclusive } else { Sample::Stalled(waits) }
    }
}
