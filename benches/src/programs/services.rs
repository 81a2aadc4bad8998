//! Programs that serve requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use harness::split_count;
use runtime::chan::{self, Sender};
use runtime::context::Context;
use runtime::net::TcpStream;
use runtime::sync::WaitGroup;
use runtime::{go, select, time};
use socket2::SockRef;

use super::{LONG_TIMEOUT, run_job};
use crate::basics::make_producer;
use crate::network::{echo_client, echo_server, listen};
use crate::{join, spawn_tasks};

/// Sixteen clients ask one task for unique ids, with a new reply channel for each request.
pub fn request_reply(n: usize) -> usize {
    let (requests, receiver) = chan::bounded::<Sender<usize>>(16);
    go(move || receiver.iter().enumerate().for_each(|(id, reply)| reply.send(id).unwrap()));
    join(spawn_tasks(16, |_| {
        let requests = requests.clone();
        let ask = move |_| {
            let (reply, answer) = chan::bounded(1);
            requests.send(reply).unwrap();
            answer.recv().unwrap()
        };
        move || (0..split_count(n, 16)).map(ask).sum()
    }))
}

/// Eight consumers wait for the events of eight producers, for a fresh timeout, or to be cancelled.
pub fn select_timeout(n: usize) -> usize {
    let (tx, events) = chan::bounded(0);
    let (cancel, cancelled) = chan::bounded::<()>(0);
    let consumers = spawn_tasks(8, |_| {
        let (events, cancelled) = (events.clone(), cancelled.clone());
        move || {
            let mut sum = 0;
            loop {
                select! {
                    recv(events) -> v => sum += v.unwrap(),
                    recv(time::after(LONG_TIMEOUT)) -> _ => panic!("timed out"),
                    recv(cancelled) -> _ => return sum,
                }
            }
        }
    });
    join(spawn_tasks(8, |_| make_producer(tx.clone(), split_count(n, 8))));
    cancel.close();
    join(consumers)
}

/// Asks three replicas, each under a timeout of its own, and cancels the two that do not answer.
fn hedged_request(server: &Context, v: usize) -> usize {
    let request = server.with_timeout(LONG_TIMEOUT);
    let (tx, answers) = chan::bounded(1);
    let replicas = WaitGroup::new();
    for replica in 0..3 {
        let (request, tx) = (request.clone(), tx.clone());
        replicas.go(move || {
            let call = request.with_timeout(LONG_TIMEOUT / 2);
            if replica == v % 3 {
                tx.send(v).unwrap();
            } else {
                call.done().recv().unwrap_err();
            }
            call.cancel();
        });
    }
    let answer = select! {
        recv(answers) -> answer => answer.unwrap(),
        recv(request.done()) -> _ => panic!("timed out"),
    };
    request.cancel();
    replicas.wait();
    answer
}

/// Eight handlers make hedged requests under one server's context.
pub fn context_tree(n: usize) -> usize {
    let server = Context::background().with_cancel();
    let sum = join(spawn_tasks(8, |_| {
        let server = server.clone();
        move || (0..split_count(n, 8)).map(|v| hedged_request(&server, v)).sum()
    }));
    server.cancel();
    sum
}

/// Eight clients connect, make one round trip and close, again and again.
pub fn conn_churn(n: usize) -> usize {
    let (listener, each) = (listen(), split_count(n, 8));
    let address = listener.local_addr().unwrap();
    let servers = WaitGroup::new();
    let connections = servers.clone();
    servers.go(move || {
        for _ in 0..8 * each {
            let (stream, _) = listener.accept().unwrap();
            stream.set_nodelay(true).unwrap();
            connections.go(move || echo_server(stream));
        }
    });
    let call = move |_| {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        // Closing with a reset leaves no port in TIME_WAIT to slow the next run.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        echo_client(stream, 1)
    };
    let correct_count = join(spawn_tasks(8, |_| move || (0..each).map(call).sum()));
    servers.wait();
    correct_count
}

/// Eight tasks call on two external threads, as they would on a library that is tied to its threads.
pub fn thread_bridge(n: usize) -> usize {
    let (calls, receiver) = chan::bounded::<(usize, Sender<usize>)>(8);
    let threads = WaitGroup::new();
    threads.add(2);
    for _ in 0..2 {
        let (receiver, threads) = (receiver.clone(), threads.clone());
        thread::spawn(move || {
            receiver.iter().for_each(|(v, reply)| reply.send(run_job(v)).unwrap());
            threads.done();
        });
    }
    let sum = join(spawn_tasks(8, |_| {
        let calls = calls.clone();
        let (reply, answers) = chan::bounded(1);
        let call = move |v| {
            calls.send((v, reply.clone())).unwrap();
            answers.recv().unwrap()
        };
        move || (0..split_count(n, 8)).map(call).sum()
    }));
    drop(calls);
    threads.wait();
    sum
}

/// Returns the rounds, the groups in a round and the tasks in a group, for `n` cancelled tasks.
fn split_cancellations(n: usize) -> (usize, usize, usize) {
    let task_count = n.min(1000);
    let group_count = task_count.div_ceil(50);
    (n / task_count, group_count, task_count / group_count)
}

/// Each round starts 20 groups of 50 tasks, each with a child context of its group's, and cancels the root context.
pub fn cancellation_storm(n: usize) -> usize {
    let (round_count, group_count, group_size) = split_cancellations(n);
    let cancel_count = Arc::new(AtomicUsize::new(0));
    for _ in 0..round_count {
        let root = Context::background().with_cancel();
        let (started, finished) = (WaitGroup::new(), WaitGroup::new());
        let (_sender, jobs) = chan::bounded::<usize>(0);
        started.add(group_count * group_size);
        for _ in 0..group_count {
            let parent = root.with_timeout(LONG_TIMEOUT);
            for _ in 0..group_size {
                let (parent, started) = (parent.clone(), started.clone());
                let (jobs, cancel_count) = (jobs.clone(), cancel_count.clone());
                finished.go(move || {
                    let context = parent.with_cancel();
                    started.done();
                    select! {
                        recv(jobs) -> job => panic!("unexpected job {job:?}"),
                        recv(context.done()) -> _ => {},
                    }
                    cancel_count.fetch_add(usize::from(context.err().is_some()), Relaxed);
                });
            }
        }
        started.wait();
        root.cancel();
        finished.wait();
    }
    cancel_count.load(Relaxed)
}

pub fn count_cancellations(n: usize) -> usize {
    let (round_count, group_count, group_size) = split_cancellations(n);
    round_count * group_count * group_size
}

/// Each of 200 producers sends to a consumer of its own. Every send and receive also waits for one context.
pub fn shared_context(n: usize) -> usize {
    let (pair_count, context) = (n.min(SHARING_PAIR_COUNT), Context::background().with_cancel());
    let value_count = split_count(n, pair_count);
    join(spawn_tasks(pair_count, |_| {
        let ((sender, values), producer_context, context) = (chan::bounded(0), context.clone(), context.clone());
        let send = move |_| {
            select! {
                send(sender, 1) -> result => result.unwrap(),
                recv(producer_context.done()) -> _ => panic!("cancelled"),
            }
        };
        go(move || (0..value_count).for_each(send));
        let receive = move |_| {
            select! {
                recv(values) -> value => value.unwrap(),
                recv(context.done()) -> _ => panic!("cancelled"),
            }
        };
        move || (0..value_count).map(receive).sum()
    }))
}

const SHARING_PAIR_COUNT: usize = 200;

pub fn count_shared_context_values(n: usize) -> usize {
    n.min(SHARING_PAIR_COUNT) * split_count(n, n.min(SHARING_PAIR_COUNT))
}
