//! What asynchronous calls allocate.

use crate::*;
use runtime::{block_on, spawn_async};
use std::alloc::{GlobalAlloc, Layout, System};
use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static ALLOCATION_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Includes malloc's header and rounding.
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

struct CountingAllocator;

fn get_chunk_size(layout: Layout) -> usize {
    (layout.size() + 8).next_multiple_of(16)
}

// SAFETY: each call is passed on to `System` unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATION_COUNT.fetch_add(1, Relaxed);
        LIVE_BYTES.fetch_add(get_chunk_size(layout), Relaxed);
        // SAFETY: `layout` has a size other than zero.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(get_chunk_size(layout), Relaxed);
        // SAFETY: `pointer` is from `System`, with `layout`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn connection_in_readable_takes_less_than_1_kb_and_no_stack() {
    const CONNECTION_COUNT: usize = 2000;
    static STARTED_COUNT: AtomicUsize = AtomicUsize::new(0);
    support::Child::new().procs(1).run(|| {
        if !has_descriptors(2 * CONNECTION_COUNT as u64 + 100) {
            return;
        }
        let listener = bind_listener();
        let mut clients = Vec::with_capacity(CONNECTION_COUNT);
        let initial_bytes = LIVE_BYTES.load(Relaxed);
        for _ in 0..CONNECTION_COUNT {
            clients.push(std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap());
            let (stream, _) = listener.accept().unwrap();
            stream.set_read_deadline(Some(Instant::now() + HOUR)).unwrap();
            spawn_async(async move {
                STARTED_COUNT.fetch_add(1, Relaxed);
                stream.readable().await.unwrap();
            });
        }
        support::wait_until("every task has started", || STARTED_COUNT.load(Relaxed) == CONNECTION_COUNT);
        let bytes_per_connection = (LIVE_BYTES.load(Relaxed) - initial_bytes) / CONNECTION_COUNT;
        println!("{bytes_per_connection} bytes for each connection");
        assert!(bytes_per_connection < 1000, "{bytes_per_connection} bytes");
        assert!(runtime::metrics().stack_bytes < (CONNECTION_COUNT / 10) << 20);
    });
}

#[test]
fn poll_methods_reuse_their_allocations() {
    const ROUND_COUNT: usize = 1000;
    async fn exchange(stream: &TcpStream) {
        poll_fn(|context| stream.poll_write(context, b"x")).await.unwrap();
        poll_fn(|context| stream.poll_read(context, &mut [0; 8])).await.unwrap();
    }
    support::Child::new().procs(1).run(|| {
        let (stream, peer) = connect_pair();
        stream.set_deadline(Some(Instant::now() + HOUR)).unwrap();
        runtime::go(move || _ = io::copy(&mut &peer, &mut &peer));
        let allocation_count = block_on(spawn_async(async move {
            exchange(&stream).await;
            let initial_count = ALLOCATION_COUNT.load(Relaxed);
            for _ in 0..ROUND_COUNT {
                exchange(&stream).await;
            }
            ALLOCATION_COUNT.load(Relaxed) - initial_count
        }));
        // The service thread allocates once a second.
        assert!(allocation_count.as_ref().unwrap() < &(ROUND_COUNT / 2), "{allocation_count:?}");
    });
}
