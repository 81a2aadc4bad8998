//! Admission of requests on a P that is never idle.

use crate::common::*;
use crate::http2::CONNECTION_START;
use runtime::chan::{self, Receiver};
use runtime::sync::{Semaphore, WaitGroup};
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};
use support::run_with_proc_counts;

/// More than twice the number of parked handlers from which a P's requests wait for admission.
const REQUEST_COUNT: usize = 300;
/// A P stops holding requests after 64 that wait for no lock, and after two more for each handler that parks meanwhile.
const MAX_HELD_PER_PROC: usize = 80;

/// Sends requests whose handlers call `wait` until `release`, beside tasks that yield. Returns whether further requests then
/// start a task, which only admission does.
fn check_admission(wait: impl Fn() + Send + Sync + 'static, release: impl FnOnce()) -> bool {
    let unstarted = WaitGroup::new();
    unstarted.add(REQUEST_COUNT);
    let server = TestServer::start({
        let unstarted = unstarted.clone();
        move |request| {
            if request.uri().path() == "/wait" {
                unstarted.done();
                wait();
            }
            reply_with_path(request)
        }
    });
    for _ in 0..8 {
        runtime::go(|| {
            loop {
                runtime::yield_now();
            }
        });
    }
    let mut clients = Vec::new();
    for index in 0..REQUEST_COUNT {
        clients.push(server.send(format_get("/wait")));
        if index % 10 == 0 {
            server.send(format_get("/abandoned")).reset();
        }
    }
    assert!(unstarted.wait_timeout(TEST_TIMEOUT), "a request waited for a handler to end");

    let mut probe = server.connect();
    assert_eq!(probe.get("/probe").body, "/probe");
    let spawned_count = runtime::metrics().spawned;
    (0..REQUEST_COUNT).for_each(|_| assert_eq!(probe.get("/probe").body, "/probe"));
    let held_count = (runtime::metrics().spawned - spawned_count) as usize;
    // The probe moves between the Ps, and each stops holding requests on its own.
    let held_limit = MAX_HELD_PER_PROC * runtime::max_procs();
    assert!(held_count <= held_limit, "{held_count} requests that take no lock waited for admission");

    release();
    clients.into_iter().for_each(|mut client| assert_eq!(client.read_reply().body, "/wait"));
    drop(probe);
    server.stop().unwrap();
    held_count > 0
}

#[test]
fn requests_wait_for_admission_but_for_no_handler() {
    run_with_proc_counts(&[1, 2], || {
        let pool = Arc::new(Semaphore::new(0));
        let shared = pool.clone();
        let is_gated = check_admission(move || drop(shared.acquire()), || pool.add_permits(1));
        // With two Ps, the probe may run on one that has no other task.
        assert!(is_gated || runtime::max_procs() > 1);
    });
}

#[test]
fn long_polls_delay_no_request() {
    run_with_proc_counts(&[1], || {
        let (sender, events) = runtime::chan::bounded::<()>(0);
        assert!(!check_admission(move || _ = events.recv(), || sender.close()));
    });
}

/// A server whose handlers all stay parked on a semaphore, and one HTTP/2 connection to it. Use it in a task, on the only P.
struct CongestedServer {
    client: Client,
    /// The index of each request, when its handler starts.
    started: Receiver<usize>,
    sent_count: usize,
    _server: TestServer,
}

impl CongestedServer {
    /// Returns when [`REQUEST_COUNT`] handlers have started, with `started` empty.
    fn start() -> CongestedServer {
        let ((sender, started), pool) = (chan::unbounded(), Semaphore::new(0));
        let server = TestServer::run(|server| {
            server.max_concurrent_streams(100_000).serve(move |request| {
                sender.send(request.uri().path()[1..].parse().unwrap()).unwrap();
                drop(pool.acquire());
                reply_with_path(request)
            })
        });
        let mut server =
            CongestedServer { client: server.send(CONNECTION_START), started, sent_count: 0, _server: server };
        let frames = server.encode_requests(REQUEST_COUNT);
        server.client.send(frames);
        (0..REQUEST_COUNT).for_each(|_| _ = receive(&server.started));
        server
    }

    /// Returns a HEADERS frame that is a whole `GET /{index}` for each of the next `count` indices.
    fn encode_requests(&mut self, count: usize) -> Vec<u8> {
        let mut frames = Vec::new();
        for index in self.sent_count..self.sent_count + count {
            frames.extend(b"\0\0\x0a\x01\x05");
            frames.extend((2 * index as u32 + 1).to_be_bytes());
            frames.extend(b"\x82\x86\x04\x06");
            frames.extend(format!("/{index:05}").bytes());
        }
        self.sent_count += count;
        frames
    }

    /// Sends `count` requests, and calls `run_round` until the server has spawned their tasks.
    fn send_requests(&mut self, count: usize, run_round: impl Fn()) {
        // One task for each stream, and one for its handler.
        let expected_count = runtime::metrics().spawned + 2 * count as u64;
        let frames = self.encode_requests(count);
        let mut unsent = &frames[..];
        // The caller must stay runnable: an idle P would admit every request at once.
        self.client.stream().set_nonblocking(true).unwrap();
        while runtime::metrics().spawned < expected_count {
            match self.client.stream().write(unsent) {
                Ok(byte_count) => unsent = &unsent[byte_count..],
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
            run_round();
        }
    }
}

/// Yields until the tasks that overflowed to the global queue have run too.
fn yield_for_one_round() {
    while runtime::metrics().global_queue > 0 {
        runtime::yield_now();
    }
    runtime::yield_now();
}

#[test]
fn held_requests_are_admitted_oldest_first() {
    // The scheduler decides in which order the requests of one write arrive, so each write is short.
    const GROUP_SIZE: usize = 20;
    const HELD_COUNT: usize = 10 * GROUP_SIZE;
    run_with_proc_counts(&[1], || {
        runtime::run(|| {
            let mut server = CongestedServer::start();
            (0..HELD_COUNT / GROUP_SIZE).for_each(|_| server.send_requests(GROUP_SIZE, yield_for_one_round));
            while server.started.len() < HELD_COUNT {
                runtime::yield_now();
            }
            let groups = Vec::from_iter(server.started.try_iter().map(|index| (index - REQUEST_COUNT) / GROUP_SIZE));
            // The run-next slot and preemption move single tasks, so the order is not exact.
            // Newest first inverts over 10,000 pairs.
            let count_inversions =
                |position: usize| groups[..position].iter().filter(|&&group| group > groups[position]).count();
            let inversion_count: usize = (0..HELD_COUNT).map(count_inversions).sum();
            assert!(inversion_count < GROUP_SIZE * HELD_COUNT, "{inversion_count} pairs are inverted in {groups:?}");
        });
    });
}

#[test]
fn overdue_requests_are_admitted_at_once_while_handlers_stay_parked() {
    const MAX_DELAY: Duration = Duration::from_secs(2);
    /// Rounds of this length admit four requests each, or 4,000 within `MAX_DELAY`. The backlog must be longer than that.
    const ROUND_TIME: Duration = Duration::from_millis(2);
    const HELD_COUNT: usize = 8000;
    let run_slow_round = || {
        let start = Instant::now();
        while start.elapsed() < ROUND_TIME {}
        yield_for_one_round();
    };
    run_with_proc_counts(&[1], || {
        runtime::run(move || {
            let mut server = CongestedServer::start();
            server.send_requests(HELD_COUNT, run_slow_round);
            let deadline = Instant::now() + MAX_DELAY;
            while Instant::now() < deadline {
                run_slow_round();
            }
            let mut batch_count = 0;
            while let started_count @ ..HELD_COUNT = server.started.len() {
                yield_for_one_round();
                batch_count += usize::from(server.started.len() > started_count);
            }
            assert!(batch_count < 50, "the overdue requests were admitted in {batch_count} batches");
        });
    });
}
