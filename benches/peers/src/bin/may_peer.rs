//! The workloads on may's stackful coroutines. See the `harness` crate for usage.

use harness::*;
use may::coroutine::{self, Builder, JoinHandle};
use may::net::{TcpListener, TcpStream};
use may::sync::{Mutex, Semaphore, mpmc, spsc};
use may::{cqueue, go};
use std::hint::black_box;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

fn main() {
    let args = Args::parse();
    let Args { workload, procs, n, .. } = args;
    match workload {
        "short_syscall" => exit_not_applicable(args.workload, "no_way_to_mark_a_blocking_call"),
        "sleep" | "parked_mem" | "parked_time" if n > max_stacks() => {
            exit_not_applicable(args.workload, "vm.max_map_count")
        }
        _ => {}
    }
    // The pool is filled at start-up, and stacks beyond it cost an mmap each.
    let pool = match workload {
        "parked_mem" | "parked_time" => 1,
        "skynet" => 64,
        "sleep" => n + 16,
        _ => 1024,
    };
    may::config().set_workers(procs).set_pool_capacity(pool);
    args.measure(|n, result| {
        go!(move || result.send(run(workload, procs, n)));
    })
}

/// Each stack takes two mappings: itself and its guard page.
fn max_stacks() -> usize {
    let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    limit.trim().parse::<usize>().unwrap().saturating_sub(1000) / 2
}

fn run(workload: &str, procs: usize, n: usize) -> f64 {
    match workload {
        "spawn" => spawn(n),
        "skynet" => skynet(n),
        "yield" => yields(n),
        // may's channels are unbounded; with one token, that makes no difference.
        "pingpong" => ring(2, n),
        "ring" => ring(1000, split_count(n, 1000)) / 1000.0,
        "mpmc" => mpmc(n),
        "select" => select(n),
        "mutex" => mutex(n),
        "sleep" => sleep(n),
        "parked_mem" => parked_mem(n),
        "parked_time" => parked_time(n),
        "echo" => echo(n),
        "hog_latency" => latency(n, 2 * procs, spin),
        "block_latency" => latency(n, 4 * procs, block),
        "fib" => fibs(n),
        _ => exit_not_applicable(workload, "not_written_for_this_peer"),
    }
}

/// A reusable wait group for one waiter; may's own locks a mutex twice per task.
struct WaitGroup(AtomicUsize, Semaphore);

impl WaitGroup {
    const fn new() -> Self {
        WaitGroup(AtomicUsize::new(0), Semaphore::new(0))
    }

    fn add(&self, n: usize) {
        self.0.fetch_add(n, Relaxed);
    }

    fn done(&self) {
        if self.0.fetch_sub(1, AcqRel) == 1 {
            self.1.post();
        }
    }

    fn wait(&self) {
        self.1.wait()
    }
}

static STARTED: WaitGroup = WaitGroup::new();
static FINISHED: WaitGroup = WaitGroup::new();
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn spawn_tasks<T, F>(k: usize, task: impl FnMut(usize) -> F) -> Vec<JoinHandle<T>>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    (0..k).map(task).map(|f| go!(f)).collect()
}

fn join(handles: impl IntoIterator<Item = JoinHandle<usize>>) -> usize {
    handles.into_iter().map(|handle| handle.join().unwrap()).sum()
}

fn spawn(n: usize) -> f64 {
    let waves = split_count(n, 1000);
    let start = Instant::now();
    for _ in 0..waves {
        FINISHED.add(1000);
        for _ in 0..1000 {
            go!(|| {
                COUNT.fetch_add(1, Relaxed);
                FINISHED.done();
            });
        }
        FINISHED.wait();
    }
    assert_eq!(COUNT.swap(0, Relaxed), waves * 1000);
    elapsed_ns_per(start, waves * 1000)
}

/// Only the root's children are queued. `spawn_local` runs the rest child first, which is faster than `go!`.
fn skynet_node(first: usize, size: usize, root: bool) -> usize {
    if size == 1 {
        return first;
    }
    let children: [_; 10] = std::array::from_fn(|i| {
        let child = move || skynet_node(first + i * (size / 10), size / 10, false);
        if root {
            go!(child)
        } else {
            // SAFETY: the child uses no thread-locals and little stack.
            unsafe { Builder::new().spawn_local(child) }.unwrap()
        }
    });
    join(children)
}

fn skynet(n: usize) -> f64 {
    let start = Instant::now();
    assert_eq!(skynet_node(0, n, true), sum_range(n));
    elapsed_ms(start)
}

fn yields(n: usize) -> f64 {
    let each = split_count(n, 100);
    let start = Instant::now();
    let tasks = spawn_tasks(100, |_| {
        move || {
            let mut done = 0;
            for _ in 0..each {
                coroutine::yield_now();
                done += 1;
            }
            done
        }
    });
    assert_eq!(join(tasks), each * 100);
    elapsed_ns_per(start, each * 100)
}

/// Passes one token around `size` tasks, the caller among them; ns per lap.
fn ring(size: usize, laps: usize) -> f64 {
    let (head, mut tail) = spsc::channel();
    for _ in 1..size {
        let (tx, next) = spsc::channel();
        let rx = std::mem::replace(&mut tail, next);
        go!(move || rx.iter().for_each(|v| tx.send(v + 1).unwrap()));
    }
    let mut token = 0;
    let start = Instant::now();
    for _ in 0..laps {
        head.send(token + 1).unwrap();
        token = tail.recv().unwrap();
    }
    let result = elapsed_ns_per(start, laps);
    drop(head);
    tail.recv().unwrap_err();
    assert_eq!(token, laps * size);
    result
}

/// A semaphore of free slots gives the unbounded channel its capacity.
fn mpmc(n: usize) -> f64 {
    let each = split_count(n, 4);
    let (tx, rx) = mpmc::channel();
    let slots = Arc::new(Semaphore::new(128));
    let start = Instant::now();
    let producers = spawn_tasks(4, |_| {
        let (tx, slots) = (tx.clone(), slots.clone());
        move || {
            for v in 0..each {
                slots.wait();
                tx.send(v).unwrap();
            }
            0
        }
    });
    let consumers = spawn_tasks(4, |_| {
        let (rx, slots) = (rx.clone(), slots.clone());
        move || rx.iter().inspect(|_| slots.post()).sum()
    });
    join(producers);
    drop(tx);
    assert_eq!(join(consumers), 4 * sum_range(each));
    elapsed_ns_per(start, each * 4)
}

/// may selects through a helper coroutine per arm. `select!` would spawn four
/// for every message; a `cqueue` keeps the same four.
fn select(n: usize) -> f64 {
    let each = split_count(n, 4);
    let start = Instant::now();
    let mut sum = 0;
    cqueue::scope(|queue| {
        for arm in 0..4 {
            let (tx, rx) = spsc::channel();
            let slots = Arc::new(Semaphore::new(16));
            let freed = slots.clone();
            go!(move || {
                for v in 0..each {
                    slots.wait();
                    tx.send(v).unwrap();
                }
            });
            go!(queue, arm, move |events| {
                for v in rx.iter().take(each) {
                    freed.post();
                    events.send(v);
                }
            });
        }
        while let Ok(event) = queue.poll(None) {
            sum += event.extra;
        }
    });
    assert_eq!(sum, 4 * sum_range(each));
    elapsed_ns_per(start, each * 4)
}

fn mutex(n: usize) -> f64 {
    let each = split_count(n, 100);
    let count = Arc::new(Mutex::new(0));
    let start = Instant::now();
    join(spawn_tasks(100, |_| {
        let count = count.clone();
        move || {
            for _ in 0..each {
                *count.lock().unwrap() += 1;
            }
            0
        }
    }));
    assert_eq!(*count.lock().unwrap(), each * 100);
    elapsed_ns_per(start, each * 100)
}

/// Note that may resumes a sleeper on its timer thread, not on a worker.
fn measure_sleep_delay(requested: Duration) -> Duration {
    let start = Instant::now();
    coroutine::sleep(requested);
    measure_oversleep(start, requested)
}

fn sleep(n: usize) -> f64 {
    let tasks = spawn_tasks(n, |i| move || [millis(i % 10 + 1); 10].map(measure_sleep_delay));
    p99_us(tasks.into_iter().flat_map(|task| task.join().unwrap()).collect())
}

/// Starts `n` tasks that wait on one channel until it closes.
fn park_tasks(n: usize) -> mpmc::Sender<()> {
    let (release_signal, rx) = mpmc::channel();
    STARTED.add(n);
    FINISHED.add(n);
    for _ in 0..n {
        let rx = rx.clone();
        go!(move || {
            STARTED.done();
            rx.recv().unwrap_err();
            COUNT.fetch_add(1, Relaxed);
            FINISHED.done();
        });
    }
    STARTED.wait();
    release_signal
}

fn release(release_signal: mpmc::Sender<()>, n: usize) {
    assert_eq!(COUNT.load(Relaxed), 0);
    drop(release_signal);
    FINISHED.wait();
    assert_eq!(COUNT.load(Relaxed), n);
}

fn parked_mem(n: usize) -> f64 {
    let before = get_memory_bytes();
    let release_signal = park_tasks(n);
    let grown = get_memory_bytes() - before;
    release(release_signal, n);
    grown / n as f64
}

fn parked_time(n: usize) -> f64 {
    let start = Instant::now();
    release(park_tasks(n), n);
    elapsed_ns_per(start, n)
}

fn echo_server(mut stream: TcpStream) {
    let mut buf = [0; 256];
    while let n @ 1.. = stream.read(&mut buf).unwrap() {
        stream.write_all(&buf[..n]).unwrap();
    }
}

fn echo_client(stream: &mut TcpStream, trips: usize) -> usize {
    let (mut reply, mut correct_count) = ([0; 256], 0);
    for i in 0..trips {
        stream.write_all(&make_request(i)).unwrap();
        let mut got = 0;
        while got < 64 {
            let n = stream.read(&mut reply[got..]).unwrap();
            assert!(n > 0);
            got += n;
        }
        correct_count += usize::from(reply[..got] == make_request(i));
    }
    correct_count
}

fn echo(n: usize) -> f64 {
    let each = split_count(n, 100);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut clients = Vec::new();
    for _ in 0..100 {
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, _) = listener.accept().unwrap();
        client.set_nodelay(true).unwrap();
        server.set_nodelay(true).unwrap();
        clients.push(client);
        go!(move || echo_server(server));
    }
    let start = Instant::now();
    let tasks = spawn_tasks(100, |_| {
        let mut client = clients.pop().unwrap();
        move || (echo_client(&mut client, each), client)
    });
    // The connections close once the clock has stopped, as in Go and on bare epoll.
    let ends: Vec<(usize, TcpStream)> = tasks.into_iter().map(|task| task.join().unwrap()).collect();
    assert_eq!(ends.iter().map(|(correct_count, _)| correct_count).sum::<usize>(), each * 100);
    elapsed_ns_per(start, each * 100)
}

/// Sleeps 1 ms at a time for `n` ms while `tasks` tasks repeat `background_load`.
fn latency(n: usize, tasks: usize, background_load: fn()) -> f64 {
    let end = Instant::now() + millis(n);
    let others = spawn_tasks(tasks, |_| move || repeat_until(end, background_load));
    let mut late = Vec::with_capacity(n);
    while late.is_empty() || Instant::now() < end {
        late.push(measure_sleep_delay(millis(1)));
    }
    assert_eq!(join(others), tasks);
    p99_us(late)
}

fn fibs(n: usize) -> f64 {
    let start = Instant::now();
    assert_eq!(join(spawn_tasks(64, |_| move || fib(black_box(n)))), 64 * fib_expected(n));
    elapsed_ms(start)
}
