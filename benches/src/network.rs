//! Round trips on loopback TCP.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use harness::*;
use runtime::go;
use runtime::net::{TcpListener, TcpStream};

use crate::latency::sample_under_load;
use crate::{join, spawn_tasks};

/// Returns what it reads, until the peer closes or resets the stream.
pub fn echo_server(mut stream: impl Read + Write) {
    let mut buf = [0; 256];
    while let Ok(n @ 1..) = stream.read(&mut buf) {
        stream.write_all(&buf[..n]).unwrap();
    }
}

/// Makes `trips` round trips, and counts the right replies.
pub fn echo_client(mut stream: impl Read + Write, trips: usize) -> usize {
    let (mut reply, mut correct_count) = ([0; 256], 0);
    for i in 0..trips {
        stream.write_all(&make_request(i)).unwrap();
        let mut got = 0;
        while got < 64 {
            let n = stream.read(&mut reply[got..]).unwrap();
            assert!(n > 0);
            got += n;
        }
        correct_count += usize::from(reply[..got] == make_request(i));
    }
    correct_count
}

pub fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// A connection to an echo server of its own.
pub fn connect_to_echo(listener: &TcpListener) -> TcpStream {
    connect_to_server(listener, echo_server)
}

fn connect_to_server(listener: &TcpListener, serve: fn(TcpStream)) -> TcpStream {
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    go(move || serve(server));
    client
}

pub fn echo(n: usize) -> f64 {
    let each = split_count(n, 100);
    let listener = listen();
    let mut clients: Vec<TcpStream> = (0..100).map(|_| connect_to_echo(&listener)).collect();
    let start = Instant::now();
    let tasks = spawn_tasks(100, |_| {
        let mut client = clients.pop().unwrap();
        move || (echo_client(&mut client, each), client)
    });
    // The connections close once the clock has stopped, as in Go and on bare epoll.
    let ends: Vec<(usize, TcpStream)> = tasks.into_iter().map(|task| task.join().unwrap()).collect();
    assert_eq!(ends.iter().map(|(correct_count, _)| correct_count).sum::<usize>(), each * 100);
    elapsed_ns_per(start, each * 100)
}

/// One connection's round trips for `n` ms, while four tasks for each P do nothing but yield.
pub fn echo_yielding(n: usize) -> f64 {
    let client = connect_to_echo(&listen());
    p99_us(sample_under_load(n, 4, runtime::yield_now, || time_round_trip(&client)))
}

/// The p99 of `n` round trips on 400 connections, whose server awaits four subtasks of 10 µs for each.
pub fn fan_out(n: usize) -> f64 {
    const CONNECTION_COUNT: usize = 400;
    let serve = |mut stream: TcpStream| {
        let mut request = [0; 256];
        while let Ok(length @ 1..) = stream.read(&mut request) {
            let compute = || repeat_until(Instant::now() + Duration::from_micros(10), || {});
            join(spawn_tasks(4, |_| compute));
            stream.write_all(&request[..length]).unwrap();
        }
    };
    let (listener, trip_count) = (listen(), split_count(n, CONNECTION_COUNT));
    let mut clients: Vec<TcpStream> = (0..CONNECTION_COUNT).map(|_| connect_to_server(&listener, serve)).collect();
    let tasks = spawn_tasks(CONNECTION_COUNT, |_| {
        let client = clients.pop().unwrap();
        move || Vec::from_iter((0..trip_count).map(|_| time_round_trip(&client)))
    });
    p99_us(tasks.into_iter().flat_map(|task| task.join().unwrap()).collect())
}

fn time_round_trip(client: &TcpStream) -> Duration {
    let start = Instant::now();
    assert_eq!(echo_client(client, 1), 1);
    start.elapsed()
}
