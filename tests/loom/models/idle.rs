//! No wakeup of an idle worker is lost. The monitor, which would hide one, does not run.

use super::*;
use crate::harness::check_with_bounds;
use crate::harness::memory::disable_drop_order_check;
use crate::harness::threads::{advance_clock, prepare, race};
use crate::sync::Semaphore;
use crate::sys::clock::{MILLISECOND, SECOND};
use crate::sys::thread::SPAWN_FAILURE_COUNT;
use crate::time;
use crate::tuning::{FAIRNESS_INTERVAL, LONE_YIELDS_PER_MAINTENANCE, QUEUE_CAPACITY, WORKER_IDLE_TIMEOUT};

pub(super) fn injected_task_reaches_parking_worker() {
    check(1, || {
        let gate = prepare(|| {
            start_workers(1, 1);
            start_gated_task(|| {})
        });
        gate.open();
        spawn::go(record_completion);
        assert_completed(1);
    });
}

pub(super) fn searcher_that_finds_work_wakes_next_worker() {
    check(1, || {
        prepare(|| start_workers(2, 2));
        spawn::go(occupy_worker);
        spawn::go(occupy_worker);
        assert_completed(2);
    });
}

/// The thief may be parking, and finds the task by `has_stealable_tasks`.
pub(super) fn spawned_task_is_stolen_from_busy_proc() {
    check_steals_of_spawns(1);
}

/// One more than the local queue and the run-next slot hold.
pub(super) fn subtask_is_stolen_from_busy_proc() {
    check_steals_of_spawns(QUEUE_CAPACITY + 2);
}

fn check_steals_of_spawns(spawn_count: usize) {
    check(1, move || {
        let gates = prepare(|| {
            start_workers(2, 2);
            let parent = start_gated_task(move || {
                (0..spawn_count).for_each(|_| spawn::go(record_completion));
                occupy_worker();
            });
            [start_gated_task(|| {}), parent]
        });
        gates.into_iter().for_each(Gate::open);
        assert_completed(spawn_count + 1);
    });
}

/// Parks `task_count` tasks, each of which runs `body` once it has a permit. Call it in `prepare`.
fn park_on_semaphore(task_count: usize, body: fn()) -> &'static Semaphore {
    let semaphore = leak(Semaphore::new(0));
    for _ in 0..task_count {
        spawn::go(move || {
            semaphore.acquire().forget();
            body();
        });
        wait_until_quiescent();
    }
    semaphore
}

pub(super) fn overflowed_task_is_stolen_from_busy_proc() {
    const WAITER_COUNT: usize = QUEUE_CAPACITY + 1;
    check(1, || {
        let gates = prepare(|| {
            start_workers(2, 2);
            let semaphore = park_on_semaphore(WAITER_COUNT, record_completion);
            let waker = start_gated_task(|| {
                semaphore.add_permits(WAITER_COUNT);
                occupy_worker();
            });
            [start_gated_task(|| {}), waker]
        });
        gates.into_iter().for_each(Gate::open);
        assert_completed(WAITER_COUNT + 1);
    });
}

/// Occupies the only P, with nothing in its own queues and one task in the global queue's backlog. Call it in `prepare`.
fn leave_task_in_backlog() {
    spawn::go(|| {
        // The first displaced task goes to the overflow, and the second to the backlog.
        for _ in 0..QUEUE_CAPACITY + 3 {
            spawn::go(|| {
                if COMPLETED_COUNT.get() > 0 {
                    record_completion();
                } else if !sched::has_queued_tasks() {
                    occupy_worker();
                }
            });
        }
    });
    assert_completed(1);
    assert_eq!(sched::collect_stats().global_queue, 1);
}

/// Two Ps share the model's CPU, so the searcher tries to steal first, and must not park without checking the global queue.
/// A batch has one task here, so a batch with the injected task has none from the backlog.
pub(super) fn searcher_takes_backlog_task_and_injected_task() {
    check(1, || {
        prepare(|| {
            start_workers(1, 2);
            leave_task_in_backlog();
        });
        race(|| spawn::go(record_completion), || sched::set_proc_count(2));
        assert_completed(3);
    });
}

/// Once a searcher has taken the injected task, only the backlog's length shows that another worker is needed.
pub(super) fn searcher_wakes_next_worker_for_backlog_task() {
    check(1, || {
        prepare(|| {
            start_workers(1, 3);
            leave_task_in_backlog();
        });
        spawn::go(occupy_worker);
        sched::set_proc_count(3);
        assert_completed(3);
    });
}

/// As [`start_gated_task`], but the P's last maintenance has found its tasks slow. So its overflow has no capacity, and its next
/// maintenance is due at the next switch. That one takes no batch from the global queue, unless the clock has advanced.
fn start_slow_gated_task(body: impl FnOnce() + Send + 'static) -> &'static Gate {
    let gate = leak(Gate::default());
    spawn::go(move || {
        for _ in 0..=LONE_YIELDS_PER_MAINTENANCE {
            advance_clock(FAIRNESS_INTERVAL);
            sched::CriticalSection::enter().yield_now();
        }
        gate.wait();
        body();
    });
    wait_until_quiescent();
    gate
}

/// The first caller that is the last task of its P occupies its worker, which thus never reaches the global queue.
fn complete_or_occupy_worker() {
    static HAS_OCCUPIED_WORKER: StaticCell<bool> = StaticCell::new(false);
    if !sched::has_queued_tasks() && !HAS_OCCUPIED_WORKER.replace(true) { occupy_worker() } else { record_completion() }
}

/// The waker's P may run all of its own tasks before the other worker's last check, which then has only the length of
/// the global queue's `started` part to show the displaced one. Stale loads would multiply the executions, and the models
/// of steals cover the same fences.
pub(super) fn displaced_started_task_reaches_parking_worker() {
    const WAITER_COUNT: usize = QUEUE_CAPACITY + 1;
    check_with_bounds(1, 0, || {
        let gates = prepare(|| {
            start_workers(2, 2);
            let semaphore = park_on_semaphore(WAITER_COUNT, complete_or_occupy_worker);
            [start_gated_task(|| {}), start_slow_gated_task(|| semaphore.add_permits(WAITER_COUNT))]
        });
        gates.into_iter().for_each(Gate::open);
        assert_completed(WAITER_COUNT);
    });
}

/// The same for the `unstarted` part.
pub(super) fn displaced_unstarted_task_reaches_parking_worker() {
    const SPAWN_COUNT: usize = QUEUE_CAPACITY + 2;
    check_with_bounds(1, 0, || {
        let gates = prepare(|| {
            start_workers(2, 2);
            let spawn_tasks = || (0..SPAWN_COUNT).for_each(|_| spawn::go(complete_or_occupy_worker));
            [start_gated_task(|| {}), start_slow_gated_task(spawn_tasks)]
        });
        gates.into_iter().for_each(Gate::open);
        assert_completed(SPAWN_COUNT);
    });
}

pub(super) fn injected_task_finds_proc_that_is_being_enabled() {
    check(1, || {
        prepare(|| {
            start_workers(1, 2);
            spawn::go(occupy_worker);
        });
        race(|| spawn::go(occupy_worker), || sched::set_proc_count(2));
        assert_completed(2);
    });
}

/// P 1 goes idle with a task in its queue, which only `idle_with_tasks` shows to a scan.
pub(super) fn task_left_on_disabled_proc_is_found() {
    check(1, || {
        let gates = prepare(|| {
            start_workers(2, 2);
            let create_task = || {
                start_gated_task(|| {
                    if sched::get_shard_hint() == 1 {
                        spawn::go(record_completion);
                    }
                })
            };
            let gates = [create_task(), create_task()];
            sched::set_proc_count(1);
            gates
        });
        gates.into_iter().for_each(Gate::open);
        assert_completed(1);
    });
}

/// Leaves a gated task on each of two Ps, and `backlog_task` in the global queue. P 1 is disabled, and its task runs `source_body`.
/// P 0 adopts the tasks of a disabled P once its own task has ended. Returns the gates by P index. Call it in `prepare`.
fn prepare_adoption(source_body: fn(), backlog_task: fn()) -> [&'static Gate; 2] {
    start_workers(2, 2);
    // Parked workers prefer the P that they had last, so only the P count selects P 0.
    sched::set_proc_count(1);
    let slow_gate = start_slow_gated_task(|| advance_clock(FAIRNESS_INTERVAL));
    sched::set_proc_count(2);
    // A spawn gives P 1 a notify budget, without which only the monitor would make its short queue stealable.
    spawn::go(|| spawn::go(|| {}));
    wait_until_quiescent();
    let source_gate = start_gated_task(source_body);
    sched::set_proc_count(1);
    slow_gate.open();
    wait_until_quiescent();
    // The second spawn of a series is no event, so the maintenance of P 0 leaves it in the global queue.
    let adopter_gate = leak(Gate::default());
    spawn::go(|| adopter_gate.wait());
    spawn::go(backlog_task);
    wait_until_quiescent();
    assert_eq!(sched::collect_stats().global_queue, 1);
    [adopter_gate, source_gate]
}

/// The thread that enables P 1 finds no idle P while P 0 has it in transit, so P 0 must notify a worker for the backlog.
pub(super) fn proc_enabled_during_adoption_gets_worker() {
    check(1, || {
        let adopter_gate = prepare(|| {
            let [adopter_gate, source_gate] = prepare_adoption(|| spawn::go(occupy_worker), occupy_worker);
            source_gate.open();
            adopter_gate
        });
        adopter_gate.open();
        sched::set_proc_count(2);
        assert_completed(2);
    });
}

/// P 0 may use the local queue of P 1 only after that P's worker has released it.
pub(super) fn proc_released_during_adoption_loses_no_task() {
    check(1, || {
        let spawn_tasks = || (0..2).for_each(|_| spawn::go(record_completion));
        let gates = prepare(|| prepare_adoption(spawn_tasks, record_completion));
        gates.into_iter().rev().for_each(Gate::open);
        assert_completed(3);
    });
}

pub(super) fn exiting_worker_loses_no_notification() {
    check(1, || {
        prepare(|| start_workers(2, 2));
        advance_clock(WORKER_IDLE_TIMEOUT);
        spawn::go(record_completion);
        assert_completed(1);
    });
}

pub(super) fn spawner_starts_worker_when_none_is_parked() {
    check(1, || {
        prepare(|| {
            start_workers(2, 1);
            sched::set_max_threads(2);
            wait_until_quiescent();
        });
        spawn::go(occupy_worker);
        spawn::go(occupy_worker);
        assert_completed(2);
    });
}

/// The thread cap is reached, so the request for a thread stays pending until the worker parks. The worker may find the
/// first task without serving the request, which then counts as a searcher and suppresses the second task's notification.
pub(super) fn parking_worker_serves_pending_thread_request() {
    check(1, || {
        let gate = prepare(|| {
            start_workers(2, 1);
            start_gated_task(|| {})
        });
        gate.open();
        spawn::go(record_completion);
        assert_completed(1);
        loom::skip_branch();
        spawn::go(record_completion);
        assert_completed(2);
    });
}

pub(super) fn spawner_retries_after_os_refuses_thread() {
    check(1, || {
        prepare(|| start_runtime(1));
        sched::set_max_threads(1);
        SPAWN_FAILURE_COUNT.set(1);
        start_deferred_thread(c"runtime-spawner");
        spawn::go(record_completion);
        assert_completed(0);
        advance_clock(SECOND);
        assert_completed(1);
    });
}

fn complete_after(delay: u64) {
    time::after_func(Duration::from_nanos(delay), record_completion);
}

/// The poller publishes `POLL_UNTIL` and prunes the timer mask while the timer is armed.
pub(super) fn poller_wakes_for_timer_armed_while_it_parks() {
    check(1, || {
        disable_drop_order_check();
        let gate = prepare(|| {
            start_workers(1, 1);
            start_gated_task(|| _ = time::after_func(Duration::from_secs(1), || {}).stop())
        });
        gate.open();
        complete_after(MILLISECOND);
        wait_until_quiescent();
        advance_clock(MILLISECOND);
        assert_completed(1);
    });
}

pub(super) fn poller_wakes_for_timer_armed_while_its_deadline_passes() {
    check(1, || {
        disable_drop_order_check();
        prepare(|| {
            start_workers(1, 1);
            // The poller keeps the deadline of a cancelled timer.
            time::after_func(Duration::from_millis(1), || {}).stop();
        });
        advance_clock(MILLISECOND);
        complete_after(MILLISECOND);
        wait_until_quiescent();
        advance_clock(MILLISECOND);
        assert_completed(1);
    });
}
