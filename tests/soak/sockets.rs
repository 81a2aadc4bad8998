//! Sockets on loopback, with back-pressure, timeouts and closes.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fastrand::Rng;
use runtime::net::{Shutdown, TcpListener, TcpStream, UdpSocket, UnixStream};
use runtime::sync::Mutex;

use crate::{perturb_schedule, pick_random_delay, run_concurrently};

/// Shared, since a listener for each connection would use up the ports, which stay in TIME_WAIT for a minute.
pub static LISTENER: LazyLock<Mutex<TcpListener>> =
    LazyLock::new(|| Mutex::new(TcpListener::bind("127.0.0.1:0").unwrap()));

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

/// Up to half a megabyte, which is more than a Unix socket holds.
fn make_payload(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; 1 + (rng.usize(..512 << 10) >> rng.u8(..12))];
    rng.fill(&mut bytes);
    bytes
}

/// One member writes `payload` to `client`, one echoes it from `server`, and one reads it back.
fn echo<S: Sync>(rng: &mut Rng, client: &S, server: &S, end_output: impl Fn() + Sync)
where
    for<'a> &'a S: Read + Write,
{
    let payload = make_payload(rng);
    run_concurrently(rng, 3, |role, rng| {
        let (mut client, mut input, mut output) = (client, server, server);
        match role {
            0 => {
                for chunk in payload.chunks(payload.len().div_ceil(rng.usize(1..8))) {
                    client.write_all(chunk).unwrap();
                    perturb_schedule(rng);
                }
                end_output();
            }
            1 => assert_eq!(io::copy(&mut input, &mut output).unwrap(), payload.len() as u64),
            _ => {
                let (mut expected, mut buffer) = (&payload[..], vec![0; 16 << 10]);
                while !expected.is_empty() {
                    match client.read(&mut buffer) {
                        Ok(0) => panic!("the stream ended early"),
                        Ok(length) => expected = expected.strip_prefix(&buffer[..length]).expect("the bytes sent"),
                        Err(error) => assert!(is_timeout(&error), "{error}"),
                    }
                    perturb_schedule(rng);
                }
            }
        }
    });
}

/// Without one, a lost wake-up shows as a stuck scenario.
fn pick_random_timeout(rng: &mut Rng) -> Option<Duration> {
    rng.bool().then(|| pick_random_delay(rng) + Duration::from_micros(50))
}

pub fn run_tcp(rng: &mut Rng) {
    let listener = LISTENER.lock();
    let (client, server) = runtime::scope(|scope| {
        let client = scope.spawn(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let (server, _) = listener.accept().unwrap();
        (client.join().unwrap(), server)
    });
    drop(listener);
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    client.set_read_timeout(pick_random_timeout(rng)).unwrap();
    echo(rng, &client, &server, || client.shutdown(Shutdown::Write).unwrap());
}

pub fn run_unix(rng: &mut Rng) {
    let (client, server) = UnixStream::pair().unwrap();
    client.set_read_timeout(pick_random_timeout(rng)).unwrap();
    echo(rng, &client, &server, || client.shutdown(Shutdown::Write).unwrap());
}

/// One datagram is in flight at a time, so the kernel has no cause to drop any.
pub fn run_udp(rng: &mut Rng) {
    let ends = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let hops = rng.u8(1..40);
    run_concurrently(rng, 2, |side, rng| {
        let (own, peer) = (&ends[side], ends[1 - side].local_addr().unwrap());
        for hop in 0..hops {
            if usize::from(hop % 2) == side {
                own.send_to(&[hop], peer).unwrap();
            } else {
                let mut buffer = [0; 2];
                assert_eq!((own.recv_from(&mut buffer).unwrap(), buffer[0]), ((1, peer), hop));
            }
            perturb_schedule(rng);
        }
    });
}

/// A close or a new deadline must end reads that nothing else would.
pub fn run_interrupted_read(rng: &mut Rng) {
    let ((stream, _silent_peer), closes) = (UnixStream::pair().unwrap(), rng.bool());
    run_concurrently(rng, 3, |index, rng| {
        runtime::time::sleep(pick_random_delay(rng));
        match index {
            0 if closes => stream.close().unwrap(),
            0 => stream.set_deadline(Some(Instant::now() + pick_random_delay(rng))).unwrap(),
            _ => assert_eq!(is_timeout(&(&stream).read(&mut [0]).unwrap_err()), !closes),
        }
    });
}
