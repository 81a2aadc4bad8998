//! A walk reads every queue and stack without a data race, sees each task once, and lets every worker continue.

use super::*;
use crate::harness::threads::{prepare, race};
use crate::sched::TaskWalk;
use std::ops::ControlFlow;

fn count_tasks() -> usize {
    let (walk, mut task_count) = (TaskWalk::begin(NEVER).unwrap(), 0);
    _ = walk.for_each_task(|_| {
        task_count += 1;
        ControlFlow::Continue(())
    });
    task_count
}

pub(super) fn task_that_enters_section_waits_for_walk() {
    for membarrier in [Membarrier::Available, Membarrier::Unavailable] {
        check(1, move || {
            MEMBARRIER.set(membarrier);
            let gate = prepare(|| {
                start_workers(1, 1);
                start_gated_task(|| {
                    // The second spawn displaces the first task, and so uses the P's queue.
                    spawn::go(|| {});
                    spawn::go(|| {});
                    occupy_worker();
                })
            });
            gate.open();
            assert!((1..=3).contains(&count_tasks()));
            assert_completed(1);
        });
    }
}

pub(super) fn waking_worker_waits_for_walk() {
    check(1, || {
        MEMBARRIER.set(Membarrier::Available);
        prepare(|| start_workers(1, 1));
        spawn::go(occupy_worker);
        assert_eq!(count_tasks(), 1);
        assert_completed(1);
    });
}

pub(super) fn waking_pinned_task_waits_for_walk() {
    check(1, || {
        MEMBARRIER.set(Membarrier::Available);
        let (sender, receiver) = crate::chan::bounded(1);
        prepare(|| {
            start_workers(1, 1);
            spawn::go(move || {
                let _lock = spawn::lock_os_thread();
                receiver.recv().unwrap();
                spawn::go(|| {});
                occupy_worker();
            });
        });
        sender.send(()).unwrap();
        assert!((1..=2).contains(&count_tasks()));
        assert_completed(1);
    });
}

pub(super) fn two_walks_exclude_each_other() {
    check(1, || {
        MEMBARRIER.set(Membarrier::Available);
        prepare(|| {
            start_workers(1, 1);
            spawn::go(occupy_worker);
        });
        assert_eq!(race(count_tasks, count_tasks), (1, 1));
    });
}

pub(super) fn refused_heavy_fence_fails_walk_and_stops_no_worker() {
    check(1, || {
        MEMBARRIER.set(Membarrier::Refused);
        prepare(|| start_workers(1, 1));
        spawn::go(record_completion);
        assert!(TaskWalk::begin(NEVER).is_none());
        assert_completed(1);
    });
}
