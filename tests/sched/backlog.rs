//! Events, and the tasks that they start, overtake a backlog of jobs. Signals are off, so that no preemption reorders tasks.

use crate::{MILLISECOND, assert_round_trip, compute_for, connect_to_echo_task, run_without_preemption, tasks_migrate};
use runtime::{chan, go, spawn, spawn_async, time, yield_now};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

/// Far more than run during a test, which ends its process when it has finished.
const JOB_COUNT: usize = 100_000;
const ROUND_COUNT: usize = 20;

static FINISHED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Each job takes long enough that, behind the backlog, one round would take seconds.
fn spawn_jobs() {
    for _ in 0..JOB_COUNT {
        go(|| {
            compute_for(MILLISECOND / 2);
            FINISHED_COUNT.fetch_add(1, SeqCst);
        });
    }
}

fn run_on_plain_thread(body: impl FnOnce() + Send + 'static) {
    let (sender, receiver) = chan::bounded(1);
    thread::spawn(move || {
        body();
        sender.send(()).unwrap();
    });
    receiver.recv().unwrap();
}

fn wait_for_callback() {
    let (sender, receiver) = chan::bounded(1);
    let _timer = time::after_func(MILLISECOND, move || sender.send(()).unwrap());
    receiver.recv().unwrap();
}

/// Runs every kind of event at once, so that they displace each other.
fn assert_events_overtake(start_backlog: impl FnOnce()) {
    let stream = connect_to_echo_task();
    let operations: [&(dyn Fn() + Sync); 6] = [
        &|| time::sleep(MILLISECOND),
        &wait_for_callback,
        &|| assert_round_trip(&stream, 7),
        &|| runtime::blocking(|| thread::sleep(MILLISECOND)),
        &|| run_on_plain_thread(|| ()),
        &|| run_on_plain_thread(|| spawn(|| ()).join().unwrap()),
    ];
    let (start, started) = chan::bounded::<()>(0);
    let future = spawn_async({
        let started = started.clone();
        async move {
            _ = started.recv_async().await;
            for _ in 0..ROUND_COUNT {
                time::sleep_async(MILLISECOND).await;
            }
        }
    });
    runtime::scope(|scope| {
        for operation in operations {
            let started = started.clone();
            scope.spawn(move || {
                _ = started.recv();
                (0..ROUND_COUNT).for_each(|_| operation());
            });
        }
        // A task that has not started may become part of the backlog. The others that wait are the future and the echo task.
        while runtime::metrics().waiting < operations.len() + 2 {
            time::sleep(MILLISECOND);
        }
        start_backlog();
        start.close();
    });
    future.join().unwrap();
    let finished_count = FINISHED_COUNT.load(SeqCst);
    assert!(finished_count < JOB_COUNT * 9 / 10, "{finished_count} jobs ran first");
}

#[test]
fn events_overtake_jobs_from_a_task() {
    run_without_preemption(1, || assert_events_overtake(spawn_jobs));
}

#[test]
fn events_overtake_jobs_from_a_plain_thread() {
    run_without_preemption(1, || assert_events_overtake(|| run_on_plain_thread(spawn_jobs)));
}

#[test]
fn events_overtake_jobs_beside_yielding_tasks() {
    run_without_preemption(1, || {
        for _ in 0..if tasks_migrate() { 16 } else { 1 } {
            go(|| {
                loop {
                    compute_for(MILLISECOND / 10);
                    yield_now();
                }
            });
        }
        assert_events_overtake(spawn_jobs);
    });
}
