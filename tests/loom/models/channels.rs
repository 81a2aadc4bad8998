//! Each value is received once or returned to its sender, a close wakes every waiter, and a select performs one case.
//!
//! Where handles move into their threads, a model also checks which thread frees the channel.

use super::TIMEOUT;
use crate::chan::{Receiver, Sender, after, bounded};
use crate::harness::threads::{race, race3};
use crate::harness::{Data, check};
use crate::{select, select_biased};
use std::rc::Rc;

fn read_value<E>(received: Result<Data, E>) -> Option<u32> {
    received.ok().map(|data| data.get())
}

fn receive_all(rx: Receiver<Data>) -> Vec<u32> {
    rx.iter().map(|data| data.get()).collect()
}

fn check_capacities(bound: usize, model: fn(usize)) {
    for capacity in [0, 1] {
        check(bound, move || model(capacity));
    }
}

pub(super) fn values_arrive_in_order_before_close() {
    check_capacities(1, |capacity| {
        let (tx, rx) = bounded(capacity);
        let ((), received) =
            race(move || (1..=3).for_each(|value| assert!(tx.send(Data::new(value)).is_ok())), || receive_all(rx));
        assert_eq!(received, [1, 2, 3]);
    });
}

pub(super) fn last_of_two_senders_closes() {
    check_capacities(1, |capacity| {
        let (tx, rx) = bounded(capacity);
        let other = tx.clone();
        let (sent, (), received) = race3(move || tx.send(Data::new(1)).is_ok(), || drop(other), || receive_all(rx));
        assert_eq!((sent, received), (true, vec![1]));
    });
}

pub(super) fn send_racing_with_close_is_received_or_fails() {
    check_capacities(1, |capacity| {
        let (tx, rx) = bounded(capacity);
        let (sent, (), received) = race3(|| tx.send(Data::new(1)).is_ok(), || tx.close(), || receive_all(rx));
        assert_eq!(received.len(), usize::from(sent));
    });
}

pub(super) fn receiver_drop_wakes_senders_and_drops_values() {
    check_capacities(3, |capacity| {
        let ((tx, rx), value) = (bounded(capacity), Rc::new(()));
        let send = |tx: Sender<Rc<()>>| (0..2).filter(|_| tx.send(value.clone()).is_ok()).count();
        assert!(race(|| send(tx), || drop(rx)).0 <= capacity);
        assert_eq!(Rc::strong_count(&value), 1);
    });
}

pub(super) fn timeouts_lose_no_value() {
    check_capacities(1, |capacity| {
        let (tx, rx) = bounded(capacity);
        let (sent, first) = race(
            move || (1..=2).filter(|&value| tx.send_timeout(Data::new(value), TIMEOUT).is_ok()).collect::<Vec<u32>>(),
            || read_value(rx.recv_timeout(TIMEOUT)),
        );
        assert_eq!(first.into_iter().chain(receive_all(rx)).collect::<Vec<u32>>(), sent);
    });
}

pub(super) fn timed_out_receiver_leaves_value_to_next() {
    check(1, || {
        let (tx, rx) = bounded(0);
        let (timed, untimed, sent) = race3(
            || read_value(rx.recv_timeout(TIMEOUT)),
            || read_value(rx.recv()),
            move || tx.send(Data::new(1)).is_ok(),
        );
        assert_eq!((timed.xor(untimed), sent), (Some(1), true));
    });
}

pub(super) fn select_takes_one_of_two_values() {
    check_capacities(1, |capacity| {
        let [(left_tx, left), (right_tx, right)] = [bounded(capacity), bounded(capacity)];
        let receive_both = || {
            select! {
                recv(left) -> first => (read_value(first), read_value(right.recv())),
                recv(right) -> first => (read_value(left.recv()), read_value(first)),
            }
        };
        let (received, ..) = race3(receive_both, || left_tx.send(Data::new(1)), || right_tx.send(Data::new(2)));
        assert_eq!(received, (Some(1), Some(2)));
    });
}

pub(super) fn crossed_selects_choose_same_channel() {
    check(2, || {
        let [(left_tx, left), (right_tx, right)] = [bounded(0), bounded(0)];
        let exchange = |tx: &Sender<Data>, rx: &Receiver<Data>| {
            select! {
                send(tx, Data::new(1)) -> sent => (sent.is_ok(), None),
                recv(rx) -> received => (false, read_value(received)),
            }
        };
        let (a, b) = race(|| exchange(&left_tx, &right), || exchange(&right_tx, &left));
        assert_eq!((a.min(b), a.max(b)), ((false, Some(1)), (true, None)));
    });
}

pub(super) fn timed_out_select_sends_nothing() {
    check_capacities(1, |capacity| {
        let (tx, rx) = bounded(capacity);
        let offer = move |value: u32| {
            select! {
                send(tx, Data::new(value)) -> sent => sent.ok().map(|()| value),
                default(TIMEOUT) => None,
            }
        };
        let (sent, received) = race(move || (1..=2).filter_map(offer).collect::<Vec<u32>>(), || receive_all(rx));
        assert_eq!(sent, received);
    });
}

pub(super) fn inline_timer_loses_no_value() {
    check_capacities(1, |capacity| {
        let (tx, rx) = bounded(capacity);
        let receive_twice = move || {
            let first = select! {
                recv(rx) -> value => read_value(value),
                recv(after(TIMEOUT)) -> _ => None,
            };
            first.into_iter().chain(receive_all(rx)).collect::<Vec<u32>>()
        };
        let (received, _) = race(receive_twice, move || tx.send(Data::new(1)).is_ok());
        assert_eq!(received, [1]);
    });
}

pub(super) fn abandoned_reservation_leaves_capacity_to_next_sender() {
    check_capacities(1, |capacity| {
        let (tx, rx) = bounded(capacity);
        let other = tx.clone();
        #[allow(unreachable_code, clippy::diverging_sub_expression)]
        let abandon = move || {
            select_biased! {
                send(other, return) -> _ => unreachable!(),
            }
        };
        let ((), sent, received) = race3(abandon, move || tx.send(Data::new(1)).is_ok(), || receive_all(rx));
        assert_eq!((sent, received), (true, vec![1]));
    });
}

pub(super) fn reservation_racing_with_close_is_filled_or_fails() {
    check_capacities(1, |capacity| {
        let (tx, rx) = bounded(capacity);
        let send = || select! { send(tx, Data::new(1)) -> sent => sent.is_ok() };
        let (sent, (), received) = race3(send, || tx.close(), || receive_all(rx));
        assert_eq!(received.len(), usize::from(sent));
    });
}

/// A receiver takes the offered value directly, or the other case wins and the value stays with the sender.
pub(super) fn eager_select_sender_transfers_value_once() {
    check(1, || {
        let ((tx, rx), (cancel_tx, cancel_rx), value) = (bounded(0), bounded::<()>(0), Rc::new(Data::new(1)));
        let offered = value.clone();
        let send = move || {
            select! {
                send(tx, offered) -> sent => sent.is_ok(),
                recv(cancel_rx) -> _ => false,
            }
        };
        let (is_sent, received, ()) = race3(send, move || rx.recv().ok().map(|data| data.get()), || drop(cancel_tx));
        assert_eq!((received, Rc::strong_count(&value)), (is_sent.then_some(1), 1));
    });
}

/// The offered value owns the other case's channel, and the receiver drops it while the select may still be parked.
pub(super) fn eager_select_sender_outlives_channel_in_its_value() {
    check(2, || {
        let (tx, rx) = bounded(0);
        let job = Box::new(bounded::<()>(0));
        let send = move || {
            select! {
                send(tx, job) -> sent => assert!(sent.is_ok()),
                recv(job.1) -> _ => panic!("nothing was sent on the job's channel"),
            }
        };
        race(send, || assert!(rx.recv().is_ok()));
    });
}
