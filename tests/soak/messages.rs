//! Channels, selects and futures, with timeouts and closes that race with the messages.

use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};

use fastrand::Rng;
use runtime::chan::{self, Receiver, Select, Sender};
use runtime::{block_on, select, spawn_async, time};

use crate::delivery::{DeliveryTracker, Token};
use crate::{perturb_schedule, pick_random_delay, run_concurrently};

fn make_random_channel(rng: &mut Rng) -> (Sender<Token>, Receiver<Token>) {
    rng.choice([Some(0), Some(0), Some(1), Some(7), None]).unwrap().map_or_else(chan::unbounded, chan::bounded)
}

/// Several senders and receivers use every form of sending and receiving.
pub fn run_channel(rng: &mut Rng) {
    let (senders, receivers, each) = (rng.usize(1..5), rng.usize(1..5), rng.usize(1..60));
    let (tracker, sending) = (DeliveryTracker::new(senders * each), AtomicUsize::new(senders));
    let (tx, rx) = make_random_channel(rng);
    let close_early_at = rng.usize(..4 * senders * each);
    let send = |sender: usize, rng: &mut Rng| {
        for id in sender * each..(sender + 1) * each {
            let token = tracker.create_token(id);
            let is_sent = match rng.u8(..5) {
                0 => tx.try_send(token).is_ok(),
                1 => tx.send_timeout(token, pick_random_delay(rng)).is_ok(),
                2 => block_on(tx.send_async(token)).is_ok(),
                _ => tx.send(token).is_ok(),
            };
            if is_sent {
                tracker.record_sent(id);
            }
            if id == close_early_at {
                rx.close();
            }
            perturb_schedule(rng);
        }
        if sending.fetch_sub(1, AcqRel) == 1 {
            tx.close();
        }
    };
    let receive = |rng: &mut Rng| {
        let mut latest = vec![None; senders];
        loop {
            let token = match rng.u8(..5) {
                0 => rx.try_recv().map_err(|error| error.is_disconnected()),
                1 => rx.recv_timeout(pick_random_delay(rng)).map_err(|error| error.is_disconnected()),
                2 => block_on(rx.recv_async()).map_err(|_| true),
                _ => rx.recv().map_err(|_| true),
            };
            match token {
                Ok(token) => {
                    assert!(latest[token.id / each].replace(token.id) < Some(token.id), "out of order");
                    token.receive();
                }
                Err(true) => break,
                Err(false) => perturb_schedule(rng),
            }
        }
    };
    run_concurrently(
        rng,
        senders + receivers,
        |index, rng| if index < senders { send(index, rng) } else { receive(rng) },
    );
    tracker.assert_exactly_once();
}

/// Selects meet selects on two channels.
pub fn run_selects(rng: &mut Rng) {
    let (pairs, each) = (rng.usize(1..4), rng.usize(1..40));
    let tracker = DeliveryTracker::new(pairs * each);
    let [(left_tx, left), (right_tx, right)] = [make_random_channel(rng), make_random_channel(rng)];
    let send = |id: usize, rng: &mut Rng| {
        loop {
            select! {
                send(left_tx, tracker.create_token(id)) -> sent => break assert!(sent.is_ok()),
                send(right_tx, tracker.create_token(id)) -> sent => break assert!(sent.is_ok()),
                default(pick_random_delay(rng)) => perturb_schedule(rng),
            }
        }
        tracker.record_sent(id);
    };
    let try_receive = |rng: &mut Rng| {
        if rng.bool() {
            return select! {
                recv(left) -> token => Some(token.unwrap()),
                recv(right) -> token => Some(token.unwrap()),
                recv(time::after(pick_random_delay(rng))) -> _ => None,
            };
        }
        let mut select = Select::new();
        let left_index = select.recv(&left);
        select.recv(&right);
        let operation =
            if rng.bool() { select.select() } else { select.select_timeout(pick_random_delay(rng)).ok()? };
        let receiver = if operation.index() == left_index { &left } else { &right };
        Some(operation.recv(receiver).unwrap())
    };
    run_concurrently(rng, 2 * pairs, |index, rng| {
        if index < pairs {
            (index * each..(index + 1) * each).for_each(|id| send(id, rng));
        } else {
            std::iter::repeat_with(|| try_receive(rng)).flatten().take(each).for_each(Token::receive);
        }
    });
    tracker.assert_exactly_once();
}

/// Tokens pass down a chain of stackless tasks, whose polls sometimes park.
pub fn run_futures(rng: &mut Rng) {
    let count = rng.usize(1..30);
    let tracker = DeliveryTracker::new(count);
    let (head, mut tail) = make_random_channel(rng);
    let mut links = Vec::new();
    for _ in 0..rng.usize(1..8) {
        let (tx, next) = make_random_channel(rng);
        let (rx, mut rng) = (std::mem::replace(&mut tail, next), rng.fork());
        links.push(spawn_async(async move {
            while let Ok(token) = rx.recv_async().await {
                perturb_schedule(&mut rng);
                assert!(tx.send_async(token).await.is_ok());
            }
        }));
    }
    runtime::scope(|scope| {
        scope.spawn(|| {
            for id in 0..count {
                assert!(head.send(tracker.create_token(id)).is_ok());
                tracker.record_sent(id);
            }
            head.close();
        });
        for (id, token) in tail.iter().enumerate() {
            assert_eq!(token.id, id);
            token.receive();
        }
    });
    for link in links {
        if rng.bool() { block_on(link) } else { link.join() }.unwrap();
    }
    tracker.assert_exactly_once();
}
