//! One operation of each feature. Each function returns nanoseconds for one, and works on a task or an external thread.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use harness::{elapsed_ns_per, make_request, split_count};
use runtime::chan::{self, Receiver, Select, Sender};
use runtime::context::Context;
use runtime::net::{UdpSocket, UnixStream};
use runtime::sync::{Barrier, Condvar, ErrGroup, Mutex, OnceLock, RwLock, Semaphore, WaitGroup};
use runtime::time::{self, Ticker, Timer};
use runtime::{go, select};

use crate::basics;
use crate::network::{connect_to_echo, echo_client, echo_server, listen};
use crate::programs::LONG_TIMEOUT;

/// `None` if there is no such feature.
pub fn run(feature: &str, n: usize) -> Option<f64> {
    Some(match feature {
        "join" => time_each(n, |_| runtime::spawn(|| 1).join().unwrap()),
        "yield_alone" => yield_alone(n),
        "blocking" => basics::short_syscall(n),
        "round_trip" => basics::ring(2, 0, n),
        "buffered" => buffered(n),
        "select_ready" => select_ready(n),
        "select_list" => select_list(n),
        "scope" => time_batches(n, scope),
        "err_group" => time_batches(n, err_group),
        "wait_group" => time_batches(n, wait_group),
        "mutex_free" => time_with(n, Mutex::new(1), |mutex| *mutex.lock()),
        "rwlock_read" => time_with(n, RwLock::new(1), |lock| *lock.read()),
        "rwlock_write" => time_with(n, RwLock::new(1), |lock| *lock.write()),
        "condvar" => condvar(n),
        "semaphore" => time_with(n, Semaphore::new(4), |semaphore| semaphore.acquire().num_permits()),
        "barrier" => barrier(n),
        "once" => time_with(n, OnceLock::new(), |once| *once.get_or_init(|| 1)),
        "timer" => time_each(n, |_| Timer::new(LONG_TIMEOUT).stop().into()),
        "after_func" => after_func(n),
        "ticker" => time_each(n, |_| Ticker::new(LONG_TIMEOUT).try_recv().is_err().into()),
        "context" => time_with(n, Context::background().with_cancel(), cancel_child),
        "tcp" => tcp(n),
        "udp" => udp(n),
        "unix" => unix(n),
        "block_on" => block_on(n),
        "spawn_async" => time_each(n, |_| runtime::spawn_async(async { 1 }).join().unwrap()),
        _ => return None,
    })
}

/// Times a loop that must count to `n`.
fn time_count(n: usize, count: impl FnOnce() -> usize) -> f64 {
    let start = Instant::now();
    assert_eq!(count(), n);
    elapsed_ns_per(start, n)
}

/// Times `n` operations, each of which must give 1.
fn time_each(n: usize, operation: impl FnMut(usize) -> usize) -> f64 {
    time_count(n, || (0..n).map(operation).sum())
}

fn time_with<T>(n: usize, subject: T, operation: impl Fn(&T) -> usize) -> f64 {
    let subject = black_box(&subject);
    time_each(n, |_| operation(subject))
}

static TASKS_RUN: AtomicUsize = AtomicUsize::new(0);

fn count_task() {
    TASKS_RUN.fetch_add(1, Relaxed);
}

/// Times batches of ten tasks, each of which must call [`count_task`].
fn time_batches(n: usize, batch: fn()) -> f64 {
    time_count(split_count(n, 10) * 10, || {
        (0..split_count(n, 10)).for_each(|_| batch());
        TASKS_RUN.swap(0, Relaxed)
    })
}

fn scope() {
    runtime::scope(|scope| (0..10).for_each(|_| drop(scope.spawn(count_task))));
}

fn err_group() {
    let group = ErrGroup::<()>::new();
    for _ in 0..10 {
        group.go(|| {
            count_task();
            Ok(())
        });
    }
    group.wait().unwrap();
}

fn wait_group() {
    let group = WaitGroup::new();
    (0..10).for_each(|_| group.go(count_task));
    group.wait();
}

fn yield_alone(n: usize) -> f64 {
    time_each(n, |_| {
        runtime::yield_now();
        1
    })
}

fn buffered(n: usize) -> f64 {
    time_with(n, chan::bounded(1), |(tx, rx)| {
        tx.send(1).unwrap();
        rx.recv().unwrap()
    })
}

fn make_channels(count: usize) -> (Vec<Sender<usize>>, Vec<Receiver<usize>>) {
    (0..count).map(|_| chan::bounded(1)).unzip()
}

fn select_ready(n: usize) -> f64 {
    let (txs, rxs) = make_channels(2);
    time_each(n, |i| {
        txs[i % 2].send(1).unwrap();
        select! {
            recv(rxs[0]) -> v => v.unwrap(),
            recv(rxs[1]) -> v => v.unwrap(),
        }
    })
}

fn select_list(n: usize) -> f64 {
    let (txs, rxs) = make_channels(8);
    let mut select = Select::new();
    for rx in &rxs {
        select.recv(rx);
    }
    time_each(n, |i| {
        txs[i % 8].send(1).unwrap();
        let operation = select.select();
        let index = operation.index();
        operation.recv(&rxs[index]).unwrap()
    })
}

/// The caller and a task alternate.
fn condvar(n: usize) -> f64 {
    let (step, changed) = (Mutex::new(0), Condvar::new());
    let run_side = |side: usize| {
        let mut step = step.lock();
        for _ in 0..n {
            changed.wait_while(&mut step, |step| *step % 2 != side);
            *step += 1;
            changed.notify_one();
        }
    };
    time_count(n, || {
        runtime::scope(|scope| {
            scope.spawn(|| run_side(1));
            run_side(0);
        });
        *step.lock() / 2
    })
}

/// The caller and three tasks wait at one barrier.
fn barrier(n: usize) -> f64 {
    let barrier = Barrier::new(4);
    let count_leads = || (0..n).filter(|_| barrier.wait().is_leader()).count();
    time_count(n, || {
        runtime::scope(|scope| {
            let others = [(); 3].map(|()| scope.spawn(count_leads));
            count_leads() + others.into_iter().map(|other| other.join().unwrap()).sum::<usize>()
        })
    })
}

fn after_func(n: usize) -> f64 {
    time_with(n, chan::bounded(1), |(tx, fired)| {
        let tx = tx.clone();
        let _timer = time::after_func(Duration::ZERO, move || tx.send(1).unwrap());
        fired.recv().unwrap()
    })
}

fn cancel_child(parent: &Context) -> usize {
    let child = parent.with_timeout(LONG_TIMEOUT);
    child.cancel();
    child.err().is_some().into()
}

fn tcp(n: usize) -> f64 {
    let client = connect_to_echo(&listen());
    time_count(n, || echo_client(&client, n))
}

fn udp(n: usize) -> f64 {
    let [client, server] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    client.connect(server.local_addr().unwrap()).unwrap();
    let mut buf = [0; 256];
    go(move || {
        for _ in 0..n {
            let (length, from) = server.recv_from(&mut buf).unwrap();
            server.send_to(&buf[..length], from).unwrap();
        }
    });
    time_each(n, |i| {
        client.send(&make_request(i)).unwrap();
        let length = client.recv(&mut buf).unwrap();
        (buf[..length] == make_request(i)).into()
    })
}

fn unix(n: usize) -> f64 {
    let (client, server) = UnixStream::pair().unwrap();
    go(move || echo_server(server));
    time_count(n, || echo_client(&client, n))
}

/// A round trip whose reply is awaited as a future.
fn block_on(n: usize) -> f64 {
    let ((requests, receiver), (outbox, replies)) = (chan::bounded(0), chan::bounded(0));
    go(move || receiver.iter().for_each(|v| outbox.send(v).unwrap()));
    time_each(n, |_| {
        requests.send(1).unwrap();
        runtime::block_on(replies.recv_async()).unwrap()
    })
}
