//! Programs whose tasks contend for a few resources.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use harness::compute_digest;
use runtime::chan::{self, Receiver, Sender};
use runtime::context::Context;
use runtime::sync::{Mutex, WaitGroup};
use runtime::{go, select};

use super::{LONG_TIMEOUT, split_operations};
use crate::{join, spawn_tasks};

const PHILOSOPHER_COUNT: usize = 25;
const LOOKUP_CLIENT_COUNT: usize = 500;
const POOL_CLIENT_COUNT: usize = 256;
/// The clients for each key of `single_flight`, and for each connection of `connection_pool`.
const CLIENTS_PER_RESOURCE: usize = 16;

/// 25 dining philosophers each lock two mutexes, and yield both while they hold them and after they unlock them.
pub fn philosophers(n: usize) -> usize {
    let (task_count, round_count) = split_operations(n, PHILOSOPHER_COUNT);
    let forks: Vec<Mutex<usize>> = (0..task_count).map(|_| Mutex::new(0)).collect();
    runtime::scope(|scope| {
        for index in 0..task_count {
            let next = (index + 1) % task_count;
            let (first, second) = (&forks[index.min(next)], &forks[index.max(next)]);
            scope.spawn(move || {
                for _ in 0..round_count {
                    {
                        let (mut first, mut second) = (first.lock(), second.lock());
                        *first += 1;
                        *second += 1;
                        runtime::yield_now();
                    }
                    runtime::yield_now();
                }
            });
        }
    });
    forks.iter().map(|fork| *fork.lock()).sum()
}

pub fn count_fork_uses(n: usize) -> usize {
    let (task_count, round_count) = split_operations(n, PHILOSOPHER_COUNT);
    2 * task_count * round_count
}

struct Call {
    done: WaitGroup,
    value: AtomicUsize,
}

/// The calls in progress are indexed by key, since a map would compare hash functions.
struct CallGroup {
    calls: Mutex<Vec<Option<Arc<Call>>>>,
    backend: Sender<(usize, Sender<usize>)>,
}

impl CallGroup {
    fn get_value(&self, key: usize) -> usize {
        let mut calls = self.calls.lock();
        if let Some(call) = calls[key].clone() {
            drop(calls);
            call.done.wait();
            return call.value.load(Relaxed);
        }
        let call = Arc::new(Call { done: WaitGroup::new(), value: AtomicUsize::new(0) });
        call.done.add(1);
        calls[key] = Some(call.clone());
        drop(calls);
        let (reply, replies) = chan::bounded(1);
        self.backend.send((key, reply)).unwrap();
        let value = replies.recv().unwrap();
        call.value.store(value, Relaxed);
        self.calls.lock()[key] = None;
        call.done.done();
        value
    }
}

fn choose_key(lookup_index: usize, key_count: usize) -> usize {
    compute_digest(lookup_index, 1) % key_count
}

/// 500 clients look up 32 keys. Concurrent lookups of one key share one call to a backend task.
pub fn single_flight(n: usize) -> usize {
    let (client_count, lookup_count) = split_operations(n, LOOKUP_CLIENT_COUNT);
    let key_count = client_count.div_ceil(CLIENTS_PER_RESOURCE);
    let (backend, requests) = chan::bounded(0);
    let group = Arc::new(CallGroup { calls: Mutex::new(vec![None; key_count]), backend });
    go(move || requests.iter().for_each(|(key, reply)| reply.send(compute_digest(key, 1)).unwrap()));
    join(spawn_tasks(client_count, |client| {
        let group = group.clone();
        move || {
            (0..lookup_count).map(|index| group.get_value(choose_key(client * lookup_count + index, key_count))).sum()
        }
    }))
}

pub fn sum_lookups(n: usize) -> usize {
    let (client_count, lookup_count) = split_operations(n, LOOKUP_CLIENT_COUNT);
    let key_count = client_count.div_ceil(CLIENTS_PER_RESOURCE);
    (0..client_count * lookup_count).map(|index| compute_digest(choose_key(index, key_count), 1)).sum()
}

struct Connection {
    requests: Sender<usize>,
    responses: Receiver<usize>,
    use_count: usize,
}

/// 256 clients make queries through a pool of 16 connections, with a timeout context for each query.
pub fn connection_pool(n: usize) -> usize {
    let (client_count, query_count) = split_operations(n, POOL_CLIENT_COUNT);
    let connection_count = client_count.div_ceil(CLIENTS_PER_RESOURCE);
    let (release, pool) = chan::bounded(connection_count);
    for _ in 0..connection_count {
        let ((requests, queries), (reply, responses)) = (chan::bounded(1), chan::bounded(1));
        go(move || queries.iter().for_each(|query| reply.send(compute_digest(query, 1)).unwrap()));
        release.send(Box::new(Connection { requests, responses, use_count: 0 })).unwrap();
    }
    let response_sum = join(spawn_tasks(client_count, |_| {
        let (release, pool) = (release.clone(), pool.clone());
        let run_query = move |query: usize| {
            let context = Context::background().with_timeout(LONG_TIMEOUT);
            let mut connection = select! {
                recv(pool) -> connection => connection.unwrap(),
                recv(context.done()) -> _ => panic!("query {query} timed out waiting for a connection"),
            };
            connection.requests.send(query).unwrap();
            let response = select! {
                recv(connection.responses) -> response => response.unwrap(),
                recv(context.done()) -> _ => panic!("query {query} timed out"),
            };
            connection.use_count += 1;
            release.send(connection).unwrap();
            response
        };
        move || (0..query_count).map(run_query).sum()
    }));
    response_sum + pool.iter().take(connection_count).map(|connection| connection.use_count).sum::<usize>()
}

pub fn compute_pool_checksum(n: usize) -> usize {
    let (client_count, query_count) = split_operations(n, POOL_CLIENT_COUNT);
    client_count * (0..query_count).map(|query| compute_digest(query, 1) + 1).sum::<usize>()
}
