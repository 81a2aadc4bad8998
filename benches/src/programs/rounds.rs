//! Programs whose tasks advance in synchronized rounds.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{array, mem};

use harness::{split_count, sum_range};
use runtime::chan::{self, Receiver};
use runtime::go;
use runtime::sync::Barrier;

use super::{create_mailboxes, split_operations};
use crate::{join, spawn_tasks};

const BARRIER_SIZE: usize = 200;

/// Weights each value by its index, so that the checksum depends on their order.
fn sum_weighted(values: impl Iterator<Item = usize>) -> usize {
    values.zip(1..).map(|(value, weight)| value * weight).sum()
}

/// In each phase, each of 200 tasks reads a neighbour's previous value and waits at a barrier. `n` counts waits.
pub fn barrier_phases(n: usize) -> usize {
    let (task_count, phase_count) = split_operations(n, BARRIER_SIZE);
    let barrier = &Barrier::new(task_count);
    let values: &[Vec<AtomicUsize>; 2] = &array::from_fn(|_| (0..task_count).map(AtomicUsize::new).collect());
    runtime::scope(|scope| {
        for index in 0..task_count {
            let next = (index + 1) % task_count;
            scope.spawn(move || {
                for phase in 0..phase_count {
                    values[(phase + 1) % 2][index].store(values[phase % 2][next].load(SeqCst) + 1, SeqCst);
                    barrier.wait();
                }
            });
        }
    });
    sum_weighted(values[phase_count % 2].iter().map(|value| value.load(SeqCst)))
}

pub fn compute_phase_checksum(n: usize) -> usize {
    let (task_count, phase_count) = split_operations(n, BARRIER_SIZE);
    sum_weighted((0..task_count).map(|index| (index + phase_count) % task_count + phase_count))
}

/// Sums a mailbox's `(round, value)` messages by round. A sender is at most one round ahead of the receiver.
struct RoundReceiver {
    mailbox: Receiver<(usize, usize)>,
    counts: [usize; 2],
    sums: [usize; 2],
}

impl RoundReceiver {
    fn new(mailbox: Receiver<(usize, usize)>) -> RoundReceiver {
        RoundReceiver { mailbox, counts: [0; 2], sums: [0; 2] }
    }

    /// Waits for `message_count` messages of `round`, and returns the sum of their values.
    fn receive_sum(&mut self, round: usize, message_count: usize) -> usize {
        while self.counts[round % 2] < message_count {
            let (message_round, value) = self.mailbox.recv().unwrap();
            self.counts[message_round % 2] += 1;
            self.sums[message_round % 2] += value;
        }
        self.counts[round % 2] = 0;
        mem::take(&mut self.sums[round % 2])
    }
}

/// Returns the side length of the torus and the rounds, for `n` messages.
fn split_grid(n: usize) -> (usize, usize) {
    let side = (n / 4).isqrt().clamp(1, 100);
    (side, split_count(n, 4 * side * side))
}

fn find_neighbours(index: usize, side: usize) -> [usize; 4] {
    let (x, y) = (index % side, index / side);
    [(x + 1, y), (x + side - 1, y), (x, y + 1), (x, y + side - 1)].map(|(x, y)| y % side * side + x % side)
}

/// In each round, each of 10,000 actors on a torus sends a fifth of its value to each of four neighbours.
pub fn grid(n: usize) -> usize {
    let (side, round_count) = split_grid(n);
    let (mailboxes, receivers) = create_mailboxes(side * side, 8);
    let (result, results) = chan::bounded(0);
    for (index, mailbox) in receivers.into_iter().enumerate() {
        let neighbours = find_neighbours(index, side).map(|neighbour| mailboxes[neighbour].clone());
        let result = result.clone();
        go(move || {
            let (mut receiver, mut value) = (RoundReceiver::new(mailbox), index);
            for round in 0..round_count {
                let share = value / 5;
                neighbours.iter().for_each(|neighbour| neighbour.send((round, share)).unwrap());
                value = value - 4 * share + receiver.receive_sum(round, 4);
            }
            result.send(value * (index + 1)).unwrap();
        });
    }
    results.iter().take(side * side).sum()
}

pub fn compute_grid_checksum(n: usize) -> usize {
    let (side, round_count) = split_grid(n);
    let mut values: Vec<usize> = (0..side * side).collect();
    for _ in 0..round_count {
        let sum_shares =
            |index: usize| find_neighbours(index, side).iter().map(|&other| values[other] / 5).sum::<usize>();
        values = (0..side * side).map(|index| values[index] - 4 * (values[index] / 5) + sum_shares(index)).collect();
    }
    sum_weighted(values.into_iter())
}

/// Returns the actors and the rounds, for `n` votes.
fn split_votes(n: usize) -> (usize, usize) {
    let actor_count = n.isqrt().clamp(2, 128);
    (actor_count, split_count(n, actor_count * (actor_count - 1)))
}

/// In each round, each of 128 actors sends a vote to all the others and waits for all of theirs.
pub fn all_to_all(n: usize) -> usize {
    let (actor_count, round_count) = split_votes(n);
    let (mailboxes, receivers) = create_mailboxes(actor_count, 2 * actor_count);
    join(spawn_tasks(actor_count, |index| {
        let (mut receiver, mailboxes) = (RoundReceiver::new(receivers[index].clone()), mailboxes.clone());
        move || {
            let mut sum = 0;
            for round in 0..round_count {
                for (peer, mailbox) in mailboxes.iter().enumerate() {
                    if peer != index {
                        mailbox.send((round, index)).unwrap();
                    }
                }
                sum += receiver.receive_sum(round, actor_count - 1);
            }
            sum
        }
    }))
}

pub fn sum_votes(n: usize) -> usize {
    let (actor_count, round_count) = split_votes(n);
    round_count * (actor_count - 1) * sum_range(actor_count)
}
