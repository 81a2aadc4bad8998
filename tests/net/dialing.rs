//! Connecting to one of several addresses.

use crate::*;
use runtime::context::{self, Context};
use runtime::net::SocketAddr;

/// A listener whose accept queue is full, so that the kernel drops each further SYN.
struct UnresponsiveListener {
    listener: TcpListener,
    address: SocketAddr,
    _queued: TcpStream,
}

impl UnresponsiveListener {
    fn bind(address: &str) -> io::Result<UnresponsiveListener> {
        let listener = TcpListener::bind(address)?;
        socket2::SockRef::from(&listener).listen(0)?;
        let address = listener.local_addr()?;
        Ok(UnresponsiveListener { listener, address, _queued: TcpStream::connect(address)? })
    }
}

#[test]
fn unresponsive_addresses_share_the_deadline_and_their_sockets_are_closed() {
    support::run_in_child_process(|| {
        let (unresponsive, responsive) = (UnresponsiveListener::bind("127.0.0.1:0").unwrap(), bind_listener());
        // At the full delay of 2 s each, the last address would not be reached before the deadline.
        let mut addresses = vec![unresponsive.address; 2];
        addresses.push(responsive.local_addr().unwrap());
        addresses.extend([unresponsive.address; 30]);
        let (socket_count, context) =
            (support::socket_count(), Context::background().with_timeout(Duration::from_secs(4)));
        let stream = TcpStream::connect_context(&addresses[..], &context).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), addresses[2]);
        assert_eq!(support::socket_count(), socket_count + 1);
        context.cancel();
        assert_transfers_data(stream, responsive.accept().unwrap().0);
    });
}

#[runtime::test(virtual_time, timeout = "60s", leak_check)]
fn other_family_is_tried_before_the_rest_of_the_first() {
    if let Err(error) = std::net::TcpListener::bind("[::1]:0") {
        return support::skip(&format!("no IPv6 loopback: {error}"));
    }
    let (unresponsive, responsive) = (UnresponsiveListener::bind("[::1]:0").unwrap(), bind_listener());
    let mut addresses = vec![unresponsive.address; 100];
    addresses.push(responsive.local_addr().unwrap());
    let start = Instant::now();
    assert_eq!(TcpStream::connect(&addresses[..]).unwrap().peer_addr().unwrap(), addresses[100]);
    assert!(start.elapsed() < Duration::from_secs(1), "a second address of the first family was tried first");
}

#[test]
fn slow_attempt_continues_after_later_ones_fail() {
    support::run_in_child_process(|| {
        let (slow, (_peer, not_listening)) = (UnresponsiveListener::bind("127.0.0.1:0").unwrap(), connect_pair());
        // The many addresses make the first one's share 30 ms. Its SYN is retransmitted after a second.
        let mut addresses = vec![not_listening.local_addr().unwrap(); 1_000];
        addresses[0] = slow.address;
        let context = Context::background().with_timeout(Duration::from_secs(30));
        let client = spawn_until_blocked(move || TcpStream::connect_context(&addresses[..], &context));
        slow.listener.accept().unwrap();
        assert_eq!(client.join().unwrap().unwrap().peer_addr().unwrap(), slow.address);
    });
}

#[test]
fn dial_fails_with_the_error_of_the_context_or_of_the_last_address() {
    run_on_thread_and_task(|| {
        let (unresponsive, (_peer, not_listening)) =
            (UnresponsiveListener::bind("127.0.0.1:0").unwrap(), connect_pair());
        let (addresses, refusing) = ([unresponsive.address; 2], not_listening.local_addr().unwrap());
        assert_eq!(get_error_kind(TcpStream::connect(&[refusing; 3][..])), ErrorKind::ConnectionRefused);

        let context = Context::background().with_timeout(3 * SHORT_DELAY);
        assert_eq!(
            get_error_kind(TcpStream::connect_context(&[addresses[0], refusing][..], &context)),
            ErrorKind::TimedOut
        );

        let context = Context::background().with_cancel();
        let shared = context.clone();
        let client = spawn_until_blocked(move || TcpStream::connect_context(&addresses[..], &shared));
        context.cancel();
        assert_eq!(
            client.join().unwrap().unwrap_err().downcast::<context::Error>().unwrap(),
            context::Error::Cancelled
        );
    });
}
