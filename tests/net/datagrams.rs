//! UDP and Unix datagrams.

use crate::*;
use runtime::net::{UdpSocket, UnixDatagram};

#[test]
fn udp_keeps_boundaries_and_senders() {
    run_on_thread_and_task(|| {
        let [local, remote] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let (sender, target, peeking) =
            (local.local_addr().unwrap(), remote.local_addr().unwrap(), remote.try_clone().unwrap());
        let peeker = spawn_until_blocked(move || peeking.peek_from(&mut [0; 8]).unwrap());
        for datagram in [&b"one"[..], b"", b"too long to fit"] {
            local.send_to(datagram, target).unwrap();
        }
        assert_eq!(peeker.join().unwrap(), (3, sender));
        assert_eq!(remote.peek(&mut [0; 8]).unwrap(), 3);
        assert_eq!([(); 3].map(|()| remote.recv_from(&mut [0; 8]).unwrap()), [(3, sender), (0, sender), (8, sender)]);

        remote.connect(sender).unwrap();
        assert_eq!((remote.send(b"back").unwrap(), local.recv(&mut [0; 8]).unwrap()), (4, 4));
        local.set_read_timeout(Some(SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind(local.recv(&mut [0])), ErrorKind::WouldBlock);
        local.set_broadcast(true).unwrap();
        local.set_multicast_ttl_v4(3).unwrap();
        assert_eq!((local.broadcast().unwrap(), local.multicast_ttl_v4().unwrap()), (true, 3));
    });
}

#[test]
fn icmp_error_wakes_a_connected_udp_socket() {
    run_on_thread_and_task(|| {
        let [socket, rejecting] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        rejecting.connect(rejecting.local_addr().unwrap()).unwrap();
        socket.connect(rejecting.local_addr().unwrap()).unwrap();
        let receiving = socket.try_clone().unwrap();
        let receiver = spawn_until_blocked(move || receiving.recv(&mut [0]));
        socket.send(b"x").unwrap();
        assert_eq!(get_error_kind(receiver.join().unwrap()), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn full_unix_receiver_blocks_senders_without_spinning() {
    const COUNT: u32 = 1000;
    run_on_thread_and_task(|| {
        for is_connected in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("socket");
            let (receiver, sender) = (UnixDatagram::bind(&path).unwrap(), UnixDatagram::unbound().unwrap());
            if is_connected {
                sender.connect(&path).unwrap();
            }
            let sending = spawn_until_blocked(move || {
                for bytes in (0..COUNT).map(u32::to_ne_bytes) {
                    if is_connected { sender.send(&bytes) } else { sender.send_to(&bytes, &path) }.unwrap();
                }
            });
            assert_idle();
            for number in 0..COUNT {
                let mut bytes = [0; 4];
                assert!(receiver.recv_from(&mut bytes).unwrap().1.is_unnamed());
                assert_eq!(u32::from_ne_bytes(bytes), number);
            }
            sending.join().unwrap();
        }
    });
}

#[test]
fn unix_datagram_pair_wakes_its_receiver() {
    run_on_thread_and_task(|| {
        let (local, remote) = UnixDatagram::pair().unwrap();
        let receiver = spawn_until_blocked(move || remote.recv(&mut [0; 8]).unwrap());
        local.send(b"abc").unwrap();
        assert_eq!(receiver.join().unwrap(), 3);
    });
}
