//! `send_async` and `recv_async`.

use crate::common::*;
use runtime::chan::{self, RecvError, SendError, TryRecvError};
use runtime::context::Context;
use runtime::{select, spawn_async};
use std::task::{Poll, Waker};

#[test]
fn stackless_tasks_pass_values_in_order() {
    run_in_task(|| {
        for capacity in [0, 1, 16] {
            let ((tx, rx), count) = (chan::bounded(capacity), scale_count(2000));
            spawn_async(async move {
                for value in 0..count {
                    tx.send_async(value).await.unwrap();
                }
            });
            let receiver = spawn_async(async move {
                for value in 0..count {
                    assert_eq!(rx.recv_async().await, Ok(value));
                }
                rx.recv_async().await
            });
            assert_eq!(receiver.join().unwrap(), Err(RecvError));
        }
    });
}

#[test]
fn many_async_receivers_each_get_a_value_or_the_close() {
    run_in_task(|| {
        for capacity in [0, 500] {
            let (tx, rx) = chan::bounded(capacity);
            let tasks = Vec::from_iter(
                std::iter::repeat_n(rx, 400).map(|rx| spawn_async(async move { rx.recv_async().await })),
            );
            (0..300).for_each(|value| select! { send(tx, value) -> sent => sent.unwrap() });
            yield_until(|| tx.is_empty());
            drop(tx);
            let mut values = Vec::from_iter(tasks.into_iter().flat_map(|task| task.join().unwrap()));
            values.sort_unstable();
            assert!(values.into_iter().eq(0..300));
        }
    });
}

#[test]
fn cancelled_receive_loses_no_value_and_forwards_its_wakeup() {
    run_in_task(|| {
        let ((tx, rx), wakes) = (chan::bounded(1), [(); 3].map(|()| DropCounter::default()));
        let (mut first, mut second) = (rx.recv_async(), rx.recv_async());
        assert!(poll(&mut first, &wakes[0].waker()).is_pending());
        assert!(wakes[1..].iter().all(|counter| poll(&mut second, &counter.waker()).is_pending()));
        tx.send(7).unwrap();
        yield_until(|| wakes[0].count() == 1);
        drop(first);
        yield_until(|| wakes[2].count() == 1);
        assert_eq!(poll(&mut second, Waker::noop()), Poll::Ready(Ok(7)));
        assert_eq!((wakes[1].count(), wakes[1].reference_count()), (0, 0));
    });
}

#[test]
fn cancelled_send_drops_its_value_and_its_waker() {
    run_in_task(|| {
        let ((tx, rx), drops, wakes) = (chan::bounded(0), DropCounter::default(), DropCounter::default());
        let mut send = tx.send_async(drops.token());
        assert!(poll(&mut send, &wakes.waker()).is_pending());
        drop((send, tx.send_async(drops.token())));
        assert_eq!((drops.count(), wakes.reference_count(), rx.try_recv().err()), (2, 0, Some(TryRecvError::Empty)));
    });
}

#[test]
fn closing_returns_the_value_of_a_waiting_send() {
    support::run_in_child_process(|| {
        let ((tx, rx), wakes) = (chan::bounded(0), DropCounter::default());
        let mut send = tx.send_async(7);
        assert!(poll(&mut send, Waker::noop()).is_pending() && poll(&mut send, &wakes.waker()).is_pending());
        drop(rx);
        yield_until(|| wakes.count() == 1);
        assert_eq!(poll(&mut send, Waker::noop()), Poll::Ready(Err(SendError(7))));
    });
}

#[test]
fn forgotten_futures_leave_the_channel_usable() {
    run_in_task(|| {
        let (tx, rx) = chan::bounded(0);
        let (mut send, mut receive) = (tx.send_async(String::from("kept")), rx.recv_async());
        assert!(poll(&mut receive, Waker::noop()).is_pending() && poll(&mut send, Waker::noop()).is_pending());
        std::mem::forget((send, receive));
        drop(tx.clone());
        assert_eq!(rx.recv().as_deref(), Ok("kept"));
    });
}

#[test]
fn timer_that_closes_a_channel_calls_no_waker_itself() {
    run_in_task(|| {
        let (context, wakes) = (Context::background().with_timeout(10 * SHORT_DELAY), DropCounter::default());
        let done = context.done();
        let mut receive = done.recv_async();
        if poll(&mut receive, &wakes.waker()).is_pending() {
            // This waker waits for a task, which on one P would hang the scheduler.
            yield_until(|| wakes.count() == 1);
            assert_eq!(poll(&mut receive, Waker::noop()), Poll::Ready(Err(RecvError)));
        }
        assert!(context.err().is_some());
    });
}
