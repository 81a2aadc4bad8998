//! Programs that pass streams of values.

use harness::compute_digest;
use runtime::chan::{self, Receiver};
use runtime::go;

use super::run_job;
use crate::{join, spawn_tasks};

/// Starts a task that sends `values` to the channel returned.
fn spawn_stream(values: impl Iterator<Item = usize> + Send + 'static, capacity: usize) -> Receiver<usize> {
    let (tx, rx) = chan::bounded(capacity);
    go(move || values.for_each(|v| tx.send(v).unwrap()));
    rx
}

/// About 2 µs of work.
fn run_stage(value: usize) -> usize {
    compute_digest(value, 1000)
}

/// A source, three working stages and a sink.
pub fn pipeline(n: usize) -> usize {
    (0..3).fold(spawn_stream(0..n, 16), |input, _| spawn_stream(input.into_iter().map(run_stage), 16)).iter().sum()
}

pub fn pipeline_checksum(n: usize) -> usize {
    (0..n).map(|v| run_stage(run_stage(run_stage(v)))).sum()
}

/// Jobs fan out to eight workers, and their results fan in.
pub fn worker_pool(n: usize) -> usize {
    let jobs = spawn_stream(0..n, 64);
    let (tx, results) = chan::bounded(64);
    for _ in 0..8 {
        let (jobs, tx) = (jobs.clone(), tx.clone());
        go(move || jobs.iter().for_each(|v| tx.send(run_job(v)).unwrap()));
    }
    drop(tx);
    results.iter().sum()
}

/// A broker copies each of a publisher's messages to 32 subscribers.
pub fn pubsub(n: usize) -> usize {
    let mut subscriber_senders = Vec::with_capacity(32);
    let subscribers = spawn_tasks(32, |_| {
        let (tx, rx) = chan::bounded(16);
        subscriber_senders.push(tx);
        move || rx.iter().sum()
    });
    for v in spawn_stream(0..n, 16) {
        subscriber_senders.iter().for_each(|receiver| receiver.send(v).unwrap());
    }
    drop(subscriber_senders);
    join(subscribers)
}

/// Sums the primes below `n`, with a filtering task for each.
pub fn sieve(n: usize) -> usize {
    let (mut tail, mut sum) = (spawn_stream(2..n, 0), 0);
    while let Ok(prime) = tail.recv() {
        sum += prime;
        tail = spawn_stream(tail.into_iter().filter(move |v| v % prime != 0), 0);
    }
    sum
}

pub fn sum_of_primes(n: usize) -> usize {
    (2..n).filter(|v| (2..=v.isqrt()).all(|divisor| v % divisor != 0)).sum()
}
