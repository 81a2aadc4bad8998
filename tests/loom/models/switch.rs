//! Parking, waking and switching a task, on real workers.

use super::*;
use crate::chan::bounded;
use crate::harness::Data;
use crate::harness::threads::prepare;

/// The other worker may select the task while it is still on its stack.
pub(super) fn external_thread_wakes_task_before_its_context_is_saved() {
    check(1, || {
        let (sender, receiver) = bounded(1);
        let gate = prepare(|| {
            start_workers(2, 2);
            start_gated_task(move || {
                assert_eq!(receiver.recv().map(|data: Data| data.get()), Ok(1));
                record_completion();
            })
        });
        gate.open();
        assert!(sender.send(Data::new(1)).is_ok());
        assert_completed(1);
    });
}

/// Each worker may select the other's task, and neither may wait for that on a task's stack.
pub(super) fn two_tasks_wake_each_other_on_two_workers() {
    check(1, || {
        let (left, right) = (bounded(0), bounded(0));
        let gates = prepare(|| {
            start_workers(2, 2);
            let ping = start_gated_task(move || {
                assert!(left.0.send(Data::new(1)).is_ok());
                assert_eq!(right.1.recv().map(|data: Data| data.get()), Ok(2));
                record_completion();
            });
            let pong = start_gated_task(move || {
                let data = left.1.recv().unwrap();
                data.increment();
                assert!(right.0.send(data).is_ok());
                record_completion();
            });
            [ping, pong]
        });
        gates.into_iter().for_each(Gate::open);
        assert_completed(2);
    });
}

/// The timer expires on either worker, possibly before the task has left its stack.
pub(super) fn timeout_or_wakeup_resumes_task_once() {
    check(1, || {
        let ((sender, receiver), is_received) = (bounded(0), leak(StaticCell::new(false)));
        let gate = prepare(|| {
            start_workers(1, 1);
            start_gated_task(move || {
                is_received.set(receiver.recv_timeout(TIMEOUT).is_ok_and(|data: Data| data.get() == 1));
                record_completion();
            })
        });
        gate.open();
        let is_sent = sender.send(Data::new(1)).is_ok();
        assert_completed(1);
        assert_eq!(is_received.get(), is_sent);
    });
}

pub(super) fn yielding_task_keeps_its_writes_when_stolen() {
    check(1, || {
        let gate = prepare(|| {
            start_workers(2, 2);
            start_gated_task(|| {
                let data = Data::new(0);
                spawn::go(occupy_worker);
                data.increment();
                spawn::yield_now();
                data.increment();
                record_completion();
            })
        });
        gate.open();
        assert_completed(2);
    });
}
