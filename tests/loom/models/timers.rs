//! The timer core of `time/`, and the cancellation tree of `context/`.

use super::*;
use crate::context::{Context, Error};
use crate::cpu_limit::{CPU_LIMIT, CpuLimit};
use crate::tuning::SHARDING_THRESHOLD;
use crate::harness::memory::disable_drop_order_check;
use crate::harness::threads::{advance_clock, prepare, race};
use crate::sys::clock::MILLISECOND;
use crate::time::{self, Timer};

const DELAY: Duration = Duration::from_millis(1);

/// Calls `model` while the worker expires the timer that `create` has armed.
fn check_expiry<T: 'static>(create: fn() -> T, model: fn(T)) {
    check(1, move || {
        disable_drop_order_check();
        let timer = prepare(|| {
            start_workers(1, 1);
            create()
        });
        advance_clock(MILLISECOND);
        model(timer);
    });
}

fn start_timer() -> Timer {
    time::after_func_reusable(DELAY, record_completion)
}

pub(super) fn function_runs_unless_stop_returns_true() {
    check_expiry(start_timer, |timer| assert_completed(usize::from(!timer.stop())));
}

pub(super) fn reset_timer_does_not_fire_early() {
    check_expiry(start_timer, |timer| {
        let fired_count = usize::from(!timer.reset(DELAY));
        assert_completed(fired_count);
        loom::skip_branch();
        advance_clock(MILLISECOND);
        assert_completed(fired_count + 1);
    });
}

pub(super) fn dropped_timer_still_runs_its_function() {
    check_expiry(start_timer, |timer| {
        drop(timer);
        assert_completed(1);
    });
}

fn create_expiring_context() -> Context {
    Context::background().with_timeout(DELAY)
}

pub(super) fn deadline_or_cancel_sets_error_once() {
    check_expiry(create_expiring_context, |context| {
        let _hook = context.on_cancel(record_completion);
        context.cancel();
        let error = context.err();
        assert_completed(1);
        assert!(error.is_some() && context.err() == error);
    });
}

pub(super) fn child_outlives_dropped_expiring_parent() {
    check_expiry(create_expiring_context, |parent| {
        let child = parent.with_cancel();
        drop(parent);
        assert!(child.done().recv().is_err());
        assert_eq!(child.err(), Some(Error::DeadlineExceeded));
    });
}

pub(super) fn cancel_reaches_descendant_that_is_being_created() {
    check(1, || {
        disable_drop_order_check();
        let root = Context::background().with_cancel();
        let wait_for_grandchild = || {
            let grandchild = root.with_cancel().with_cancel();
            assert!(grandchild.done().recv().is_err());
            assert_eq!(grandchild.err(), Some(Error::Cancelled));
        };
        race(wait_for_grandchild, || root.cancel());
    });
}

pub(super) fn hook_finds_every_descendant_cancelled() {
    check(2, || {
        disable_drop_order_check();
        let root = Context::background().with_cancel();
        let done = root.done();
        let (child, sibling) = (root.with_cancel(), root.with_cancel());
        let wait_for_root = || {
            drop(sibling);
            assert!(done.recv().is_err());
            assert_eq!(child.err(), Some(Error::Cancelled));
        };
        race(wait_for_root, || root.cancel());
    });
}

pub(super) fn done_is_closed_once_error_is_set() {
    check(2, || {
        disable_drop_order_check();
        let context = Context::background().with_cancel();
        let check_done = || {
            let done = context.done();
            assert!(context.err().is_none() || done.is_closed());
        };
        race(check_done, || context.cancel());
    });
}

pub(super) fn done_returns_closed_channel_once_parent_is_done() {
    check(2, || {
        disable_drop_order_check();
        let parent = Context::background().with_cancel();
        let child = parent.with_cancel();
        // The cancellation closes both channels, in this order.
        let (parent_done, _child_done) = (parent.done(), child.done());
        race(|| assert!(!parent_done.is_closed() || child.done().is_closed()), || parent.cancel());
    });
}

pub(super) fn done_returns_closed_channel_while_another_call_creates_it() {
    check(2, || {
        disable_drop_order_check();
        let context = Context::background().with_cancel();
        context.cancel();
        race(|| assert!(context.done().is_closed()), || context.done());
    });
}

pub(super) fn receiver_outlives_dropped_context() {
    check(2, || {
        disable_drop_order_check();
        let parent = Context::background().with_cancel();
        let child = parent.with_cancel();
        let done = child.done();
        let drop_child = || {
            drop(child);
            assert!(!done.is_closed() || parent.err().is_some());
        };
        race(drop_child, || parent.cancel());
        assert!(done.is_closed());
    });
}

pub(super) fn cancel_closes_the_channel_of_racing_done_calls() {
    check(2, || {
        disable_drop_order_check();
        let context = Context::background().with_cancel();
        let cancel = || {
            let done = context.done();
            assert!(!done.is_closed());
            context.cancel();
            assert!(done.is_closed());
            done
        };
        let (first, second) = race(|| context.done(), cancel);
        assert!(first.same_channel(&second));
    });
}

pub(super) fn sharded_done_is_closed_once_error_is_set() {
    check(2, || {
        disable_drop_order_check();
        let context = Context::background().with_cancel();
        // The next overlap creates the shards.
        let receivers = prepare(|| {
            CPU_LIMIT.set(CpuLimit { affinity: 2, procs: 2 });
            sched::start();
            (0..=SHARDING_THRESHOLD).map(|_| context.done()).collect::<Vec<_>>()
        });
        let check_done = || {
            drop(context.done());
            let done = context.done();
            assert!(!done.same_channel(&receivers[0]));
            assert!(context.err().is_none() || done.is_closed());
            done
        };
        let (done, ()) = race(check_done, || context.cancel());
        assert!(done.is_closed() && receivers[0].is_closed());
    });
}
