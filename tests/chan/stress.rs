//! All send and receive methods concurrently, with timeouts, panics and closes.

use crate::common::*;
use fastrand::Rng;
use runtime::chan::{self, Receiver, Select, Sender};
use runtime::{block_on, select};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::Duration;

const SENDERS: usize = 6;
const RECEIVERS: usize = 5;
/// Most are tasks.
const CALLER_KINDS: [CallerKind; 5] =
    [CallerKind::Task, CallerKind::Thread, CallerKind::Task, CallerKind::LockedTask, CallerKind::Task];

/// Counts its drops under its number.
struct Message(usize, Arc<[AtomicU8]>);

impl Drop for Message {
    fn drop(&mut self) {
        self.1[self.0].fetch_add(1, Relaxed);
    }
}

/// Tries once, and returns whether the message was sent.
fn send(random: &mut Rng, [a, b]: [&Sender<Message>; 2], message: Message) -> bool {
    let timeout = Duration::from_micros(random.u64(..100));
    match random.u8(..8) {
        0 => a.send(message).is_ok(),
        1 => a.try_send(message).is_ok(),
        2 => a.send_timeout(message, timeout).is_ok(),
        3 => select! { send(a, message) -> sent => sent.is_ok(), send(b, message) -> sent => sent.is_ok() },
        4 => select! {
            send(a, (runtime::yield_now(), message).1) -> sent => sent.is_ok(),
            default(timeout) => false,
        },
        5 => {
            let attempt = || select! { send(a, unwind("no value")) -> _ => {}, send(b, message) -> sent => sent.unwrap_or_else(|_| unwind("closed")) };
            panic::catch_unwind(AssertUnwindSafe(attempt)).is_ok()
        }
        6 => block_on(a.send_async(message)).is_ok(),
        _ => {
            let mut list = Select::new();
            _ = (list.send(a), list.send(b));
            list.select_timeout(timeout).is_ok_and(|operation| {
                let tx = [a, b][operation.index()];
                operation.send(tx, message).is_ok()
            })
        }
    }
}

/// Tries once. It waits without a timeout only on all channels, so that every sender is served.
fn receive(random: &mut Rng, [a, b, c]: [&Receiver<Message>; 3]) -> Option<Message> {
    let (timeout, mut list) = (Duration::from_micros(random.u64(..100)), Select::new());
    _ = (list.recv(a), list.recv(b), list.recv(c));
    match random.u8(..7) {
        0 => a.try_recv().ok(),
        1 => a.recv_timeout(timeout).ok(),
        2 => {
            select! { recv(a) -> received => received.ok(), recv(b) -> received => received.ok(), recv(c) -> received => received.ok() }
        }
        3 => {
            select! { recv(a) -> received => received.ok(), recv(a) -> received => received.ok(), default(timeout) => None }
        }
        4 => [a, b, c][list.ready()].try_recv().ok(),
        5 => {
            let operation = list.select();
            let rx = [a, b, c][operation.index()];
            operation.recv(rx).ok()
        }
        _ => {
            // The futures that lose are cancelled.
            let mut futures = [a, b, c].map(Receiver::recv_async);
            let mut first = |waker: &Waker| futures.iter_mut().map(|future| poll(future, waker)).find(Poll::is_ready);
            block_on(std::future::poll_fn(|context| first(context.waker()).unwrap_or(Poll::Pending))).ok()
        }
    }
}

/// The channels close after `close_after` messages of the first sender, or when the senders are done.
fn run_round(seed: u64, per_sender_count: usize, close_after: Option<usize>) {
    let drops: Arc<[AtomicU8]> = (0..SENDERS * per_sender_count).map(|_| AtomicU8::new(0)).collect();
    let (txs, rxs): (Vec<_>, Vec<_>) = [0, 1, 3].into_iter().map(chan::bounded).unzip();
    let mut random = Rng::with_seed(seed);
    let senders = Vec::from_iter(CALLER_KINDS.iter().cycle().zip(0..SENDERS).map(|(caller_kind, sender)| {
        let (txs, drops, mut random) = (txs.clone(), drops.clone(), random.fork());
        caller_kind.start(move || {
            let is_sent = |&number: &usize| {
                if close_after == Some(number) {
                    txs.iter().for_each(Sender::close);
                }
                let ends = [(); 2].map(|()| &txs[random.usize(..3)]);
                send(&mut random, ends, Message(number, drops.clone()))
            };
            Vec::from_iter((sender * per_sender_count..(sender + 1) * per_sender_count).filter(is_sent))
        })
    }));
    let receivers = Vec::from_iter(CALLER_KINDS.iter().take(RECEIVERS).map(|caller_kind| {
        let (mut rxs, mut random) = (rxs.clone(), random.fork());
        caller_kind.start(move || {
            let mut numbers = Vec::new();
            while !rxs.iter().all(|rx| rx.is_closed() && rx.is_empty()) {
                random.shuffle(&mut rxs);
                numbers.extend(receive(&mut random, [&rxs[0], &rxs[1], &rxs[2]]).map(|message| message.0));
            }
            numbers
        })
    }));
    let sent = Vec::from_iter(senders.into_iter().flat_map(|join| join()));
    drop(txs);
    let mut received = Vec::from_iter(receivers.into_iter().flat_map(|join| join()));
    received.sort_unstable();
    assert!(sent == received, "seed {seed}: {} sent, {} received", sent.len(), received.len());
    assert!(close_after.is_some() || sent.len() > per_sender_count, "seed {seed}: only {} sent", sent.len());
    assert!(drops.iter().all(|count| count.load(Relaxed) == 1), "seed {seed}: a message was not dropped once");
}

#[test]
fn messages_are_delivered_exactly_once() {
    run_in_task(|| run_round(0, scale_count(1000), None));
}

#[test]
fn messages_are_delivered_exactly_once_when_channels_close_concurrently() {
    run_in_task(|| (0..scale_count(20)).for_each(|seed| run_round(seed as u64, 40, Some(seed + 5))));
}
