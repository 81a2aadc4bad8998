//! More runnable tasks than a local queue holds. Signals are off, so that no preemption reorders or moves them.

use crate::{Flag, MILLISECOND, compute_for, run_without_preemption, tasks_migrate};
use runtime::sync::Semaphore;
use runtime::{TaskState, chan, go, time, yield_now};
use std::sync::Arc;
use std::time::Duration;

/// Tasks that wait for one semaphore, and report when they have resumed.
#[derive(Clone)]
struct Waiters {
    count: usize,
    semaphore: Arc<Semaphore>,
    resumed: chan::Receiver<()>,
}

impl Waiters {
    /// Returns when all are parked. Pinned tasks would each take a thread, and use no run queue, so there are few of those.
    fn start(requested_count: usize) -> Waiters {
        Waiters::start_with(requested_count, || ())
    }

    /// Each runs `job` when it resumes.
    fn start_with(requested_count: usize, job: fn()) -> Waiters {
        let count = if tasks_migrate() { requested_count } else { 1 };
        let expected_count = runtime::metrics().waiting + count;
        let (report, resumed) = chan::unbounded();
        let waiters = Waiters { count, semaphore: Arc::new(Semaphore::new(0)), resumed };
        for _ in 0..count {
            let (waiters, report) = (waiters.clone(), report.clone());
            go(move || {
                waiters.semaphore.acquire().forget();
                job();
                _ = report.send(());
            });
        }
        while runtime::metrics().waiting < expected_count {
            time::sleep(MILLISECOND);
        }
        waiters
    }

    fn wake(&self) {
        // A P uses its overflow only after short task runs.
        (0..100).for_each(|_| yield_now());
        self.semaphore.add_permits(self.count);
    }

    fn have_resumed(&self) -> bool {
        self.resumed.len() == self.count
    }
}

#[test]
fn woken_tasks_resume_beside_endless_work() {
    fn start_yielders(stop: &Flag) {
        for stop in vec![stop.clone(); 63] {
            go(move || {
                while !stop.is_set() {
                    yield_now();
                }
            });
        }
    }
    fn respawn(stop: Flag) {
        if !stop.is_set() {
            go(move || respawn(stop));
        }
    }
    fn start_spawners(stop: &Flag) {
        (0..64).for_each(|_| respawn(stop.clone()));
    }
    fn start_sleepers(stop: &Flag) {
        for stop in vec![stop.clone(); 70] {
            go(move || {
                while !stop.is_set() {
                    time::sleep(Duration::from_nanos(100));
                }
            });
        }
    }

    run_without_preemption(1, || {
        // Each spawner is a run-next chain, which has a whole time slice on each turn.
        for (start_work, count) in [(start_yielders as fn(&Flag), 1200), (start_spawners, 100), (start_sleepers, 1200)]
        {
            let (waiters, stop) = (Waiters::start(count), Flag::default());
            waiters.wake();
            start_work(&stop);
            assert_eq!(waiters.resumed.iter().take(waiters.count).count(), waiters.count);
            stop.set();
            while runtime::metrics().tasks > 1 {
                time::sleep(MILLISECOND);
            }
        }
    });
}

#[test]
fn woken_tasks_do_not_wait_behind_all_slow_ones() {
    run_without_preemption(1, || {
        let (pair, jobs) = (Waiters::start(2), Waiters::start_with(600, || compute_for(MILLISECOND / 2)));
        jobs.wake();
        while jobs.resumed.len() < jobs.count / 20 {
            time::sleep(MILLISECOND);
        }
        let previous_count = jobs.resumed.len();
        pair.semaphore.add_permits(pair.count);
        pair.resumed.iter().take(pair.count).for_each(drop);
        let job_count = jobs.resumed.len() - previous_count;
        assert!(job_count < 200, "{job_count} jobs ran first");
    });
}

#[test]
fn woken_tasks_are_stolen_from_a_busy_proc() {
    run_without_preemption(2, || {
        let waiters = Waiters::start(500);
        let (has_resumed, observed) = (Flag::default(), waiters.clone());
        let observer = std::thread::spawn({
            let has_resumed = has_resumed.clone();
            move || {
                support::wait_until("all have resumed", || observed.have_resumed());
                has_resumed.set();
            }
        });
        waiters.wake();
        has_resumed.spin();
        observer.join().unwrap();
    });
}

#[test]
fn woken_tasks_resume_while_their_waker_blocks() {
    run_without_preemption(1, || {
        let waiters = Waiters::start(500);
        waiters.wake();
        support::wait_until("all have resumed", || waiters.have_resumed());
    });
}

#[test]
fn woken_tasks_are_not_reported_as_waiting() {
    run_without_preemption(1, || {
        let waiters = Waiters::start(200);
        waiters.wake();
        assert!(runtime::dump().groups().iter().all(|group| group.state() != TaskState::Waiting));
    });
}

/// Counts the leaves of a binary tree of tasks.
fn count_leaves(depth: u32) -> usize {
    if depth == 0 {
        return 1;
    }
    let (report, reports) = chan::bounded(0);
    for report in [report.clone(), report] {
        go(move || report.send(count_leaves(depth - 1)).unwrap());
    }
    reports.iter().sum()
}

#[test]
fn tree_of_tasks_completes_beside_yielding_tasks() {
    for procs in [1, 2, 4] {
        run_without_preemption(procs, || {
            let depth = if tasks_migrate() { 12 } else { 6 };
            assert_eq!(count_leaves(depth), 1 << depth);
            for _ in 0..2 * procs {
                go(|| {
                    loop {
                        yield_now();
                    }
                });
            }
            assert_eq!(count_leaves(depth), 1 << depth);
        });
    }
}
