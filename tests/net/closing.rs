//! `close` through a shared reference.

use crate::*;
use runtime::net::{UdpSocket, UnixStream};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

#[test]
fn close_wakes_every_call_and_peer_reads_eof() {
    run_on_thread_and_task(|| {
        let (mut client, server) = connect_pair();
        let server = Arc::new(server);
        let calls = [false, false, true, true].map(|writes| {
            let server = server.clone();
            spawn_until_blocked(move || {
                if writes { (&*server).write_all(&vec![0; OVER_BUFFER_BYTES]) } else { (&*server).read_exact(&mut [0]) }
            })
        });
        // A write has begun.
        client.peek(&mut [0]).unwrap();
        server.close().unwrap();
        calls.into_iter().for_each(|call| assert_closed(call.join().unwrap()));
        assert!(io::copy(&mut client, &mut io::sink()).unwrap() > 0);

        assert_closed(server.close());
        assert_closed(server.try_clone());
        assert_closed(server.local_addr());
        assert_closed(server.set_deadline(None));
        assert_eq!(format!("{server:?}"), "TcpStream(closed)");
        let mut server = Arc::into_inner(server).unwrap();
        assert_closed(server.read(&mut [0]));
        assert_closed(server.into_std());
    });
}

#[test]
fn address_is_free_when_close_returns() {
    run_on_thread_and_task(|| {
        let (listener, socket) = (Arc::new(bind_listener()), Arc::new(UdpSocket::bind("127.0.0.1:0").unwrap()));
        let (accepting, receiving) = (listener.clone(), socket.clone());
        let (acceptor, receiver) = (
            spawn_until_blocked(move || accepting.incoming().count()),
            spawn_until_blocked(move || receiving.recv(&mut [0])),
        );
        let addresses = (listener.local_addr().unwrap(), socket.local_addr().unwrap());
        listener.close().unwrap();
        TcpListener::bind(addresses.0).unwrap();
        socket.close().unwrap();
        UdpSocket::bind(addresses.1).unwrap();
        assert_eq!(acceptor.join().unwrap(), 0);
        assert_closed(receiver.join().unwrap());
    });
}

#[test]
fn reused_fd_number_is_never_touched() {
    run_on_thread_and_task(|| {
        let (old, _peer) = UnixStream::pair().unwrap();
        let number = old.as_raw_fd();
        old.close().unwrap();
        // The next socket gets the number, unless the runtime has a file open just then.
        let mut pairs = Vec::new();
        support::wait_until("the number is reused", || {
            let (one, other) = UnixStream::pair().unwrap();
            pairs.push(if one.as_raw_fd() == number { (one, other) } else { (other, one) });
            pairs.last().unwrap().0.as_raw_fd() == number
        });
        let (new, remote) = pairs.pop().unwrap();
        assert!(old.as_raw_fd() != number && old.as_fd().as_raw_fd() != number);
        assert_closed((&old).write(b"stray"));
        drop(old);
        assert_transfers_data(new, remote);
    });
}

#[test]
fn borrowed_fd_number_outlives_close() {
    run_on_thread_and_task(|| {
        let (client, server) = connect_pair();
        let borrowed = server.as_fd();
        server.close().unwrap();
        assert_eq!(io::read_to_string(&client).unwrap(), "");
        let (one, other) = UnixStream::pair().unwrap();
        assert!(![one.as_raw_fd(), other.as_raw_fd()].contains(&borrowed.as_raw_fd()));
        assert!(std::fs::File::from(borrowed.try_clone_to_owned().unwrap()).write(b"x").is_err());
    });
}

#[test]
fn clone_is_closed_independently() {
    run_on_thread_and_task(|| {
        let (mut client, server) = connect_pair();
        let (server, clone) = (Arc::new(server.try_clone().unwrap()), server);
        let closing = server.clone();
        let (closed, open) = (
            spawn_until_blocked(move || (&*closing).read(&mut [0])),
            spawn_until_blocked(move || io::read_to_string(clone)),
        );
        server.close().unwrap();
        assert_closed(closed.join().unwrap());
        client.write_all(b"still here").unwrap();
        drop(client);
        assert_eq!(open.join().unwrap().unwrap(), "still here");
    });
}

#[test]
fn racing_closes_have_one_winner_and_leak_nothing() {
    run_on_thread_and_task(|| {
        let before = support::socket_count();
        for round in 0..300 {
            let (local, remote) = UnixStream::pair().unwrap();
            let local = Arc::new(local);
            let (reading, closing) = (local.clone(), local.clone());
            let reader = runtime::spawn(move || (&*reading).read(&mut [0]));
            let closer = runtime::spawn(move || closing.close().is_ok());
            (0..round % 4).for_each(|_| runtime::yield_now());
            assert_ne!(local.close().is_ok(), closer.join().unwrap());
            assert_closed(reader.join().unwrap());
            assert_eq!(io::read_to_string(remote).unwrap(), "");
        }
        assert_eq!(support::socket_count(), before);
    });
}
