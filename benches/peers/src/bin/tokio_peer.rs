//! The workloads on tokio's multi-thread runtime. See the `harness` crate for usage.

use harness::*;
use std::future::Future;
use std::hint::black_box;
use std::os::unix::process::parent_id;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::task::{self, JoinHandle};

fn main() {
    let args = Args::parse();
    let Args { workload, procs, .. } = args;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(procs).enable_all().build().unwrap();
    args.measure(|n, result| {
        runtime.spawn(async move { result.send(run(workload, procs, n).await) });
    })
}

async fn run(workload: &str, procs: usize, n: usize) -> f64 {
    match workload {
        "spawn" => spawn(n).await,
        "skynet" => skynet(n).await,
        "yield" => yields(n).await,
        // tokio has no rendezvous channel; with one token, capacity 1 acts the same.
        "pingpong" => ring(2, n).await,
        "ring" => ring(1000, split_count(n, 1000)).await / 1000.0,
        "mpmc" => mpmc(n).await,
        "select" => select(n).await,
        "mutex" => mutex(n).await,
        "sleep" => sleep(n).await,
        "parked_mem" => parked_mem(n).await,
        "parked_time" => parked_time(n).await,
        "echo" => echo(n).await,
        "hog_latency" => latency(n, 2 * procs, spin).await,
        "block_latency" => latency(n, 4 * procs, block).await,
        "short_syscall" => short_syscall(n),
        "fib" => fibs(n).await,
        _ => exit_not_applicable(workload, "not_written_for_this_peer"),
    }
}

/// A reusable wait group for one waiter; tokio has none.
struct WaitGroup(AtomicUsize, Notify);

impl WaitGroup {
    const fn new() -> Self {
        WaitGroup(AtomicUsize::new(0), Notify::const_new())
    }

    fn add(&self, n: usize) {
        self.0.fetch_add(n, Relaxed);
    }

    fn done(&self) {
        if self.0.fetch_sub(1, AcqRel) == 1 {
            self.1.notify_one();
        }
    }

    async fn wait(&self) {
        self.1.notified().await
    }
}

static STARTED: WaitGroup = WaitGroup::new();
static FINISHED: WaitGroup = WaitGroup::new();
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn spawn_tasks<F>(k: usize, task: impl FnMut(usize) -> F) -> Vec<JoinHandle<F::Output>>
where
    F: Future<Output: Send> + Send + 'static,
{
    (0..k).map(task).map(tokio::spawn).collect()
}

async fn join(handles: impl IntoIterator<Item = JoinHandle<usize>>) -> usize {
    let mut sum = 0;
    for handle in handles {
        sum += handle.await.unwrap();
    }
    sum
}

async fn spawn(n: usize) -> f64 {
    let waves = split_count(n, 1000);
    let start = Instant::now();
    for _ in 0..waves {
        FINISHED.add(1000);
        for _ in 0..1000 {
            tokio::spawn(async {
                COUNT.fetch_add(1, Relaxed);
                FINISHED.done();
            });
        }
        FINISHED.wait().await;
    }
    assert_eq!(COUNT.swap(0, Relaxed), waves * 1000);
    elapsed_ns_per(start, waves * 1000)
}

fn skynet_node(first: usize, size: usize) -> JoinHandle<usize> {
    tokio::spawn(async move {
        if size == 1 {
            return first;
        }
        let children: [_; 10] = std::array::from_fn(|i| skynet_node(first + i * (size / 10), size / 10));
        join(children).await
    })
}

async fn skynet(n: usize) -> f64 {
    let start = Instant::now();
    assert_eq!(skynet_node(0, n).await.unwrap(), sum_range(n));
    elapsed_ms(start)
}

async fn yields(n: usize) -> f64 {
    let each = split_count(n, 100);
    let start = Instant::now();
    let tasks = spawn_tasks(100, |_| async move {
        let mut done = 0;
        for _ in 0..each {
            task::yield_now().await;
            done += 1;
        }
        done
    });
    assert_eq!(join(tasks).await, each * 100);
    elapsed_ns_per(start, each * 100)
}

/// Passes one token around `size` tasks, the caller among them; ns per lap.
async fn ring(size: usize, laps: usize) -> f64 {
    let (head, mut tail) = mpsc::channel(1);
    for _ in 1..size {
        let (tx, next) = mpsc::channel(1);
        let mut rx = std::mem::replace(&mut tail, next);
        tokio::spawn(async move {
            while let Some(v) = rx.recv().await {
                tx.send(v + 1).await.unwrap();
            }
        });
    }
    let mut token = 0;
    let start = Instant::now();
    for _ in 0..laps {
        head.send(token + 1).await.unwrap();
        token = tail.recv().await.unwrap();
    }
    let result = elapsed_ns_per(start, laps);
    drop(head);
    tail.recv().await;
    assert_eq!(token, laps * size);
    result
}

async fn mpmc(n: usize) -> f64 {
    let each = split_count(n, 4);
    let (tx, rx) = flume::bounded(128);
    let start = Instant::now();
    spawn_tasks(4, |_| {
        let tx = tx.clone();
        async move {
            for v in 0..each {
                tx.send_async(v).await.unwrap();
            }
        }
    });
    drop(tx);
    let consumers = spawn_tasks(4, |_| {
        let rx = rx.clone();
        async move {
            let mut sum = 0;
            while let Ok(v) = rx.recv_async().await {
                sum += v;
            }
            sum
        }
    });
    assert_eq!(join(consumers).await, 4 * sum_range(each));
    elapsed_ns_per(start, each * 4)
}

async fn select(n: usize) -> f64 {
    let each = split_count(n, 4);
    let start = Instant::now();
    let [mut a, mut b, mut c, mut d] = std::array::from_fn(|_| {
        let (tx, rx) = mpsc::channel(16);
        tokio::spawn(async move {
            for v in 0..each {
                tx.send(v).await.unwrap();
            }
        });
        rx
    });
    let mut sum = 0;
    for _ in 0..each * 4 {
        sum += tokio::select! {
            Some(v) = a.recv() => v,
            Some(v) = b.recv() => v,
            Some(v) = c.recv() => v,
            Some(v) = d.recv() => v,
        };
    }
    assert_eq!(sum, 4 * sum_range(each));
    elapsed_ns_per(start, each * 4)
}

async fn mutex(n: usize) -> f64 {
    let each = split_count(n, 100);
    let count = Arc::new(Mutex::new(0));
    let start = Instant::now();
    let tasks = spawn_tasks(100, |_| {
        let count = count.clone();
        async move {
            for _ in 0..each {
                *count.lock().await += 1;
            }
            0
        }
    });
    join(tasks).await;
    assert_eq!(*count.lock().await, each * 100);
    elapsed_ns_per(start, each * 100)
}

async fn measure_sleep_delay(requested: Duration) -> Duration {
    let start = Instant::now();
    tokio::time::sleep(requested).await;
    measure_oversleep(start, requested)
}

async fn sleep(n: usize) -> f64 {
    let tasks = spawn_tasks(n, |i| async move {
        let mut late = [Duration::ZERO; 10];
        for slot in &mut late {
            *slot = measure_sleep_delay(millis(i % 10 + 1)).await;
        }
        late
    });
    let mut late = Vec::with_capacity(n * 10);
    for task in tasks {
        late.extend(task.await.unwrap());
    }
    p99_us(late)
}

/// Starts `n` tasks that wait on one channel until it closes.
async fn park_tasks(n: usize) -> watch::Sender<()> {
    let (release_signal, rx) = watch::channel(());
    STARTED.add(n);
    FINISHED.add(n);
    for _ in 0..n {
        let mut rx = rx.clone();
        tokio::spawn(async move {
            STARTED.done();
            rx.changed().await.unwrap_err();
            COUNT.fetch_add(1, Relaxed);
            FINISHED.done();
        });
    }
    STARTED.wait().await;
    release_signal
}

async fn release(release_signal: watch::Sender<()>, n: usize) {
    assert_eq!(COUNT.load(Relaxed), 0);
    drop(release_signal);
    FINISHED.wait().await;
    assert_eq!(COUNT.load(Relaxed), n);
}

async fn parked_mem(n: usize) -> f64 {
    let before = get_memory_bytes();
    let release_signal = park_tasks(n).await;
    let grown = get_memory_bytes() - before;
    release(release_signal, n).await;
    grown / n as f64
}

async fn parked_time(n: usize) -> f64 {
    let start = Instant::now();
    release(park_tasks(n).await, n).await;
    elapsed_ns_per(start, n)
}

// Read buffers exceed the message: a short read tells tokio that the socket is
// drained, which saves it a read that would fail with EAGAIN.
async fn echo_server(mut stream: TcpStream) {
    let mut buf = [0; 256];
    while let n @ 1.. = stream.read(&mut buf).await.unwrap() {
        stream.write_all(&buf[..n]).await.unwrap();
    }
}

async fn echo_client(stream: &mut TcpStream, trips: usize) -> usize {
    let (mut reply, mut correct_count) = ([0; 256], 0);
    for i in 0..trips {
        stream.write_all(&make_request(i)).await.unwrap();
        let mut got = 0;
        while got < 64 {
            let n = stream.read(&mut reply[got..]).await.unwrap();
            assert!(n > 0);
            got += n;
        }
        correct_count += usize::from(reply[..got] == make_request(i));
    }
    correct_count
}

async fn echo(n: usize) -> f64 {
    let each = split_count(n, 100);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut clients = Vec::new();
    for _ in 0..100 {
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (server, _) = listener.accept().await.unwrap();
        client.set_nodelay(true).unwrap();
        server.set_nodelay(true).unwrap();
        clients.push(client);
        tokio::spawn(echo_server(server));
    }
    let start = Instant::now();
    let tasks = spawn_tasks(100, |_| {
        let mut client = clients.pop().unwrap();
        async move { (echo_client(&mut client, each).await, client) }
    });
    // The connections close once the clock has stopped, as in Go and on bare epoll.
    let mut ends: Vec<(usize, TcpStream)> = Vec::new();
    for task in tasks {
        ends.push(task.await.unwrap());
    }
    assert_eq!(ends.iter().map(|(correct_count, _)| correct_count).sum::<usize>(), each * 100);
    elapsed_ns_per(start, each * 100)
}

/// Sleeps 1 ms at a time for `n` ms while `tasks` tasks repeat `background_load`.
async fn latency(n: usize, tasks: usize, background_load: fn()) -> f64 {
    let end = Instant::now() + millis(n);
    let others = spawn_tasks(tasks, |_| async move { repeat_until(end, background_load) });
    let mut late = Vec::with_capacity(n);
    while late.is_empty() || Instant::now() < end {
        late.push(measure_sleep_delay(millis(1)).await);
    }
    assert_eq!(join(others).await, tasks);
    p99_us(late)
}

/// Once another thread has taken the worker over, `block_in_place` does nothing
/// until the task next yields, so this loop mostly times the bare system call.
fn short_syscall(n: usize) -> f64 {
    let parent = parent_id() as usize;
    let start = Instant::now();
    let sum: usize = (0..n).map(|_| task::block_in_place(parent_id) as usize).sum();
    assert_eq!(sum, parent * n);
    elapsed_ns_per(start, n)
}

async fn fibs(n: usize) -> f64 {
    let start = Instant::now();
    let tasks = spawn_tasks(64, |_| async move { fib(black_box(n)) });
    assert_eq!(join(tasks).await, 64 * fib_expected(n));
    elapsed_ms(start)
}
