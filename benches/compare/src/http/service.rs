//! The `service` example and its equivalents, with Redis and a slow backend, under `h2load`. Unlike `wrk`, that can leave the
//! time in which connections are opened out of its figures.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::process::Process;
use super::{CreateCommand, Figure};
use crate::Result;

const BACKEND_DELAY_MS: &str = "100";
const SAMPLING_INTERVAL: Duration = Duration::from_millis(100);
const REDIS_START_TIMEOUT: Duration = Duration::from_secs(10);

/// The time for each request, which is the inverse of throughput; the server's CPU time for each; the p99 of latency; and the
/// server's peak memory and threads. The warm-up is as long as the measurement.
pub fn measure_service(
    mut server: Command,
    connection_count: &str,
    seconds: usize,
    backend: &str,
    create_command: CreateCommand<'_>,
) -> Result<Vec<Figure>> {
    let directory = tempfile::tempdir()?;
    let (socket_path, log_path) = (directory.path().join("redis"), directory.path().join("log"));
    let _redis = start_redis(create_command("redis-server")?, &socket_path)?;
    let (_backend, backend_address) =
        Process::start_server(create_command(backend)?.args(["127.0.0.1:0", BACKEND_DELAY_MS]))?;
    let (server, address) = Process::start_server(
        server
            .envs([
                ("ADDRESS", "127.0.0.1:0"),
                ("REDIS_URL", &format!("redis+unix://{}", socket_path.display())),
                ("BACKEND_URL", &format!("http://{backend_address}")),
                ("REQUEST_TIMEOUT_MS", "30000"),
                ("LOG_LEVEL", "info"),
            ])
            .stderr(Stdio::null()),
    )?;

    let mut h2load = create_command("h2load")?;
    h2load.args([
        "--h1",
        "--clients",
        connection_count,
        &format!("--warm-up-time={seconds}"),
        &format!("--duration={seconds}"),
    ]);
    h2load.arg("--log-file").arg(&log_path).arg(format!("http://{address}/items/7"));
    let mut h2load = Process(h2load.stdout(Stdio::null()).spawn()?);
    let duration = Duration::from_secs(seconds as u64);
    let warm_up = observe_server(&server, duration)?;
    let usage = observe_server(&server, duration)?;
    if !h2load.0.wait()?.success() {
        return Err("h2load failed".into());
    }

    let latencies = parse_latencies(&fs::read_to_string(log_path)?)?;
    let p99_us = latencies.get(latencies.len() * 99 / 100).ok_or("h2load got no response")?;
    let per_request = |time: Duration| time.as_secs_f64() * 1e6 / latencies.len() as f64;
    Ok(vec![
        ("", per_request(duration), "us/request"),
        ("_cpu", per_request(usage.cpu_time), "us/request"),
        ("_p99", *p99_us as f64 / 1e3, "ms_p99"),
        ("_memory", usage.peak_memory.max(warm_up.peak_memory) / f64::from(1 << 20), "MiB"),
        ("_threads", usage.peak_threads.max(warm_up.peak_threads), "threads"),
    ])
}

fn start_redis(mut command: Command, socket_path: &Path) -> Result<Process> {
    command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(socket_path);
    let (redis, start) = (Process(command.stdout(Stdio::null()).spawn()?), Instant::now());
    while let Err(error) = UnixStream::connect(socket_path) {
        if start.elapsed() > REDIS_START_TIMEOUT {
            return Err(format!("redis-server did not start: {error}").into());
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(redis)
}

struct Usage {
    cpu_time: Duration,
    peak_memory: f64,
    peak_threads: f64,
}

fn observe_server(server: &Process, duration: Duration) -> Result<Usage> {
    let (start, initial_cpu_time) = (Instant::now(), server.read_cpu_time()?);
    let (mut peak_memory, mut peak_threads) = (0f64, 0f64);
    while let Some(remaining) = duration.checked_sub(start.elapsed()) {
        peak_memory = peak_memory.max(server.read_memory()?);
        peak_threads = peak_threads.max(server.read_status("Threads")?);
        thread::sleep(remaining.min(SAMPLING_INTERVAL));
    }
    Ok(Usage { cpu_time: server.read_cpu_time()? - initial_cpu_time, peak_memory, peak_threads })
}

/// Returns the latencies in ascending order, in microseconds. A line has a request's start time, status and latency.
fn parse_latencies(log: &str) -> Result<Vec<u64>> {
    let mut latencies = Vec::new();
    for line in log.lines() {
        match line.split('\t').collect::<Vec<&str>>()[..] {
            [_, "200", latency, ..] => latencies.push(latency.parse()?),
            _ => return Err(format!("a request failed; h2load logged {line:?}").into()),
        }
    }
    latencies.sort_unstable();
    Ok(latencies)
}
