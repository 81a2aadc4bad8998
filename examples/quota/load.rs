//! The load generator. It uses OS threads and std's sockets, so the scheduler under test has no part in it.

use crate::service::{run_rounds, xorshift};
use runtime::chan::Receiver;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{iter, thread};

pub const CLOSED_LOOP_CLIENT_COUNT: usize = 8;
pub const BURST_SIZE: usize = 20;
const BURST_CLIENT_COUNT: usize = 100;
/// The CPU time that one request takes.
const REQUEST_COST: Duration = Duration::from_millis(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum LoadPattern {
    /// A closed loop: each client sends again as soon as it has its reply.
    Closed,
    /// An open loop: bursts come at set times, whether or not the service keeps up, and ask for `cpus` on average.
    Bursts { cpus: f64 },
}

pub struct Measurement {
    /// Each counts from when its request was due, even if no connection was free then. Never empty.
    pub latencies: Vec<Duration>,
    pub elapsed: Duration,
    /// The service's P count at the end.
    pub procs: u64,
}

pub struct Generator {
    rounds: u64,
    expected: u64,
    signals: Receiver<i32>,
}

impl Generator {
    /// Sizes a request for this machine. Once one of `signals` has come, every run fails.
    pub fn calibrate(signals: Receiver<i32>) -> Generator {
        const SAMPLE: u64 = 100_000;
        let time = |_| {
            let start = Instant::now();
            black_box(run_rounds(black_box(SAMPLE)));
            start.elapsed()
        };
        let fastest = (0..100).map(time).min().expect("there are samples");
        let rounds = (SAMPLE as f64 * REQUEST_COST.div_duration_f64(fastest)) as u64;
        Generator { rounds, expected: run_rounds(rounds), signals }
    }

    pub fn run(&self, address: SocketAddr, pattern: LoadPattern, duration: Duration) -> io::Result<Measurement> {
        let measurement = self.send_load(address, pattern, duration);
        if self.signals.is_empty() { measurement } else { Err(io::Error::other("interrupted")) }
    }

    fn send_load(&self, address: SocketAddr, pattern: LoadPattern, duration: Duration) -> io::Result<Measurement> {
        let clients = if let LoadPattern::Closed = pattern { CLOSED_LOOP_CLIENT_COUNT } else { BURST_CLIENT_COUNT };
        let streams: Vec<TcpStream> = (0..clients).map(|_| connect(address)).collect::<io::Result<_>>()?;
        let start = Instant::now();
        let schedule = Mutex::new(generate_due_times(pattern, start, duration).take_while(|_| self.signals.is_empty()));
        let client = |stream: &TcpStream| -> io::Result<Vec<Duration>> {
            let request = |due: Instant| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                send_request(stream, self.rounds, self.expected).map(|_| due.elapsed())
            };
            iter::from_fn(|| schedule.lock().expect("no client panics").next()).map(request).collect()
        };
        let latencies: Vec<Vec<Duration>> = thread::scope(|scope| {
            let threads: Vec<_> = streams.iter().map(|stream| scope.spawn(|| client(stream))).collect();
            threads.into_iter().map(|thread| thread.join().expect("no client panics")).collect::<io::Result<_>>()
        })?;
        let elapsed = start.elapsed().max(duration);
        Ok(Measurement { latencies: latencies.concat(), elapsed, procs: send_request(&streams[0], 0, run_rounds(0))? })
    }
}

/// A connection whose task has started, so that no measured request pays for that.
fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    send_request(&stream, 0, run_rounds(0)).map(|_| stream)
}

/// Makes one request, checks that the work was done, and returns the service's P count.
fn send_request(mut stream: &TcpStream, rounds: u64, expected: u64) -> io::Result<u64> {
    let mut reply = [[0; 8]; 2];
    stream.write_all(&rounds.to_le_bytes())?;
    stream.read_exact(reply.as_flattened_mut())?;
    let [result, procs] = reply.map(u64::from_le_bytes);
    if result == expected { Ok(procs) } else { Err(io::Error::other("the service computed a wrong result")) }
}

/// When each request is due. There is at least one.
fn generate_due_times(
    pattern: LoadPattern,
    start: Instant,
    duration: Duration,
) -> Box<dyn Iterator<Item = Instant> + Send> {
    match pattern {
        LoadPattern::Closed => {
            let later = iter::repeat_with(Instant::now).take_while(move |&now| now < start + duration);
            Box::new(iter::once_with(Instant::now).chain(later))
        }
        // Independent uniform times, as in a Poisson process. The seed is fixed, so all services get the same ones.
        LoadPattern::Bursts { cpus } => {
            let count = (cpus * duration.div_duration_f64(REQUEST_COST) / BURST_SIZE as f64).ceil() as usize;
            let random = iter::successors(Some(0x9E37_79B9_7F4A_7C15), |&state| Some(xorshift(state)));
            let mut bursts: Vec<Instant> =
                random.take(count).map(|bits| start + duration.mul_f64(bits as f64 / u64::MAX as f64)).collect();
            bursts.sort();
            Box::new(bursts.into_iter().flat_map(|due| iter::repeat_n(due, BURST_SIZE)))
        }
    }
}
