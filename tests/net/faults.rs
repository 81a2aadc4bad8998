//! Connection resets, descriptor exhaustion, and late or simultaneous events.

use crate::*;
use nix::sys::signal::{SigHandler, Signal, signal};
use runtime::net::{Shutdown, UnixStream};
use socket2::SockRef;
use std::io::IoSlice;
use std::os::fd::{BorrowedFd, OwnedFd};

fn reset_connection(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

/// A connection whose second end is registered with epoll, and has just had a short read.
fn connect_drained_pair() -> (TcpStream, TcpStream) {
    let (mut client, mut server) = connect_pair();
    client.set_nodelay(true).unwrap();
    let reader = spawn_until_blocked(move || (server.read(&mut [0; 8]).unwrap(), server));
    client.write_all(b"x").unwrap();
    (client, reader.join().unwrap().1)
}

#[test]
fn reset_ends_waiting_reads_and_writes() {
    run_on_thread_and_task(|| {
        let (client, mut server) = connect_drained_pair();
        let reader = spawn_until_blocked(move || server.read(&mut [0]));
        reset_connection(client);
        assert_eq!(get_error_kind(reader.join().unwrap()), ErrorKind::ConnectionReset);

        let (client, mut server) = connect_pair();
        let writer = spawn_until_blocked(move || server.write_all(&vec![0; OVER_BUFFER_BYTES]));
        reset_connection(client);
        assert!(matches!(get_error_kind(writer.join().unwrap()), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe));
    });
}

#[test]
fn writes_never_raise_sigpipe() {
    run_on_thread_and_task(|| {
        // SAFETY: the default action is no handler.
        unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }.unwrap();
        let (tcp, unix) = (connect_pair().0, UnixStream::pair().unwrap().0);
        tcp.shutdown(Shutdown::Write).unwrap();
        let wrapped = runtime::io::Pollable::new(std::os::unix::net::UnixStream::pair().unwrap().0).unwrap();
        for stream in [&mut &tcp as &mut dyn Write, &mut &unix, &mut &wrapped] {
            assert_eq!(get_error_kind(stream.write(b"x")), ErrorKind::BrokenPipe);
            assert_eq!(get_error_kind(stream.write_vectored(&[IoSlice::new(b"x"); 2])), ErrorKind::BrokenPipe);
        }
    });
}

#[test]
fn short_read_hides_neither_eof_nor_data_after_urgent_data() {
    run_on_thread_and_task(|| {
        let (mut client, server) = connect_drained_pair();
        client.write_all(b"final data").unwrap();
        drop(client);
        // One event now reports both the data and EOF.
        runtime::time::sleep(SHORT_DELAY);
        assert_eq!(io::read_to_string(server).unwrap(), "final data");

        let (mut client, mut server) = connect_drained_pair();
        client.write_all(b"ab").unwrap();
        SockRef::from(&client).send_out_of_band(b"!").unwrap();
        client.write_all(b"cd").unwrap();
        runtime::time::sleep(SHORT_DELAY);
        let mut buffer = [0; 8];
        assert_eq!((server.read(&mut buffer).unwrap(), &buffer[..2]), (2, &b"ab"[..]));
        assert_eq!((server.read(&mut buffer).unwrap(), &buffer[..2]), (2, &b"cd"[..]));
    });
}

#[test]
fn readers_that_share_a_socket_miss_nothing() {
    run_on_thread_and_task(|| {
        let (mut client, server) = connect_pair();
        client.set_nodelay(true).unwrap();
        let readers = [1, 7, 4096].map(|size| {
            let mut server = server.try_clone().unwrap();
            runtime::spawn(move || {
                let mut buffer = vec![0; size];
                while let length @ 1.. = server.read(&mut buffer).unwrap() {
                    server.write_all(&buffer[..length]).unwrap();
                }
            })
        });
        server.set_nodelay(true).unwrap();
        for length in (0..1000).map(|round| round % 13 + 1) {
            client.write_all(&[0; 13][..length]).unwrap();
            client.read_exact(&mut [0; 13][..length]).unwrap();
        }
        drop(client);
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}

#[test]
fn accept_reports_exhaustion_and_loses_no_connection() {
    run_on_thread_and_task(|| {
        let listener = bind_listener();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        // Standard input, output and error use up a limit of 3.
        let set_limit = |limit: u64| setrlimit(Resource::RLIMIT_NOFILE, limit, 64).unwrap();
        set_limit(3);
        assert_eq!(listener.accept().unwrap_err().raw_os_error(), Some(libc::EMFILE));
        set_limit(64);
        let server = listener.accept().unwrap().0;
        set_limit(0);
        // Waiting takes no descriptor.
        let reader = spawn_until_blocked(move || io::read_to_string(server).unwrap());
        (&client).write_all(b"kept").unwrap();
        drop(client);
        assert_eq!(reader.join().unwrap(), "kept");
        set_limit(64);
    });
}

#[test]
fn slow_reader_blocks_the_writer_without_spinning() {
    run_on_thread_and_task(|| {
        let ((mut local, mut remote), bytes) = (UnixStream::pair().unwrap(), generate_pattern(2 << 20));
        let expected = bytes.clone();
        let writer = spawn_until_blocked(move || local.write(&bytes).unwrap());
        assert_idle();
        assert!(!writer.is_finished());
        let mut received = Vec::new();
        remote.read_to_end(&mut received).unwrap();
        assert!(writer.join().unwrap() == expected.len() && received == expected);
    });
}

/// Registers `stream` with epoll and closes it. Returns a duplicate unknown to the runtime, like a forked child's.
/// The kernel keeps reporting its events for as long as that lives.
fn close_with_hidden_duplicate(mut stream: TcpStream) -> OwnedFd {
    let debug = format!("{stream:?}");
    let number = debug.rsplit_once("fd: ").unwrap().1.trim_end_matches([' ', '}']).parse().unwrap();
    stream.set_read_timeout(Some(SHORT_DELAY)).unwrap();
    assert_eq!(get_error_kind(stream.read(&mut [0])), ErrorKind::WouldBlock);
    // SAFETY: `stream` is open.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().unwrap()
}

#[test]
fn late_event_with_no_socket_left_causes_no_spinning() {
    support::run_with_proc_counts(&[1, 4], || {
        let (peer, stream) = connect_pair();
        let _duplicate = close_with_hidden_duplicate(stream);
        reset_connection(peer);
        assert_idle();
    });
}

#[test]
fn late_error_event_does_not_reach_the_next_user_of_its_source() {
    run_on_thread_and_task(|| {
        let (listener, (old_peer, old)) = (bind_listener(), connect_pair());
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let _duplicate = close_with_hidden_duplicate(old);
        // A free list returns the most recently released source first.
        let new = listener.accept().unwrap().0;
        let reader = spawn_until_blocked(move || io::read_to_string(new));
        reset_connection(old_peer);
        runtime::time::sleep(SHORT_DELAY);
        assert!(!reader.is_finished());
        client.write_all(b"intact").unwrap();
        drop(client);
        assert_eq!(reader.join().unwrap().unwrap(), "intact");
    });
}

#[test]
fn two_thousand_sockets_ready_together_are_all_served() {
    let count = if support::tasks_migrate() { 2000 } else { 200 };
    if !has_descriptors(2 * count + 100) {
        return;
    }
    support::run_with_proc_counts(&[1, 4], || {
        runtime::run(|| {
            let listener = bind_listener();
            let connect = |_| {
                let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                let server = listener.accept().unwrap().0;
                runtime::go(move || _ = io::copy(&mut &server, &mut &server));
                client
            };
            let mut clients: Vec<TcpStream> = (0..count).map(connect).collect();
            for round in 0..3 {
                for (index, client) in (0u64..).zip(&mut clients) {
                    client.write_all(&(round * count + index).to_ne_bytes()).unwrap();
                }
                for (index, client) in (0u64..).zip(&mut clients) {
                    let mut echo = [0; 8];
                    client.read_exact(&mut echo).unwrap();
                    assert_eq!(u64::from_ne_bytes(echo), round * count + index);
                }
            }
            assert!(!support::tasks_migrate() || support::thread_count() < 20);
        });
    });
}
