//! Values and waiters are served in FIFO order.

use crate::common::*;
use runtime::chan::{self, TryRecvError, TrySendError};
use runtime::select;

#[test]
fn values_keep_their_order_between_all_caller_kinds() {
    run_in_task(|| {
        for (sender, receiver) in
            CallerKind::ALL.into_iter().flat_map(|sender| CallerKind::ALL.map(|other| (sender, other)))
        {
            for capacity in [0, 3] {
                let (tx, rx) = chan::bounded(capacity);
                let sent = sender.start(move || (0..40).for_each(|value| tx.send(value).unwrap()));
                assert!(receiver.start(move || rx.iter().eq(0..40))(), "{sender:?} to {receiver:?}");
                sent();
            }
        }
    });
}

#[test]
fn waiting_senders_are_served_in_fifo_order() {
    run_with_one_proc(|| {
        for capacity in [0, 1, 3] {
            let (tx, rx) = chan::bounded(capacity);
            (0..capacity).for_each(|value| tx.send(value).unwrap());
            for (value, tx) in (capacity..10).map(|value| (value, tx.clone())) {
                spawn_until_blocked(move || {
                    if value % 2 == 0 { tx.send(value).is_ok() } else { tx.send_timeout(value, HOUR).is_ok() }
                });
            }
            assert_eq!((rx.try_recv(), tx.try_send(99)), (Ok(0), Err(TrySendError::Full(99))));
            assert!(rx.try_iter().eq(1..10));
        }
    });
}

#[test]
fn waiting_selects_and_senders_share_one_fifo_order() {
    run_with_one_proc(|| {
        for capacity in [0, 1] {
            let (tx, rx) = chan::bounded(capacity);
            (0..capacity).for_each(|value| tx.send(value).unwrap());
            for (value, tx) in (capacity..8).map(|value| (value, tx.clone())) {
                spawn_until_blocked(move || {
                    if value % 2 == 0 {
                        tx.send(value)
                    } else {
                        select! { send(tx, value) -> sent => sent }
                    }
                });
            }
            assert!(rx.iter().take(8).eq(0..8));
        }
    });
}

#[test]
fn waiting_receivers_are_served_in_fifo_order() {
    run_with_one_proc(|| {
        for capacity in [0, 2] {
            let (tx, rx) = chan::bounded(capacity);
            let receive = |selects: bool| {
                let rx = rx.clone();
                spawn_until_blocked(move || {
                    if selects {
                        select! { recv(rx) -> value => value }
                    } else {
                        rx.recv()
                    }
                })
            };
            let receivers = [false, true, true, false].map(receive);
            (0..4).for_each(|value| tx.try_send(value).unwrap());
            assert_eq!(rx.try_recv(), Err(TryRecvError::Empty));
            assert_eq!(receivers.map(|task| task.join().unwrap()), [0, 1, 2, 3].map(Ok));
        }
    });
}

#[test]
fn dequeued_waiter_leaves_the_others_in_order() {
    run_with_one_proc(|| {
        for dequeued_index in 0..3 {
            let ((tx, rx), (stop, stopped)) = (chan::bounded(0), chan::bounded::<()>(0));
            let mut tasks = Vec::from_iter((0..3).map(|position| {
                let (rx, stopped) =
                    (rx.clone(), if position == dequeued_index { stopped.clone() } else { chan::never() });
                // One channel twice, so that two adjacent nodes leave its list.
                spawn_until_blocked(
                    move || select! { recv(rx) -> v => v.ok(), recv(rx) -> v => v.ok(), recv(stopped) -> _ => None },
                )
            }));
            drop(stop);
            assert_eq!(tasks.remove(dequeued_index).join().unwrap(), None);
            tasks.push(spawn_until_blocked(move || rx.recv().ok()));
            (0..3).for_each(|value| tx.try_send(value).unwrap());
            assert!(tasks.into_iter().map(|task| task.join().unwrap()).eq((0..3).map(Some)));
        }
    });
}
