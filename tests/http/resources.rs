//! Memory and descriptors, counted in a process of their own.

use crate::common::*;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use runtime::chan;
use runtime::http::Body;
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Read};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use support::{run_with_proc_counts, socket_count, wait_until};

static HEAP_SIZE: AtomicUsize = AtomicUsize::new(0);
static PEAK_HEAP_SIZE: AtomicUsize = AtomicUsize::new(0);

pub struct CountingAllocator;

// SAFETY: every call is forwarded to `System` unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK_HEAP_SIZE.fetch_max(HEAP_SIZE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: `layout` has a non-zero size.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_SIZE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `System` allocated `pointer` with `layout`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn idle_connection_holds_no_stack_and_no_buffer() {
    const CONNECTION_COUNT: usize = 400;
    /// Either of hyper's buffers is 8 KiB.
    const MAX_BYTES_PER_CONNECTION: usize = 1700;
    run_with_proc_counts(&[1], || {
        let server = TestServer::start(count_body);
        let mut streams = Vec::with_capacity(3 * CONNECTION_COUNT);
        assert_eq!(server.connect().get("/").status, 200);
        let initial_size = HEAP_SIZE.load(Relaxed);
        for request_count in [1, 3, 0] {
            for _ in 0..CONNECTION_COUNT {
                let mut client = server.connect();
                for _ in 0..request_count {
                    client.send(format_post("content-length: 5000") + &"x".repeat(5000));
                    assert_eq!(client.read_reply().body, "Ok(5000)");
                }
                streams.push(client.0.into_inner());
            }
            assert_eq!(server.connect().get("/").status, 200);
            let get_size = || (HEAP_SIZE.load(Relaxed) - initial_size) / streams.len();
            let is_freed = support::holds_within(TEST_TIMEOUT, || get_size() <= MAX_BYTES_PER_CONNECTION);
            assert!(is_freed, "{} bytes for each connection after {request_count} requests", get_size());
        }
        let metrics = runtime::metrics();
        assert!(metrics.stacks < 100, "{} stacks", metrics.stacks);
    });
}

#[test]
fn bodies_stream_in_bounded_memory() {
    const SIZE: u64 = 64 << 20;
    run_with_proc_counts(&[2], || {
        let server = TestServer::start(|request| match request.uri().path() {
            "/download" => reply_with(Body::from_reader(io::repeat(b'x').take(SIZE))),
            _ => {
                std::thread::sleep(SHORT_TIMEOUT);
                count_body(request)
            }
        });
        let mut client = server.send(format_post(&format!("content-length: {SIZE}")));
        io::copy(&mut io::repeat(b'x').take(SIZE), &mut client.stream()).unwrap();
        assert_eq!(client.read_reply().body, format!("Ok({SIZE})"));
        client.send("GET /download HTTP/1.0\r\n\r\n");
        client.read_head();
        std::thread::sleep(SHORT_TIMEOUT);
        assert_eq!(io::copy(&mut client.0, &mut io::sink()).unwrap(), SIZE);
        assert!(PEAK_HEAP_SIZE.load(Relaxed) < 4 << 20, "a peak of {PEAK_HEAP_SIZE:?} bytes");
    });
}

#[test]
fn closed_connections_leave_no_socket_task_or_memory() {
    run_with_proc_counts(&[1], || {
        let (errors, _) = chan::unbounded();
        let server = TestServer::start(move |request| match request.uri().path() {
            "/endless" => reply_with(create_endless_body(errors.clone())),
            _ => count_body(request),
        });
        let requests =
            [format_get("/"), format_get("/endless"), format_post("content-length: 9"), "GET /".into(), "?\n".into()];
        assert_eq!(server.connect().get("/").status, 200);
        let run_round = || {
            for request in requests.iter().cycle().take(200) {
                drop(server.send(request));
                let client = server.send(request);
                assert_eq!(server.connect().get("/").status, 200);
                client.reset();
            }
            wait_until("only the listener is left", || socket_count() == 1 && runtime::metrics().tasks == 1);
            HEAP_SIZE.load(Relaxed)
        };
        let (first_size, second_size) = (run_round(), run_round());
        assert!(second_size < first_size + 30_000, "{first_size} bytes, then {second_size}");
    });
}

#[test]
fn accept_survives_emfile_and_reports_it_once() {
    run_with_proc_counts(&[1], || {
        let (errors, received) = chan::unbounded();
        let server = TestServer::run(|server| {
            server.on_error(move |error| errors.send(error.to_string()).unwrap()).serve(reply_with_path)
        });
        let mut established = server.connect();
        assert_eq!(established.get("/").status, 200);
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        let (soft_limit, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 3, hard_limit).unwrap();
        socket.connect(&server.address.into()).unwrap();
        let mut queued = Client(io::BufReader::new(socket.into()));
        queued.send(format_get("/queued"));
        assert!(receive(&received).contains("Too many open files"));
        std::thread::sleep(SHORT_TIMEOUT);
        assert_eq!(established.get("/").status, 200);
        setrlimit(Resource::RLIMIT_NOFILE, soft_limit, hard_limit).unwrap();
        assert_eq!(queued.read_reply().body, "/queued");
        assert!(received.is_empty());
    });
}
