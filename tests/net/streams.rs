//! TCP and Unix streams behave as std's do.

use crate::*;
use runtime::net::{Shutdown, SocketAddr, UnixListener, UnixStream, unix};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[test]
fn half_closed_connection_works_in_the_other_direction() {
    run_on_thread_and_task(|| {
        let (client, server) = connect_pair();
        let echo = spawn_until_blocked(move || {
            let request = io::read_to_string(&server).unwrap();
            (&server).write_all(request.to_uppercase().as_bytes()).unwrap();
        });
        (&client).write_all(b"hello").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(get_error_kind((&client).write(b"more")), ErrorKind::BrokenPipe);
        assert_eq!(io::read_to_string(&client).unwrap(), "HELLO");
        echo.join().unwrap();
    });
}

#[test]
fn names_and_lists_of_addresses_are_tried_in_order() {
    run_on_thread_and_task(|| {
        let (open, (_peer, not_listening)) = (bind_listener(), connect_pair());
        let (address, refusing) = (open.local_addr().unwrap(), not_listening.local_addr().unwrap());
        assert_eq!(get_error_kind(TcpStream::connect(refusing)), ErrorKind::ConnectionRefused);
        assert_eq!(get_error_kind(TcpStream::connect_timeout(&refusing, HOUR)), ErrorKind::ConnectionRefused);
        let client = TcpStream::connect(&[refusing, address, refusing][..]).unwrap();
        assert_eq!(open.accept().unwrap().1, client.local_addr().unwrap());
        assert_eq!(TcpStream::connect(("localhost", address.port())).unwrap().peer_addr().unwrap(), address);
        assert_eq!(get_error_kind(TcpStream::connect(&[] as &[SocketAddr])), ErrorKind::InvalidInput);
        assert_eq!(get_error_kind(TcpStream::connect("localhost")), ErrorKind::InvalidInput);
        assert_eq!(get_error_kind(TcpListener::bind(address)), ErrorKind::AddrInUse);
    });
}

#[test]
fn slow_lookup_holds_no_p() {
    struct SlowName(SocketAddr, std::sync::mpsc::Sender<()>, std::sync::mpsc::Receiver<()>);
    impl std::net::ToSocketAddrs for SlowName {
        type Iter = std::option::IntoIter<SocketAddr>;
        fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
            self.1.send(()).unwrap();
            self.2.recv().unwrap();
            Ok(Some(self.0).into_iter())
        }
    }
    support::run_with_proc_counts(&[1], || {
        let (listener, (begin, begun), (answer, answered)) =
            (bind_listener(), std::sync::mpsc::channel(), std::sync::mpsc::channel());
        let name = SlowName(listener.local_addr().unwrap(), begin, answered);
        let client = runtime::spawn(move || TcpStream::connect(name));
        begun.recv().unwrap();
        runtime::run(move || answer.send(()).unwrap());
        assert_transfers_data(client.join().unwrap().unwrap(), listener.accept().unwrap().0);
    });
}

#[test]
fn ipv6_works() {
    if let Err(error) = std::net::TcpListener::bind("[::1]:0") {
        return support::skip(&format!("no IPv6 loopback: {error}"));
    }
    run_on_thread_and_task(|| {
        let listener = TcpListener::bind("[::1]:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, peer) = listener.accept().unwrap();
        assert!(peer.is_ipv6() && peer == client.local_addr().unwrap());
        assert_transfers_data(client, server);
    });
}

#[runtime::test(timeout = "60s")]
fn options_start_as_in_go_and_can_be_set() {
    let (listener, (client, server)) = (bind_listener(), connect_pair());
    assert!(socket2::SockRef::from(&listener).reuse_address().unwrap());
    for stream in [&client, &server] {
        let (options, period) = (socket2::SockRef::from(stream), Duration::from_secs(15));
        assert!(stream.nodelay().unwrap() && options.keepalive().unwrap());
        assert_eq!([options.tcp_keepalive_time().unwrap(), options.tcp_keepalive_interval().unwrap()], [period; 2]);
        assert_eq!(options.tcp_keepalive_retries().unwrap(), 9);
    }
    client.set_nodelay(false).unwrap();
    for quickack in [false, true] {
        client.set_quickack(quickack).unwrap();
        assert_eq!(client.quickack().unwrap(), quickack);
    }
    client.set_ttl(7).unwrap();
    listener.set_ttl(9).unwrap();
    assert_eq!((client.nodelay().unwrap(), client.ttl().unwrap(), listener.ttl().unwrap()), (false, 7, 9));
    assert!(client.take_error().unwrap().is_none());
    assert!(format!("{client:?}").contains(&server.local_addr().unwrap().to_string()));
}

#[runtime::test(timeout = "60s")]
fn sockets_from_std_keep_their_options() {
    let listener = TcpListener::from(std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let client = TcpStream::from(std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    for stream in [client, listener.accept().unwrap().0] {
        assert!(!stream.nodelay().unwrap() && !socket2::SockRef::from(&stream).keepalive().unwrap());
    }
}

#[runtime::test(timeout = "60s")]
fn from_std_fails_on_a_descriptor_that_is_no_socket() {
    let pipe = std::net::TcpStream::from(OwnedFd::from(io::pipe().unwrap().0));
    assert_eq!(TcpStream::from_std(pipe).unwrap_err().raw_os_error(), Some(libc::ENOTSOCK));
}

#[test]
fn listener_backlog_is_longer_than_stds() {
    support::run_in_child_process(|| {
        let limit: usize = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap().trim().parse().unwrap();
        let listener = bind_listener();
        let connect = |_| TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let clients: Vec<TcpStream> = (0..limit.min(400)).map(connect).collect();
        assert_eq!(listener.incoming().take(clients.len()).flatten().count(), clients.len());
    });
}

#[test]
fn peek_waits_and_leaves_the_data() {
    run_on_thread_and_task(|| {
        let (mut client, server) = connect_pair();
        let peeker = spawn_until_blocked(move || (server.peek(&mut [0; 8]).unwrap(), server));
        client.write_all(b"abc").unwrap();
        let (length, mut server) = peeker.join().unwrap();
        assert_eq!((length, server.read(&mut []).unwrap(), server.read(&mut [0; 8]).unwrap()), (3, 0, 3));
    });
}

#[test]
fn vectored_calls_take_any_number_and_size_of_buffers() {
    run_on_thread_and_task(|| {
        let (mut client, mut server) = connect_pair();
        let (mut head, mut tail) = ([0; 2], [0; 2000]);
        assert_eq!(client.write_vectored(&[IoSlice::new(b"x"); 2000]).unwrap(), 1024);
        assert_eq!(server.read_vectored(&mut [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)]).unwrap(), 1024);

        let writer = runtime::spawn(move || {
            client
                .write_vectored(
                    &generate_pattern(OVER_BUFFER_BYTES).chunks(100_000).map(IoSlice::new).collect::<Vec<_>>(),
                )
                .unwrap()
        });
        let mut received = Vec::new();
        server.read_to_end(&mut received).unwrap();
        assert!(writer.join().unwrap() == OVER_BUFFER_BYTES && received == generate_pattern(OVER_BUFFER_BYTES));
    });
}

#[test]
fn non_blocking_mode_never_waits_nor_hides_data() {
    run_on_thread_and_task(|| {
        let (listener, (mut client, server)) = (bind_listener(), connect_pair());
        listener.set_nonblocking(true).unwrap();
        assert_eq!(get_error_kind(listener.accept()), ErrorKind::WouldBlock);

        let mut clone = server.try_clone().unwrap();
        let reader = spawn_until_blocked(move || (clone.read(&mut [0; 8]).unwrap(), clone));
        client.write_all(b"a").unwrap();
        let (_, mut clone) = reader.join().unwrap();
        server.set_nonblocking(true).unwrap();
        assert_eq!(get_error_kind(clone.read(&mut [0; 8])), ErrorKind::WouldBlock);
        client.write_all(b"bc").unwrap();
        server.set_nonblocking(false).unwrap();
        server.peek(&mut [0]).unwrap();
        server.set_nonblocking(true).unwrap();
        assert_eq!(clone.read(&mut [0; 8]).unwrap(), 2);
    });
}

#[test]
fn conversions_keep_the_connection_and_its_timeouts() {
    run_on_thread_and_task(|| {
        let (client, mut server) = connect_pair();
        server.set_read_timeout(Some(SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind(server.read(&mut [0])), ErrorKind::WouldBlock);
        server.set_read_timeout(Some(HOUR)).unwrap();

        let mut server: std::net::TcpStream = server.into_std().unwrap();
        assert_eq!(server.read_timeout().unwrap(), Some(HOUR));
        let reader = spawn_until_blocked(move || server.read_exact(&mut [0]).map(|()| server));
        (&client).write_all(b"x").unwrap();

        let server = TcpStream::from_std(reader.join().unwrap().unwrap()).unwrap();
        // SAFETY: the number has just been released by its owner.
        let server = unsafe { TcpStream::from_raw_fd(TcpStream::from(OwnedFd::from(server)).into_raw_fd()) };
        assert_eq!(server.read_timeout().unwrap(), Some(HOUR));
        let reader = spawn_until_blocked(move || io::read_to_string(server).unwrap());
        (&client).write_all(b"y").unwrap();
        drop(client);
        assert_eq!(reader.join().unwrap(), "y");
    });
}

#[test]
fn unix_listeners_take_paths_and_abstract_names() {
    run_on_thread_and_task(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        assert_eq!(get_error_kind(UnixStream::connect(&path)), ErrorKind::NotFound);
        let listener = UnixListener::bind(&path).unwrap();
        assert_eq!(get_error_kind(UnixListener::bind(&path)), ErrorKind::AddrInUse);
        let acceptor = spawn_until_blocked(move || listener.accept().unwrap());
        let client = UnixStream::connect(&path).unwrap();
        let (server, peer) = acceptor.join().unwrap();
        assert!(peer.is_unnamed() && client.peer_addr().unwrap().as_pathname() == Some(&path));
        assert_transfers_data(&client, &server);

        let name = unix::SocketAddr::from_abstract_name(path.as_os_str().as_encoded_bytes()).unwrap();
        let listener = UnixListener::bind_addr(&name).unwrap();
        assert_transfers_data(
            UnixStream::connect_addr(&name).unwrap(),
            (&listener).into_iter().next().unwrap().unwrap(),
        );
    });
}

#[test]
fn task_whose_socket_is_always_ready_yields() {
    support::Child::new().procs(1).debug("asyncpreemptoff=1").run(|| {
        runtime::run(|| {
            let ((mut client, server), has_run) = (connect_pair(), Arc::new(AtomicBool::new(false)));
            drop(server);
            let flag = has_run.clone();
            runtime::go(move || {
                runtime::time::sleep(SHORT_DELAY);
                flag.store(true, Relaxed);
            });
            while !has_run.load(Relaxed) {
                assert_eq!(client.read(&mut [0]).unwrap(), 0);
            }
        });
    });
}
