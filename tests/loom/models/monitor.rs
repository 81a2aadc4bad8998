//! The monitor's own loop against running tasks. A P that two workers use at once is a data race on its queue.

use super::*;
use crate::fiber::{SAFE_POINT, SafePoint};
use crate::harness::check_with_bounds;
use crate::harness::threads::{advance_clock, prepare};
use crate::pacing::PAUSED_SCAN_COUNT;
use crate::sys::signal::cpu_timer::deliver_pending_signal;
use crate::sys::thread::ARE_THREADS_ASLEEP;
use crate::tuning::{SCAN_INTERVAL, TIME_SLICE};

/// A scan makes so many loads that most of these models allow a preemption or a stale load, but not both.
fn check_monitor(membarrier: Membarrier, model: impl Fn() + Copy + Send + Sync + 'static) {
    for (max_preemptions, max_stale_loads) in [(1, 0), (0, 1)] {
        check_with_bounds(max_preemptions, max_stale_loads, move || {
            MEMBARRIER.set(membarrier);
            model();
        });
    }
}

fn run_scans(scan_count: u64) {
    for _ in 0..scan_count {
        advance_clock(SCAN_INTERVAL);
        wait_until_quiescent();
    }
}

/// A task blocks on the only P while another is queued. The monitor's next scan will try to retake that P.
fn prepare_retake(body: impl FnOnce() + Send + 'static) -> &'static Gate {
    prepare(|| {
        start_workers(1, 2);
        let gate = start_gated_task(body);
        spawn::go(record_completion);
        start_deferred_thread(c"runtime-monitor");
        gate
    })
}

/// The second spawn displaces the first task, and so uses the P's queue.
fn spawn_two_tasks() {
    spawn::go(record_completion);
    spawn::go(record_completion);
}

pub(super) fn blocked_task_loses_its_proc() {
    check_monitor(Membarrier::Available, || {
        prepare_retake(|| {});
        advance_clock(SCAN_INTERVAL);
        assert_completed(1);
    });
}

/// A task is queued just as the monitor resumes the only P. One of the two must notify a worker.
pub(super) fn task_runs_after_pause_of_only_proc() {
    check_monitor(Membarrier::Available, || {
        prepare(|| {
            start_workers(1, 1);
            PAUSED_SCAN_COUNT.set(1);
            start_deferred_thread(c"runtime-monitor");
        });
        advance_clock(SCAN_INTERVAL);
        spawn::go(record_completion);
        assert_completed(1);
    });
}

pub(super) fn section_entry_and_retake_do_not_share_proc() {
    for membarrier in [Membarrier::Available, Membarrier::Unavailable] {
        check_monitor(membarrier, || {
            let gate = prepare_retake(spawn_two_tasks);
            advance_clock(SCAN_INTERVAL);
            gate.open();
            assert_completed(3);
        });
    }
}

/// Completes inside a section, and never leaves it. The monitor cannot retake that P, so no second task may complete on it.
fn block_in_section() {
    let _section = sched::CriticalSection::enter();
    occupy_worker();
}

/// The monitor retakes the only P for a queued task while its owner enters a section. If each misses the other, both tasks
/// complete. Missing the request takes both a preemption and a stale load.
pub(super) fn entering_worker_or_retaking_monitor_sees_the_other() {
    check(1, || {
        MEMBARRIER.set(Membarrier::Available);
        let gate = prepare(|| {
            start_workers(1, 2);
            let gate = start_gated_task(block_in_section);
            spawn::go(block_in_section);
            start_deferred_thread(c"runtime-monitor");
            gate
        });
        advance_clock(SCAN_INTERVAL);
        gate.open();
        assert_completed(1);
    });
}

pub(super) fn refused_heavy_fence_retakes_nothing() {
    check_monitor(Membarrier::Refused, || {
        let gate = prepare_retake(spawn_two_tasks);
        advance_clock(SCAN_INTERVAL);
        gate.open();
        assert_completed(3);
        assert_eq!(sched::collect_stats().handoffs, 0);
    });
}

/// The worker takes the idle P while the monitor parks. Only a monitor that stays awake retakes that P.
pub(super) fn taking_proc_wakes_parking_monitor() {
    check_monitor(Membarrier::Unavailable, || {
        prepare(|| {
            start_workers(1, 1);
            start_deferred_thread(c"runtime-monitor");
        });
        advance_clock(SCAN_INTERVAL);
        spawn::go(occupy_worker);
        wait_until_quiescent();
        loom::skip_branch();
        run_scans(TIME_SLICE / SCAN_INTERVAL + 2);
        assert_eq!(sched::collect_stats().handoffs, 1, "the monitor sleeps while a P is busy");
    });
}

/// A task on the only P has been asked to yield. Once the gate opens, it gets its signal and then runs `body`.
fn prepare_preemption(worker_count: usize, queued: impl FnOnce() + Send + 'static, body: fn()) -> &'static Gate {
    ARE_THREADS_ASLEEP.set(false);
    let gate = leak(Gate::default());
    start_workers(1, worker_count);
    spawn::go(move || {
        spawn::go(queued);
        gate.wait();
        deliver_pending_signal();
        body();
    });
    wait_until_quiescent();
    start_deferred_thread(c"runtime-monitor");
    run_scans(2 * TIME_SLICE / SCAN_INTERVAL);
    gate
}

fn check_preemption(safe_point: SafePoint, worker_count: usize) {
    check_monitor(Membarrier::Unavailable, move || {
        SAFE_POINT.set(safe_point);
        let gate = prepare(|| prepare_preemption(worker_count, record_completion, spawn_two_tasks));
        advance_clock(SCAN_INTERVAL);
        gate.open();
        assert_completed(3);
    });
}

/// The handler gives up the P while the monitor scans, and both tasks then get it in turn.
pub(super) fn preempted_task_and_queued_task_share_one_proc() {
    check_preemption(SafePoint::Unreachable, 2);
}

pub(super) fn switched_out_task_and_queued_task_share_one_worker() {
    check_preemption(SafePoint::Reached, 1);
}

/// The walk must not read the stack of the task that the reserve resumes, and that task must not use a P before the end.
pub(super) fn reserve_runs_preempted_task_during_walk() {
    check_monitor(Membarrier::Unavailable, || {
        SAFE_POINT.set(SafePoint::Reached);
        let worker_gate = leak(Gate::default());
        let walk = prepare(|| {
            let complete_and_spawn = || {
                record_completion();
                spawn_two_tasks();
            };
            prepare_preemption(1, || worker_gate.wait(), complete_and_spawn).open();
            start_deferred_thread(c"runtime-reserve");
            wait_until_quiescent();
            sched::TaskWalk::begin(NEVER).unwrap()
        });
        advance_clock(SCAN_INTERVAL);
        let mut preempted_count = 0;
        _ = walk.for_each_task(|task| {
            preempted_count += usize::from(task.status == sched::TaskStatus::Preempted);
            std::ops::ControlFlow::Continue(())
        });
        assert_eq!(preempted_count, 1);
        assert_completed(1);
        loom::skip_branch();
        drop(walk);
        worker_gate.open();
        assert_completed(3);
    });
}
