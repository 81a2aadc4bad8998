//! A P that its own worker gives up: for a blocking call, or for a pinned task that waits.

use super::*;
use crate::chan::bounded;
use crate::harness::Data;
use crate::harness::threads::{get_thread_index, prepare};

/// The call returns only after the queued task has run, and then needs the P back.
pub(super) fn blocking_call_hands_off_and_regains_proc() {
    check(1, || {
        let gate = prepare(|| {
            start_workers(1, 2);
            start_gated_task(|| {
                let reply = leak(Gate::default());
                spawn::go(|| reply.open());
                spawn::blocking(|| reply.wait());
                record_completion();
            })
        });
        gate.open();
        assert_completed(1);
    });
}

pub(super) fn wakeup_reaches_parking_pinned_task() {
    check(1, || {
        let (sender, receiver) = bounded(1);
        let gate = prepare(|| {
            start_workers(1, 2);
            start_gated_task(move || {
                let _lock = spawn::lock_os_thread();
                let thread_index = get_thread_index();
                assert_eq!(receiver.recv().map(|data: Data| data.get()), Ok(1));
                assert_eq!(get_thread_index(), thread_index);
                occupy_worker();
            })
        });
        gate.open();
        assert!(sender.send(Data::new(1)).is_ok());
        assert_completed(1);
    });
}

pub(super) fn parked_pinned_task_leaves_proc_to_injected_task() {
    check(1, || {
        let gate = prepare(|| {
            start_workers(1, 2);
            start_gated_task(|| {
                let _lock = spawn::lock_os_thread();
                crate::chan::never::<()>().recv().unwrap();
            })
        });
        gate.open();
        spawn::go(record_completion);
        assert_completed(1);
    });
}

/// The waker takes the idle P for the pinned task, and puts it back because the run queue has priority. Meanwhile the
/// worker that was notified for the queued task may have found no idle P, and parked.
pub(super) fn refused_handoff_leaves_proc_to_queued_task() {
    check(1, || {
        let (sender, receiver) = bounded(1);
        prepare(|| {
            start_workers(1, 2);
            spawn::go(move || {
                let _lock = spawn::lock_os_thread();
                // Gives the run queue priority.
                spawn::yield_now();
                receiver.recv().unwrap();
                record_completion();
            });
        });
        spawn::go(|| {
            loom::skip_branch();
            record_completion();
        });
        sender.send(()).unwrap();
        assert_completed(2);
    });
}

/// No other worker can take the P, so it must return to the pinned task.
pub(super) fn pinned_task_yields_at_thread_cap() {
    check(1, || {
        let gate = prepare(|| {
            start_workers(1, 1);
            start_gated_task(|| {
                let _lock = spawn::lock_os_thread();
                spawn::yield_now();
                record_completion();
            })
        });
        gate.open();
        spawn::go(record_completion);
        assert_completed(2);
    });
}

/// The thread exits with the task, and its P must reach another worker.
pub(super) fn task_that_ends_pinned_leaves_proc_to_injected_task() {
    check(1, || {
        let gate = prepare(|| {
            start_workers(1, 2);
            start_gated_task(|| std::mem::forget(spawn::lock_os_thread()))
        });
        gate.open();
        spawn::go(record_completion);
        assert_completed(1);
    });
}
