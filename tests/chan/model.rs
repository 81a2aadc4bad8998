//! Random sequences of operations, against a sequential model of Go's channel.

use crate::common::*;
use runtime::chan::{self, Receiver, RecvError, Select, SendError, SendFuture, Sender, TryRecvError, TrySendError};
use runtime::{JoinHandle, select};
use std::collections::{BTreeMap, VecDeque};
use std::task::{Poll, Waker};

/// Each step's number is its value if it sends, and its id if it waits.
#[derive(Default)]
struct Model {
    capacity: usize,
    closed: bool,
    buffer: VecDeque<u32>,
    senders: VecDeque<u32>,
    receivers: VecDeque<u32>,
    sent: BTreeMap<u32, Result<(), SendError<u32>>>,
    received: BTreeMap<u32, Result<u32, RecvError>>,
}

impl Model {
    fn can_send(&self) -> bool {
        self.closed || !self.receivers.is_empty() || self.buffer.len() < self.capacity
    }

    fn can_receive(&self) -> bool {
        self.closed || !self.senders.is_empty() || !self.buffer.is_empty()
    }

    fn try_send(&mut self, value: u32) -> Result<(), TrySendError<u32>> {
        if self.closed {
            return Err(TrySendError::Disconnected(value));
        } else if !self.can_send() {
            return Err(TrySendError::Full(value));
        }
        match self.receivers.pop_front() {
            Some(receiver) => _ = self.received.insert(receiver, Ok(value)),
            None => self.buffer.push_back(value),
        }
        Ok(())
    }

    fn try_recv(&mut self) -> Result<u32, TryRecvError> {
        if let Some(value) = self.senders.pop_front() {
            self.buffer.push_back(value);
            self.sent.insert(value, Ok(()));
        }
        self.buffer.pop_front().ok_or(if self.closed { TryRecvError::Disconnected } else { TryRecvError::Empty })
    }

    fn close(&mut self) {
        self.closed = true;
        self.sent.extend(self.senders.drain(..).map(|value| (value, Err(SendError(value)))));
        self.received.extend(self.receivers.drain(..).map(|receiver| (receiver, Err(RecvError))));
    }
}

fn try_send(method: u8, tx: &Sender<u32>, value: u32) -> Result<(), TrySendError<u32>> {
    let (full, mut list) = (Err(TrySendError::Full(value)), Select::new());
    list.send(tx);
    match method {
        0 => tx.try_send(value),
        1 => select! { send(tx, value) -> sent => Ok(sent?), default => full },
        _ => list.try_select().map_or(full, |operation| Ok(operation.send(tx, value)?)),
    }
}

fn try_recv(method: u8, rx: &Receiver<u32>) -> Result<u32, TryRecvError> {
    let (empty, mut list) = (Err(TryRecvError::Empty), Select::new());
    list.recv(rx);
    match method {
        0 => rx.try_recv(),
        1 => select! { recv(rx) -> value => Ok(value?), recv(chan::never::<()>()) -> _ => panic!(), default => empty },
        2 => list.try_select().map_or(empty, |operation| Ok(operation.recv(rx)?)),
        _ => match poll(&mut rx.recv_async(), Waker::noop()) {
            Poll::Ready(value) => Ok(value?),
            Poll::Pending => empty,
        },
    }
}

fn check_against_model(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut model = Model { capacity: random.usize(..4), ..Model::default() };
    let (tx, rx) = chan::bounded(model.capacity);
    let mut senders = BTreeMap::<u32, SendFuture<'_, u32>>::new();
    let mut receivers = BTreeMap::<u32, JoinHandle<Result<u32, RecvError>>>::new();
    for step in 0..80 {
        match random.u8(..100) {
            0..25 => assert_eq!(try_send(random.u8(..3), &tx, step), model.try_send(step)),
            25..60 => assert_eq!(try_recv(random.u8(..4), &rx), model.try_recv()),
            60..85 => {
                senders.insert(step, tx.send_async(step));
                match model.try_send(step) {
                    Err(TrySendError::Full(_)) => model.senders.push_back(step),
                    result => _ = model.sent.insert(step, result.map_err(|_| SendError(step))),
                }
            }
            85..92 if !model.can_receive() => {
                let rx = rx.clone();
                receivers.insert(step, spawn_until_blocked(move || rx.recv()));
                model.receivers.push_back(step);
            }
            92..99 if !model.senders.is_empty() => {
                senders.remove(&model.senders.remove(random.usize(..model.senders.len())).unwrap());
            }
            99 => (tx.close(), model.close()).0,
            _ => {}
        }
        senders.retain(|id, future| {
            let expected = model.sent.remove(id);
            assert_eq!(poll(future, Waker::noop()), expected.map_or(Poll::Pending, Poll::Ready));
            expected.is_none()
        });
        for (id, expected) in std::mem::take(&mut model.received) {
            assert_eq!(receivers.remove(&id).unwrap().join().unwrap(), expected);
        }
        let (mut sends, mut receives) = (Select::new(), Select::new());
        _ = (sends.send(&tx), receives.recv(&rx));
        assert_eq!((sends.try_ready().is_ok(), receives.try_ready().is_ok()), (model.can_send(), model.can_receive()));
        assert_eq!((rx.len(), rx.is_closed()), (model.buffer.len(), model.closed));
    }
}

#[test]
fn channel_behaves_like_the_model() {
    run_with_one_proc(|| {
        for seed in 0..150 {
            assert!(std::panic::catch_unwind(|| check_against_model(seed)).is_ok(), "with seed {seed}");
        }
    });
}
