//! `Barrier`, `OnceLock` and `WaitGroup`.

use crate::*;
use runtime::sync::{Barrier, OnceLock, WaitGroup};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn barrier_separates_rounds_with_one_leader_each() {
    support::run_with_proc_counts(&[1, 4], || {
        let (barrier, arrivals, leaders) = (Barrier::new(8), AtomicUsize::new(0), AtomicUsize::new(0));
        run_concurrently(8, |_| {
            for round in 1..=200 {
                arrivals.fetch_add(1, SeqCst);
                leaders.fetch_add(barrier.wait().is_leader().into(), SeqCst);
                assert_eq!(arrivals.load(SeqCst) / 8, round);
            }
        });
        assert_eq!(leaders.into_inner(), 200);
        assert!(Barrier::new(0).wait().is_leader());
    });
}

#[test]
fn once_lock_initialiser_can_park_and_is_retried_after_panic() {
    run_on_thread_and_task(|| {
        let (cell, attempts) = (OnceLock::new(), AtomicUsize::new(0));
        let initialise = || {
            let attempt = attempts.fetch_add(1, SeqCst);
            runtime::time::sleep(MILLISECOND);
            assert!(attempt == 2, "not yet");
            attempt
        };
        run_concurrently(20, |index| match index % 3 {
            0 => assert_eq!(*cell.wait(), 2),
            _ => _ = std::panic::catch_unwind(|| cell.get_or_init(initialise)),
        });
        assert_eq!((attempts.into_inner(), cell.set(9), cell.into_inner()), (3, Err(9), Some(2)));
    });
}

#[runtime::test(timeout = "60s")]
fn once_lock_can_be_emptied_and_set_again() {
    let mut cell = OnceLock::from(1);
    assert_eq!((cell.clone(), format!("{cell:?}")), (OnceLock::from(1), "OnceLock(1)".into()));
    assert_eq!((cell.take(), cell.get()), (Some(1), None));
    assert_eq!((cell.set(2), cell.get()), (Ok(()), Some(&2)));
}

#[test]
fn wait_group_never_returns_early() {
    run_on_thread_and_task(|| {
        let (group, count) = (WaitGroup::new(), Arc::new(AtomicUsize::new(0)));
        for round in 1..=1000 {
            for count in [count.clone(), count.clone()] {
                group.go(move || _ = count.fetch_add(1, SeqCst));
            }
            group.wait();
            assert_eq!(count.load(SeqCst), 2 * round);
        }
        assert!(panic_message(|| group.done()).contains("negative"));
    });
}

#[test]
fn wait_group_wait_timeout_reports_whether_counter_reached_zero() {
    run_on_thread_and_task(|| {
        let group = WaitGroup::new();
        assert!(group.wait_timeout(Duration::ZERO));
        group.add(1);
        assert!(!group.wait_timeout(Duration::ZERO));
        assert_times_out(MILLISECOND, |timeout| group.wait_timeout(timeout));
        group.done();
        assert!(group.wait_timeout(Duration::ZERO));
        group.go(|| runtime::time::sleep(MILLISECOND));
        assert!(group.wait_timeout(Duration::MAX));
    });
}

#[test]
fn wait_group_overflow_names_count_and_counter() {
    let group = WaitGroup::new();
    group.add(3);
    let expected = format!("`count` = {} plus the counter's 3", isize::MAX);
    assert!(panic_message(|| group.add(isize::MAX as usize)).contains(&expected));
    assert_eq!(format!("{group:?}"), "WaitGroup { count: 3 }");
}
