//! The `http_server` example and its equivalents, under `wrk` and with idle connections.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::Duration;

use super::Figure;
use super::process::Process;
use crate::Result;
use crate::launch::capture_output;

/// The time for each request, which is the inverse of throughput; the server's CPU time for each; and the p99 of latency.
pub fn measure_load(mut server: Command, mut wrk: Command, seconds: usize) -> Result<Vec<Figure>> {
    let (server, address) = Process::start_server(server.arg("127.0.0.1:0"))?;
    let thread_count = thread::available_parallelism()?.get().div_ceil(2).min(16);
    wrk.args([
        "--latency",
        "--connections=100",
        &format!("--threads={thread_count}"),
        &format!("--duration={seconds}"),
    ]);
    let initial_cpu_time = server.read_cpu_time()?;
    let report = capture_output(wrk.arg(format!("http://{address}/")))?;
    let cpu_time = server.read_cpu_time()? - initial_cpu_time;
    let (request_count, per_second, p99_us) =
        parse_report(&report).ok_or_else(|| format!("wrk saw errors or no answers:\n{report}"))?;
    Ok(vec![
        ("", 1e9 / per_second, "ns/request"),
        ("_cpu", cpu_time.as_nanos() as f64 / request_count, "ns/request"),
        ("_p99", p99_us, "us_p99"),
    ])
}

/// Returns the number of requests, their rate, and the p99 of latency in microseconds.
fn parse_report(report: &str) -> Option<(f64, f64, f64)> {
    let field = |label: &str| report.lines().find_map(|line| line.trim().strip_prefix(label)).map(str::trim);
    if field("Socket errors").or(field("Non-2xx")).is_some() {
        return None;
    }
    let request_count: f64 = report.lines().find_map(|line| line.split_once(" requests in"))?.0.trim().parse().ok()?;
    let per_second: f64 = field("Requests/sec:")?.parse().ok()?;
    let p99 = field("99%")?;
    let mut units = [("us", 1.0), ("ms", 1e3), ("s", 1e6)].into_iter();
    let p99_us = units.find_map(|(unit, us)| Some(p99.strip_suffix(unit)?.parse::<f64>().ok()? * us))?;
    (per_second > 0.0).then_some((request_count, per_second, p99_us))
}

/// The server's memory for each connection that has had one response. The kernel's memory for sockets is not counted.
pub fn measure_idle_memory(mut server: Command, connection_count: usize) -> Result<Vec<Figure>> {
    let (server, address) = Process::start_server(server.arg("127.0.0.1:0"))?;
    let _first_connection = open_idle_connection(&address)?;
    let initial_memory = server.read_memory()?;
    let _connections: Vec<TcpStream> =
        (0..connection_count).map(|_| open_idle_connection(&address)).collect::<Result<_>>()?;
    Ok(vec![("", (server.read_memory()? - initial_memory) / connection_count as f64, "bytes/conn")])
}

fn open_idle_connection(address: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n")?;
    let (mut response, mut buffer) = (Vec::new(), [0; 512]);
    while !response.ends_with(b"Hello, world!\n") {
        match stream.read(&mut buffer)? {
            0 => return Err("the server closed a keep-alive connection".into()),
            length => response.extend_from_slice(&buffer[..length]),
        }
    }
    Ok(stream)
}
