//! A tour of the runtime. Each step shows one thing, and checks that it really happened.
//!
//! ```text
//! cargo run --release -p gmp-runtime-examples --example tour
//! ```

use runtime::net::{Shutdown, TcpListener, TcpStream};
use runtime::{JoinHandle, chan, metrics};
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[runtime::main]
fn main() -> io::Result<()> {
    show_proc_count();
    show_spawning();
    show_stealing();
    show_hand_off()?;
    show_tcp()
}

fn show_proc_count() {
    let (count, limit) = (runtime::max_procs(), runtime::cpu_limit());
    println!("1. The P count: {count} can run tasks at once");
    println!("   this process's limit: {limit}");
    let settings = ["RUNTIME_MAX_PROCS", "GOMAXPROCS", "RUNTIME_DEBUG"].map(|name| (name, std::env::var(name)));
    let settings: Vec<String> =
        settings.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value.ok()?))).collect();
    if count != limit.procs {
        assert!(!settings.is_empty(), "only a setting makes the count differ from the limit");
        println!("   overridden by the environment: {}", settings.join(" "));
    }
}

fn show_spawning() {
    const TASK_COUNT: u64 = 100_000;
    let (start, (sender, receiver)) = (Instant::now(), chan::unbounded());
    for number in 1..=TASK_COUNT {
        let sender = sender.clone();
        runtime::go(move || sender.send(number).unwrap());
    }
    drop(sender);
    assert_eq!(receiver.iter().sum::<u64>(), TASK_COUNT * (TASK_COUNT + 1) / 2);
    println!("2. Spawning: {TASK_COUNT} tasks each sent a number, in {:.1?}", start.elapsed());
    println!("   every number arrived; worker threads: {}", metrics().threads);
}

/// New tasks join their spawner's queue, and reach other Ps by being stolen.
fn show_stealing() {
    // Two Ps work on one CPU too: the kernel shares it between their threads.
    let count = runtime::set_max_procs(runtime::max_procs().max(2));
    let (start, before, mut spawned) = (Instant::now(), metrics().steals, 0);
    while metrics().steals == before {
        assert!(start.elapsed() < Duration::from_secs(20), "nothing was stolen");
        let tasks: Vec<JoinHandle<()>> = (0..32).map(|_| runtime::spawn(compute)).collect();
        spawned += tasks.len();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    }
    println!("3. Stealing: one task spawned {spawned} busy ones, with {} Ps", runtime::max_procs());
    println!("   steals by idle Ps: {}", metrics().steals - before);
    runtime::set_max_procs(count);
}

fn compute() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(500) {
        std::hint::spin_loop();
    }
}

/// With one P, a task blocks in the kernel until another task writes. Only a hand-off lets that one run.
fn show_hand_off() -> io::Result<()> {
    let count = runtime::set_max_procs(1);
    let (mut reader, mut writer) = io::pipe()?;
    let is_blocking = Arc::new(AtomicBool::new(false));
    let has_begun = is_blocking.clone();
    runtime::go(move || {
        while !has_begun.load(Relaxed) {
            runtime::yield_now();
        }
        runtime::time::sleep(Duration::from_millis(50));
        writer.write_all(b"!").unwrap();
    });
    runtime::yield_now();
    let before = metrics().handoffs;
    runtime::blocking(|| {
        is_blocking.store(true, Relaxed);
        reader.read_exact(&mut [0])
    })?;
    let handoffs = metrics().handoffs - before;
    assert!(handoffs > 0, "the P was not handed off");
    println!("4. Hand-off: with 1 P, a task blocked in read(2) until another task wrote");
    println!("   hand-offs of that P to another thread: {handoffs}");
    runtime::set_max_procs(count);
    Ok(())
}

fn show_tcp() -> io::Result<()> {
    const CLIENT_COUNT: usize = 100;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    runtime::go(move || {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) => runtime::go(move || _ = io::copy(&mut &stream, &mut &stream)),
                // An error such as `EMFILE` is temporary.
                Err(_) => runtime::time::sleep(Duration::from_millis(100)),
            }
        }
    });

    let mut clients: Vec<TcpStream> =
        (0..CLIENT_COUNT).map(|_| TcpStream::connect(address)).collect::<io::Result<_>>()?;
    for client in &mut clients {
        // A connection waits in the backlog for as long as the server has no descriptor for it.
        client.set_read_timeout(Some(Duration::from_secs(20)))?;
        client.write_all(b"?")?;
        client.read_exact(&mut [0])?;
    }
    // Each connection has been answered once and is still open, so each has a task that waits to read.
    let now = metrics();
    assert!(now.tasks > CLIENT_COUNT);
    for (index, mut client) in clients.into_iter().enumerate() {
        write!(client, "client {index}")?;
        client.shutdown(Shutdown::Write)?;
        assert_eq!(io::read_to_string(client)?, format!("client {index}"));
    }
    println!("5. TCP: {CLIENT_COUNT} connections to {address} were open at once, and each got its own echo");
    println!("   tasks: {}, worker threads: {}", now.tasks, now.threads);
    Ok(())
}
