use crate::*;
use runtime::context::{Context, Error};
use runtime::sync::ErrGroup;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Adds tasks that fail once they are cancelled, and returns how many have ended.
fn add_cancellable_members(group: &ErrGroup<&'static str>) -> Arc<AtomicUsize> {
    let ended = Arc::new(AtomicUsize::new(0));
    for _ in 0..5 {
        let (ctx, ended) = (group.context(), ended.clone());
        group.go(move || {
            _ = ctx.done().recv();
            ended.fetch_add(1, SeqCst);
            Err("cancelled")
        });
    }
    ended
}

#[test]
fn err_group_returns_first_error_and_cancels_members_but_not_parent() {
    run_on_thread_and_task(|| {
        let parent = Context::background().with_cancel();
        let group = ErrGroup::with_context(&parent);
        let ended = add_cancellable_members(&group);
        group.go(|| Err("first"));
        assert_eq!((group.wait(), ended.load(SeqCst), parent.err()), (Err("first"), 5, None));
    });
}

#[test]
fn err_group_panic_cancels_members_and_reaches_waiter() {
    run_on_thread_and_task(|| {
        let group = ErrGroup::new();
        let ended = add_cancellable_members(&group);
        group.go(|| panic!("boom"));
        assert_eq!((panic_message(|| group.wait()), ended.load(SeqCst)), ("boom".into(), 5));
    });
}

#[test]
fn err_group_member_can_add_members_and_success_cancels_context() {
    run_on_thread_and_task(|| {
        let (group, (sender, receiver)) = (ErrGroup::new(), runtime::chan::unbounded());
        let inner = group.clone();
        group.go(move || {
            inner.go(move || sender.send("ran"));
            Ok(())
        });
        assert_eq!(group.wait(), Ok(()));
        assert_eq!((receiver.try_recv(), group.context().err()), (Ok("ran"), Some(Error::Cancelled)));
    });
}

#[test]
fn err_group_limit_bounds_running_members() {
    run_on_thread_and_task(|| {
        let (group, running) = (ErrGroup::new().with_limit(3), Arc::new(AtomicUsize::new(0)));
        for running in std::iter::repeat_n(running, 30) {
            group.go(move || {
                let others = running.fetch_add(1, SeqCst);
                runtime::time::sleep(MILLISECOND / 10);
                running.fetch_sub(1, SeqCst);
                if others < 3 { Ok(()) } else { Err(others) }
            });
        }
        assert_eq!(group.wait(), Ok(()));

        let parent = Context::background().with_cancel();
        let group = ErrGroup::with_context(&parent).with_limit(6);
        add_cancellable_members(&group);
        let done = group.context().done();
        assert!(group.try_go(move || done.recv().or(Ok(()))));
        assert!(!group.try_go(|| panic!("the group was at its limit")));
        parent.cancel();
        assert_eq!(group.wait(), Err("cancelled"));
        assert!(panic_message(|| group.with_limit(0)).contains("limit of zero"));
    });
}

#[test]
fn context_cause_says_whether_a_member_failed() {
    for (result, expected) in [(Ok(()), "context cancelled"), (Err(7), "a member of the ErrGroup failed")] {
        let group = ErrGroup::new();
        group.go(move || result);
        assert_eq!(group.wait(), result);
        assert_eq!(group.context().cause().unwrap().to_string(), expected);
    }
}
