//! Does a P count above the core count help? See `docs/experiments.md`.
//!
//! `cargo run --release --example more_procs [JOBS [RUNS]]`

mod experiment;

use experiment::{compute_percentile, parse_argument, print_table_header};
use runtime::net::{SocketAddr, TcpStream};
use runtime::sync::{ErrGroup, WaitGroup};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

const P_COUNTS: [usize; 5] = [1, 4, 8, 16, 32];
const FIXED_CLIENT_COUNT: usize = 32;
const SERVER_DELAY: Duration = Duration::from_millis(50);

#[runtime::main]
fn main() -> io::Result<()> {
    let jobs: usize = parse_argument(1, "JOBS", 1..=10_000, 96);
    let runs: usize = parse_argument(2, "RUNS", 1..=100, 3);
    let server = start_server()?;

    print_table_header(
        format!("Time for {jobs} jobs, median of {runs} runs. By default: {}.", runtime::cpu_limit()),
        &["Ps", "Fibonacci", "Requests, a client for each P", &format!("Requests, {FIXED_CLIENT_COUNT} clients")],
    );
    for procs in P_COUNTS {
        runtime::set_max_procs(procs);
        let computing = measure_median_millis(runs, || {
            run_cpu_jobs(jobs);
            Ok(())
        })?;
        let growing = measure_median_millis(runs, || send_requests(server, jobs, procs))?;
        let fixed = measure_median_millis(runs, || send_requests(server, jobs, FIXED_CLIENT_COUNT))?;
        println!("| {procs} | {computing} ms | {growing} ms | {fixed} ms |");
    }
    Ok(())
}

fn measure_median_millis(runs: usize, work: impl Fn() -> io::Result<()>) -> io::Result<u128> {
    let time = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    };
    let mut times: Vec<Duration> = (0..runs).map(time).collect::<io::Result<_>>()?;
    Ok(compute_percentile(&mut times, 50).as_millis())
}

/// A task for each job.
fn run_cpu_jobs(jobs: usize) {
    let group = WaitGroup::new();
    for n in (30..=35).cycle().take(jobs) {
        group.go(move || _ = black_box(fibonacci(black_box(n))));
    }
    group.wait();
}

fn fibonacci(n: u64) -> u64 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

/// A task for each client, which makes its share of the requests one after another.
fn send_requests(server: SocketAddr, jobs: usize, clients: usize) -> io::Result<()> {
    let group = ErrGroup::new();
    for client in 0..clients {
        group.go(move || {
            let mut stream = TcpStream::connect(server)?;
            (client..jobs).step_by(clients).try_for_each(|_| {
                stream.write_all(b"?")?;
                stream.read_exact(&mut [0])
            })
        });
    }
    group.wait()
}

/// Answers each byte after a delay. It runs on OS threads, so the P count affects only its clients.
fn start_server() -> io::Result<SocketAddr> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for stream in listener.incoming() {
            let Ok(mut stream) = stream else {
                // An error such as `EMFILE` is temporary.
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            thread::spawn(move || -> io::Result<()> {
                loop {
                    stream.read_exact(&mut [0])?;
                    thread::sleep(SERVER_DELAY);
                    stream.write_all(b"!")?;
                }
            });
        }
    });
    Ok(address)
}
