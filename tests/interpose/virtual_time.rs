//! Parked calls in virtual time.

#[path = "../testing/std_waits.rs"]
mod std_waits;

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

#[runtime::test(virtual_time, timeout = "20s", leak_check)]
fn thread_sleep_and_untimed_waits_let_clock_move() {
    if !support::tasks_migrate() {
        return;
    }
    let ((sender, receiver), start) = (mpsc::channel(), Instant::now());
    runtime::go(move || {
        thread::sleep(24 * HOUR);
        sender.send(()).unwrap();
    });
    receiver.recv().unwrap();
    assert_eq!(start.elapsed(), 24 * HOUR);
}

#[runtime::test(virtual_time, timeout = "20s")]
fn std_socket_timeout_follows_clock() {
    if !support::tasks_migrate() {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut client, start) = (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), Instant::now());
    runtime::go(move || {
        let mut server = listener.accept().unwrap().0;
        for _ in 0..100 {
            server.read_exact(&mut [0]).unwrap();
            server.write_all(b"a").unwrap();
        }
        _ = server.read(&mut [0]);
    });
    client.set_read_timeout(Some(HOUR)).unwrap();
    for _ in 0..100 {
        client.write_all(b"a").unwrap();
        client.read_exact(&mut [0]).unwrap();
    }
    assert_eq!((client.read(&mut [0]).unwrap_err().kind(), start.elapsed()), (ErrorKind::WouldBlock, HOUR));
}
