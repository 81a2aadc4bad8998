//! Workloads on std's sockets and files. They run unchanged on OS threads, and in tasks under `park_blocking_calls!`.

use crate::blocking::{RunConcurrently, run_on_threads};
use crate::network::{echo_client, echo_server};
use harness::{elapsed_ns_per, split_count};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::OnceLock;
use std::time::Instant;
use std::{env, fs, process};

const CALLS_PER_BATCH: usize = 200;
const BLOCK: [u8; 64] = [7; 64];

/// Returns the nanoseconds for one of `n` operations, or `None` if there is no such workload.
pub fn run(workload: &str, n: usize, run_concurrently: RunConcurrently) -> Option<f64> {
    let read_block = |mut file: &File| file.read_exact(&mut [0; BLOCK.len()]).unwrap();
    Some(match workload {
        "std_echo" => measure_echo(n, 100, run_concurrently),
        "std_tcp" => measure_echo(n, 1, run_concurrently),
        "file_read" => measure_file_call(n, run_concurrently, read_block),
        "file_write" => measure_file_call(n, run_concurrently, |mut file| file.write_all(&BLOCK).unwrap()),
        // From a thread in both peers.
        "thread_file_read" => measure_file_call(n, run_on_threads, read_block),
        _ => return None,
    })
}

fn measure_echo(n: usize, connection_count: usize, run_concurrently: RunConcurrently) -> f64 {
    let (trip_count, listener) = (split_count(n, connection_count), TcpListener::bind("127.0.0.1:0").unwrap());
    let connect = |_| [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0];
    let streams = Vec::from_iter((0..connection_count).flat_map(connect));
    streams.iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let start = Instant::now();
    run_concurrently(streams.len(), &|index| {
        if index % 2 == 0 {
            assert_eq!(echo_client(&streams[index], trip_count), trip_count);
            streams[index].shutdown(Shutdown::Write).unwrap();
        } else {
            echo_server(&streams[index]);
        }
    });
    elapsed_ns_per(start, trip_count * connection_count)
}

/// Returns the time for a call in the fastest batch, because the differences are smaller than the noise of a mean.
fn measure_file_call(n: usize, run_concurrently: RunConcurrently, call: impl Fn(&File) + Sync) -> f64 {
    let path = env::temp_dir().join(format!("runtime-benchmark-{}", process::id()));
    let file = File::create_new(&path).unwrap();
    fs::remove_file(path).unwrap();
    (&file).write_all(&BLOCK.repeat(CALLS_PER_BATCH)).unwrap();
    let measure_batch = |_| {
        (&file).rewind().unwrap();
        let start = Instant::now();
        (0..CALLS_PER_BATCH).for_each(|_| call(&file));
        elapsed_ns_per(start, CALLS_PER_BATCH)
    };
    let fastest = OnceLock::new();
    run_concurrently(1, &|_| {
        fastest.set((0..split_count(n, CALLS_PER_BATCH)).map(measure_batch).fold(f64::MAX, f64::min)).unwrap();
    });
    fastest.into_inner().unwrap()
}
