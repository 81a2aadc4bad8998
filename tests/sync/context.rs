use crate::*;
use runtime::chan::{self, RecvTimeoutError, TryRecvError};
use runtime::context::{Context, Error};
use runtime::sync::Mutex;
use runtime::{scope, select, time};

fn create_root() -> Context {
    Context::background().with_cancel()
}

#[track_caller]
fn assert_state(ctx: &Context, error: Option<Error>) {
    let expected = if error.is_some() { TryRecvError::Disconnected } else { TryRecvError::Empty };
    assert_eq!((ctx.done().try_recv(), ctx.err()), (Err(expected), error));
}

#[test]
fn cancelling_reaches_descendants_only() {
    run_on_thread_and_task(|| {
        let parent = create_root();
        let (child, sibling) = (parent.with_timeout(HOUR), parent.with_cancel());
        let (grandchild, detached) = (child.with_value(1), child.without_cancel());
        assert_state(&grandchild, None);
        child.clone().cancel();
        for ctx in [&child, &grandchild, &child.with_timeout(Duration::ZERO)] {
            assert_state(ctx, Some(Error::Cancelled));
        }
        [&parent, &sibling, &detached].into_iter().for_each(|ctx| assert_state(ctx, None));
    });
}

#[runtime::test(timeout = "60s")]
fn background_cannot_be_cancelled_and_done_ignores_close() {
    let (background, child) = (Context::background(), create_root());
    background.cancel();
    for ctx in [background, child] {
        ctx.done().close();
        assert_state(&ctx, None);
    }
}

#[runtime::test(timeout = "60s")]
fn done_still_closes_after_an_ignored_close() {
    let parent = create_root();
    let (done, orphan_done) = (parent.done(), parent.with_cancel().done());
    [&done, &orphan_done].into_iter().for_each(chan::Receiver::close);
    assert!(!done.is_closed() && !orphan_done.is_closed());
    parent.cancel();
    assert!(done.is_closed() && orphan_done.is_closed());
}

#[test]
fn every_receiver_of_a_shared_context_closes_with_it() {
    support::run_with_proc_counts(&[1, 2], || {
        let parent = create_root();
        let collect_receivers = |ctx: &Context| -> Vec<chan::Receiver<()>> {
            let spawn_caller = |ctx: Context| runtime::spawn(move || [(); 50].map(|()| ctx.done()));
            let callers: Vec<_> = (0..8).map(|_| spawn_caller(ctx.clone())).collect();
            callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
        };
        // The second context is dropped before its receivers.
        let receivers = [collect_receivers(&parent), collect_receivers(&parent.with_cancel())].concat();
        assert!(!receivers.iter().any(chan::Receiver::is_closed));
        let is_sharded = !receivers[..400].iter().all(|done| done.same_channel(&receivers[0]));
        assert_eq!(is_sharded, runtime::max_procs() == 2 && runtime::cpu_limit().affinity >= 2);
        parent.cancel();
        assert!(receivers.iter().all(chan::Receiver::is_closed));
        assert!(collect_receivers(&parent).iter().all(chan::Receiver::is_closed));
    });
}

#[runtime::test(timeout = "60s")]
fn receiver_of_a_cancelled_context_does_not_keep_its_cause() {
    let ctx = create_root();
    ctx.cancel_with("stopped");
    let (done, cause) = (ctx.done(), std::sync::Arc::downgrade(&ctx.cause().unwrap()));
    drop(ctx);
    assert!(done.is_closed() && cause.upgrade().is_none());
}

#[test]
fn earliest_deadline_applies_and_is_never_early() {
    run_on_thread_and_task(|| {
        let deadline = Instant::now() + 3 * MILLISECOND;
        let outer = create_root().with_timeout(HOUR);
        let ctx = outer.with_deadline(deadline).with_timeout(HOUR);
        assert_eq!(ctx.deadline(), Some(deadline));
        assert!(ctx.done().recv().is_err() && Instant::now() >= deadline);
        ctx.cancel();
        assert_state(&ctx, Some(Error::DeadlineExceeded));
        assert_state(&outer.with_deadline(deadline), Some(Error::DeadlineExceeded));
        assert_state(&outer, None);
        assert_eq!(create_root().with_timeout(Duration::MAX).deadline(), None);
        assert_eq!(std::io::Error::from(ctx.err().unwrap()).kind(), std::io::ErrorKind::TimedOut);
    });
}

#[test]
fn deadline_wakes_two_waiters_ahead_of_a_backlog() {
    run_with_one_proc(|| {
        let run_job = || support::compute_for(MILLISECOND);
        let jobs: Vec<_> = (0..300).map(|_| runtime::spawn(run_job)).collect();
        let count_finished = || jobs.iter().filter(|job| job.is_finished()).count();
        let mut job_counts = Vec::new();
        while let previous_count @ ..300 = count_finished() {
            let ctx = create_root().with_timeout(MILLISECOND / 2);
            let done = ctx.done();
            runtime::go(move || _ = done.recv());
            assert!(ctx.done().recv().is_err());
            job_counts.push(count_finished() - previous_count);
        }
        // Behind the local queue, each wakeup would wait for 32 jobs or more. This task does if it is preempted.
        job_counts.sort();
        assert!(job_counts[job_counts.len() / 2] <= 5, "jobs before each wakeup: {job_counts:?}");
    });
}

#[test]
fn dropping_neither_cancels_nor_detaches_descendants() {
    run_on_thread_and_task(|| {
        let parent = create_root();
        let (done, grandchild) = (parent.with_cancel().with_cancel().done(), parent.with_cancel().with_cancel());
        assert_eq!(done.recv_timeout(MILLISECOND), Err(RecvTimeoutError::Timeout));
        assert_state(&grandchild, None);
        parent.cancel();
        assert_eq!(done.try_recv(), Err(TryRecvError::Disconnected));
        assert_state(&grandchild, Some(Error::Cancelled));

        let start = Instant::now();
        let done = create_root().with_timeout(2 * MILLISECOND).with_cancel().done();
        assert!(done.recv().is_err() && start.elapsed() >= 2 * MILLISECOND);
    });
}

#[runtime::test(timeout = "60s")]
fn nearest_value_of_a_type_is_found() {
    let outer = create_root().with_value(1_u8).with_value("name");
    let inner = outer.with_timeout(HOUR).with_value(2_u8).without_cancel();
    assert_eq!((outer.value(), inner.value()), (Some(&1_u8), Some(&2_u8)));
    assert_eq!((inner.value(), inner.value::<u16>()), (Some(&"name"), None));
}

#[test]
fn deep_chain_is_cancelled_and_dropped_without_recursion() {
    run_with_one_proc(|| {
        let parent = create_root();
        let leaf = (0..100_000).fold(parent.clone(), |ctx, depth| ctx.with_value(depth));
        parent.cancel();
        assert_state(&leaf, Some(Error::Cancelled));
    });
}

#[test]
fn cancelling_reaches_a_million_children() {
    run_with_one_proc(|| {
        let parent = create_root();
        let children: Vec<Context> = (0..1_000_000).map(|_| parent.with_cancel()).collect();
        parent.cancel();
        assert!(children.iter().all(|child| child.err() == Some(Error::Cancelled)));
    });
}

#[test]
fn dropped_children_leak_no_memory() {
    run_with_one_proc(|| {
        let parent = create_root();
        assert_memory_is_flat(150_000, || drop(parent.with_timeout(HOUR).with_cancel().done()));
    });
}

#[test]
fn children_created_during_cancellation_are_cancelled() {
    support::run_with_proc_counts(&[1, 4], || {
        for round in 0..100 {
            let parent = create_root().with_timeout(Duration::from_micros(round * 5));
            run_concurrently(4, |index| {
                let children: Vec<Context> = (0..20).map(|_| parent.with_cancel()).collect();
                if index == 0 && round % 2 == 0 {
                    parent.cancel();
                }
                if parent.err().is_some() {
                    assert!(parent.done().is_closed());
                }
                assert!(children.iter().all(|child| child.done().recv().is_err() && child.err() == parent.err()));
            });
        }
    });
}

#[test]
fn cancelling_forces_no_unwinding_and_loses_no_message() {
    run_on_thread_and_task(|| {
        let (ctx, received, (sender, receiver)) = (create_root(), Mutex::new(0), chan::bounded(4));
        let sent = scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    loop {
                        let mut received = received.lock();
                        select! {
                            recv(receiver) -> _ => *received += 1,
                            recv(time::after(HOUR)) -> _ => panic!("an hour has passed"),
                            recv(ctx.done()) -> _ => break,
                        }
                    }
                });
            }
            let canceller = ctx.clone();
            time::after_func(3 * MILLISECOND, move || canceller.cancel());
            let send = || select! { send(sender, ()) -> sent => sent.ok(), recv(ctx.done()) -> _ => None };
            std::iter::from_fn(send).count()
        });
        assert_eq!(received.into_inner() + receiver.len(), sent);
    });
}

#[test]
fn cause_is_that_of_the_first_cancellation() {
    let get_message = |context: &Context| context.cause().map(|cause| cause.to_string());
    let parent = Context::background().with_cancel();
    let [child, cancelled, failed] = [(); 3].map(|()| parent.with_cancel());
    let expired = parent.with_timeout(std::time::Duration::ZERO);
    assert_eq!(get_message(&child), None);
    cancelled.cancel();
    failed.cancel_with("first");
    parent.cancel_with(std::io::Error::other("second"));
    parent.cancel_with("third");
    let messages =
        [&child, &parent.with_cancel(), &cancelled, &failed, &expired].map(|context| get_message(context).unwrap());
    assert_eq!(messages, ["second", "second", "context cancelled", "first", "context deadline exceeded"]);
    assert!(child.cause().unwrap().is::<std::io::Error>());
    assert_eq!(child.err(), Some(runtime::context::Error::Cancelled));
    assert_eq!(get_message(&parent.without_cancel()), None);
}
