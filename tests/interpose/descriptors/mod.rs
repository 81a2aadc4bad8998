//! Calls on sockets and pipes, `poll` and its relatives, waits for children, and name lookups.

mod cancellation;
mod capacity;
mod changes;
mod differential;
mod libraries;
mod semantics;

use crate::wait_until_parked;
use nix::errno::Errno;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;
use std::{mem, process, thread};

const MAX_THREAD_COUNT: usize = 40;
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

fn create_listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

fn connect_pair() -> (TcpStream, TcpStream) {
    let listener = create_listener();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

/// A listener whose queue is full, so that a `connect` waits, and the connection in that queue.
fn create_full_listener() -> (TcpListener, TcpStream) {
    let listener = create_listener();
    assert_eq!(unsafe { libc::listen(listener.as_raw_fd(), 0) }, 0);
    let queued = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    assert_eq!(poll_one(listener.as_raw_fd(), libc::POLLIN, -1), Ok(libc::POLLIN));
    (listener, queued)
}

fn read_byte(mut reader: impl Read) -> Result<u8, Errno> {
    let mut byte = [0];
    assert_eq!(reader.read(&mut byte).map_err(get_errno)?, 1);
    Ok(byte[0])
}

fn get_errno(error: io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or_else(|| panic!("not an OS error: {error}")))
}

fn poll_one(fd: RawFd, events: libc::c_short, timeout: libc::c_int) -> Result<libc::c_short, Errno> {
    let mut request = libc::pollfd { fd, events, revents: 0 };
    Errno::result(unsafe { libc::poll(&mut request, 1, timeout) }).map(|_| request.revents)
}

fn set_nonblocking(fd: RawFd, is_nonblocking: bool) {
    assert_eq!(unsafe { libc::ioctl(fd, libc::FIONBIO, &libc::c_int::from(is_nonblocking)) }, 0);
}

/// Writes until another write would wait, and returns the number of bytes.
fn fill(mut writer: impl Write, fd: RawFd) -> usize {
    set_nonblocking(fd, true);
    let byte_count = std::iter::from_fn(|| writer.write(&[0; 4096]).ok()).sum();
    set_nonblocking(fd, false);
    byte_count
}

/// Parks `task_count` tasks in `wait`, checks the thread count, calls `release`, and returns the tasks' results.
#[track_caller]
fn park_and_release<T: Send>(task_count: usize, wait: impl Fn(usize) -> T + Sync, release: impl FnOnce()) -> Vec<T> {
    let wait = &wait;
    runtime::scope(|scope| {
        let tasks = Vec::from_iter((0..task_count).map(|index| scope.spawn(move || wait(index))));
        // A failure must not wait for the tasks.
        let _exit = mem::DropGuard::new((), |()| {
            if thread::panicking() {
                process::exit(101)
            }
        });
        // In steps, so that the timeout applies to a lack of progress.
        for count in (0..task_count).step_by(1000) {
            support::wait_until("more tasks are parked", || runtime::metrics().waiting >= count);
        }
        wait_until_parked(task_count);
        assert!(support::thread_count() < MAX_THREAD_COUNT, "{} threads", support::thread_count());
        release();
        tasks.into_iter().map(|task| task.join().unwrap()).collect()
    })
}

/// As [`park_and_release`], for one task.
#[track_caller]
fn park_one<T: Send>(wait: impl Fn() -> T + Sync, release: impl FnOnce()) -> T {
    park_and_release(1, |_| wait(), release).remove(0)
}
