//! Sockets, other descriptors and signals, and the examples that use them. All traffic stays on loopback.

mod allocations;
mod closing;
mod datagrams;
mod deadlines;
mod dialing;
mod ecosystem;
mod epoll_shards;
mod faults;
mod futures;
#[cfg(target_env = "gnu")]
mod lookups;
mod pollable;
mod shared_descriptors;
mod signals;
mod streams;

use nix::sys::resource::{Resource, setrlimit};
use runtime::JoinHandle;
use runtime::net::{TcpListener, TcpStream};
use std::fmt::Debug;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};
use support::has_descriptors;

const SHORT_DELAY: Duration = Duration::from_millis(10);
const HOUR: Duration = Duration::from_secs(3600);
/// More than the buffers of a loopback connection hold.
const OVER_BUFFER_BYTES: usize = 16 << 20;

/// Runs `body` on an external thread and as a task, with one P and with several.
#[track_caller]
fn run_on_thread_and_task(body: impl Fn() + Sync) {
    support::run_with_proc_counts(&[1, 4], || {
        body();
        runtime::run(&body);
    });
}

fn bind_listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

fn connect_pair() -> (TcpStream, TcpStream) {
    let listener = bind_listener();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

/// Spawns a call that cannot finish yet, and gives it time to start waiting.
#[track_caller]
fn spawn_until_blocked<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let task = runtime::spawn(call);
    runtime::time::sleep(SHORT_DELAY);
    assert!(!task.is_finished(), "the call did not wait");
    task
}

#[track_caller]
fn get_error_kind<T: Debug>(result: io::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

#[track_caller]
fn assert_closed<T: Debug>(result: io::Result<T>) {
    assert!(result.as_ref().is_err_and(runtime::io::is_closed), "{result:?}");
}

/// Sleeps, and asserts that the process uses under 10% of a CPU meanwhile.
#[track_caller]
fn assert_idle() {
    let (start, before) = (Instant::now(), support::cpu_time());
    runtime::time::sleep(10 * SHORT_DELAY);
    let (cpu_time, elapsed) = (support::cpu_time() - before, start.elapsed());
    assert!(cpu_time < elapsed / 10, "{cpu_time:?} of CPU time in {elapsed:?}");
}

/// Asserts that what is written to `from` is read from `to`.
#[track_caller]
fn assert_transfers_data(mut from: impl Write, mut to: impl Read) {
    let mut buffer = [0; 64];
    from.write_all(b"data").unwrap();
    let length = to.read(&mut buffer).unwrap();
    assert_eq!(&buffer[..length], b"data");
}

/// Returns bytes in which a gap, a duplicate or a reordering is detectable.
fn generate_pattern(length: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(length.div_ceil(251));
    bytes.truncate(length);
    bytes
}
