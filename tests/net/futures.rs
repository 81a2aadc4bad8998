//! Futures and poll methods of sockets and pipes, and `sleep_async`.

use crate::*;
use runtime::context::Context;
use runtime::io::Pollable;
use runtime::net::{Shutdown, UdpSocket, UnixDatagram, UnixListener, UnixStream};
use runtime::time::{sleep_async, sleep_until_async};
use runtime::{block_on, spawn_async};
use std::future::poll_fn;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{self, Poll, Wake, Waker};
use support::wait_until;

#[derive(Default)]
struct WakeCounter(AtomicUsize);

impl Wake for WakeCounter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn poll_once<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut task::Context::from_waker(waker))
}

/// Polls `future`, which must be pending, runs `trigger`, and expects a wakeup without another poll.
#[track_caller]
fn complete_after<F: Future + Unpin + Send, T>(mut future: F, trigger: impl FnOnce() -> T) -> F::Output {
    let counter = Arc::new(WakeCounter::default());
    assert!(poll_once(&mut future, Waker::noop()).is_pending());
    assert!(poll_once(&mut future, &counter.clone().into()).is_pending());
    let _guard = trigger();
    wait_until("the latest waker is called", || counter.0.load(SeqCst) > 0);
    block_on(future)
}

fn fill_send_buffer(mut stream: &UnixStream) -> usize {
    stream.set_nonblocking(true).unwrap();
    let byte_count = std::iter::from_fn(|| stream.write(&[0; 4096]).ok()).sum();
    stream.set_nonblocking(false).unwrap();
    byte_count
}

async fn echo_large_transfer() {
    let listener = bind_listener();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, peer) = listener.accept_async().await.unwrap();
    assert_eq!(peer, client.local_addr().unwrap());
    let expected = generate_pattern(OVER_BUFFER_BYTES);
    let echo = std::thread::spawn(move || io::copy(&mut &client, &mut &client).unwrap());
    let mut write = Box::pin(async {
        server.write_all_async(&expected).await.unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        std::future::pending::<()>().await;
    });
    let mut read = Box::pin(async {
        let (mut received, mut buffer) = (Vec::new(), vec![0; 100_000]);
        while let length @ 1.. = server.read_async(&mut buffer).await.unwrap() {
            received.extend_from_slice(&buffer[..length]);
        }
        received
    });
    let received = poll_fn(|context| {
        _ = write.as_mut().poll(context);
        read.as_mut().poll(context)
    });
    assert!(received.await == expected);
    assert_eq!(echo.join().unwrap(), OVER_BUFFER_BYTES as u64);
}

#[test]
fn streams_work_on_each_executor() {
    support::run_with_proc_counts(&[1, 4], || {
        let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        // Nothing has started the runtime yet.
        tokio.block_on(sleep_async(SHORT_DELAY));
        tokio.block_on(tokio.spawn(echo_large_transfer())).unwrap();
        block_on(echo_large_transfer());
        spawn_async(echo_large_transfer()).join().unwrap();
    });
}

#[test]
fn each_descriptor_type_wakes_its_future() {
    support::run_in_child_process(|| {
        let mut buffer = [0; 8];
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = udp.local_addr().unwrap();
        let send = || block_on(udp.send_to_async(b"udp", address)).unwrap();
        assert_eq!(complete_after(udp.recv_from_async(&mut buffer), send).unwrap(), (3, address));

        let (sender, receiver) = UnixDatagram::pair().unwrap();
        let send = || block_on(sender.send_async(b"unix")).unwrap();
        assert_eq!(complete_after(receiver.recv_async(&mut buffer), send).unwrap(), 4);

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        complete_after(listener.accept_async(), || UnixStream::connect(&path).unwrap()).unwrap();

        let (reader, writer) = io::pipe().unwrap();
        let (reader, writer) = (Pollable::new(reader).unwrap(), Pollable::new(writer).unwrap());
        let write = || block_on(writer.write_vectored_async(&[IoSlice::new(b"pi"), IoSlice::new(b"pe")])).unwrap();
        assert_eq!(complete_after(reader.read_async(&mut buffer), write).unwrap(), 4);
        assert_eq!(&buffer[..4], b"pipe");
        complete_after(reader.readable(), || drop(writer)).unwrap();

        let (writer, mut reader) = UnixStream::pair().unwrap();
        let byte_count = fill_send_buffer(&writer);
        complete_after(writer.writable(), || reader.read_exact(&mut vec![0; byte_count]).unwrap()).unwrap();
    });
}

#[test]
fn stop_conditions_end_pending_futures() {
    support::run_in_child_process(|| {
        let (stream, _peer) = connect_pair();
        let mut buffer = [0; 8];
        stream.set_deadline(Some(Instant::now() + HOUR)).unwrap();
        let shorten = || stream.set_deadline(Some(Instant::now() + SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind(complete_after(stream.read_async(&mut buffer), shorten)), ErrorKind::TimedOut);
        assert_eq!(get_error_kind(block_on(stream.write_async(b"late"))), ErrorKind::TimedOut);
        stream.set_deadline(None).unwrap();

        stream.set_read_timeout(Some(SHORT_DELAY)).unwrap();
        for _ in 0..2 {
            let start = Instant::now();
            let result = block_on(poll_fn(|context| stream.poll_read(context, &mut buffer)));
            assert!(get_error_kind(result) == ErrorKind::WouldBlock && start.elapsed() >= SHORT_DELAY);
        }
        stream.set_read_timeout(None).unwrap();

        let context = Context::background().with_cancel();
        let guard = stream.cancel_on(&context);
        assert_eq!(get_error_kind(complete_after(stream.readable(), || context.cancel())), ErrorKind::Other);
        drop(guard);

        let context = Context::background().with_timeout(SHORT_DELAY);
        let error = context.cancel_io(|| block_on(stream.readable())).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ECANCELED));

        // `close` returns although the future is not polled meanwhile.
        assert_closed(complete_after(stream.read_async(&mut buffer), || stream.close().unwrap()));
    });
}

#[runtime::test(virtual_time, timeout = "60s", leak_check)]
fn abandoned_futures_delay_no_other_waiter() {
    let (stream, mut peer) = connect_pair();
    let stream = Arc::new(stream);
    let (mut dropped, mut forgotten, mut unpolled) = (stream.readable(), stream.readable(), stream.readable());
    for future in [&mut dropped, &mut forgotten, &mut unpolled] {
        assert!(poll_once(future, Waker::noop()).is_pending());
    }
    assert!(stream.poll_readable(&mut task::Context::from_waker(Waker::noop())).is_pending());
    std::mem::forget(forgotten);
    let readers = Vec::from_iter((0..10).map(|index| {
        let stream = stream.clone();
        match index % 2 {
            0 => spawn_until_blocked(move || (&*stream).read(&mut [0]).unwrap()),
            _ => spawn_async(async move { stream.read_async(&mut [0]).await.unwrap() }),
        }
    }));
    peer.write_all(&[0; 10]).unwrap();
    drop(dropped);
    assert_eq!(readers.into_iter().map(|reader| reader.join().unwrap()).sum::<usize>(), 10);
}

#[test]
fn future_survives_close_of_the_registered_clone() {
    support::run_in_child_process(|| {
        let (stream, mut peer) = connect_pair();
        let clone = stream.try_clone().unwrap();
        assert!(poll_once(&mut stream.readable(), Waker::noop()).is_pending());
        let close_and_write = || (drop(stream), peer.write_all(b"data").unwrap());
        assert_eq!(complete_after(clone.read_async(&mut [0; 8]), close_and_write).unwrap(), 4);
    });
}

#[test]
fn readable_reports_the_present_state() {
    run_on_thread_and_task(|| {
        let (mut stream, mut peer) = connect_pair();
        for round in 0..200 {
            assert!(poll_once(&mut stream.readable(), Waker::noop()).is_pending(), "round {round}");
            peer.write_all(b"ab").unwrap();
            block_on(stream.readable()).unwrap();
            assert_eq!(stream.read(&mut [0]).unwrap(), 1);
            // No new event reports the second byte.
            assert!(poll_once(&mut stream.readable(), Waker::noop()).is_ready());
            assert_eq!(stream.read(&mut [0; 8]).unwrap(), 1);
            assert!(poll_once(&mut stream.readable(), Waker::noop()).is_pending());

            peer.write_all(b"c").unwrap();
            block_on(stream.readable()).unwrap();
            let mut buffer = [MaybeUninit::uninit(); 8];
            assert!(matches!(poll_once(&mut stream.read_uninit_async(&mut buffer), Waker::noop()), Poll::Ready(Ok(1))));
        }
    });
}

#[runtime::test(timeout = "60s", leak_check)]
fn async_write_does_not_split_a_blocking_write() {
    let (stream, peer) = connect_pair();
    let stream = Arc::new(stream);
    let writer = stream.clone();
    let blocked = runtime::spawn(move || (&*writer).write(&vec![0; OVER_BUFFER_BYTES]).unwrap());
    peer.peek(&mut [0]).unwrap();
    let pending = spawn_async(async move { stream.write_async(&[1]).await.unwrap() });
    let mut received = Vec::new();
    (&peer).read_to_end(&mut received).unwrap();
    assert_eq!((blocked.join().unwrap(), pending.join().unwrap()), (OVER_BUFFER_BYTES, 1));
    assert_eq!(received.last(), Some(&1));
}

#[test]
fn ready_socket_starves_no_other_future() {
    support::run_in_child_process(|| {
        let (stream, _) = connect_pair();
        let is_stopped = Arc::new(AtomicBool::new(false));
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let flag = is_stopped.clone();
        tokio.block_on(async {
            stream.readable().await.unwrap();
            tokio::spawn(async move { flag.store(true, SeqCst) });
            while !is_stopped.load(SeqCst) {
                assert_eq!(stream.read_async(&mut [0]).await.unwrap(), 0);
            }
        });
    });
}

#[test]
fn tokio_bridge_stays_on_few_threads() {
    if !support::tasks_migrate() {
        return;
    }
    support::Child::new().procs(2).run(|| {
        let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
        runtime::scope(|scope| {
            for _ in 0..3000 {
                scope.spawn(|| {
                    let _context = tokio.enter();
                    (0..20).for_each(|_| block_on(tokio::time::sleep(Duration::from_millis(1))));
                });
            }
        });
        // An idle worker exits only after some seconds, so this is close to the peak.
        let thread_count = support::thread_count();
        assert!(thread_count < 100, "{thread_count} threads");
    });
}

#[test]
fn sleep_is_never_early_and_can_be_reset() {
    support::run_in_child_process(|| {
        let start = Instant::now();
        let sleepers = Vec::from_iter((0..1000).map(|index| {
            let deadline = start + Duration::from_micros(20 * index);
            spawn_async(async move {
                sleep_until_async(deadline).await;
                assert!(Instant::now() >= deadline);
            })
        }));
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap());
        assert!(poll_once(&mut sleep_async(Duration::ZERO), Waker::noop()).is_ready());

        let (mut sleep, counter) = (sleep_async(Duration::MAX), Arc::new(WakeCounter::default()));
        assert!(poll_once(&mut sleep, &counter.clone().into()).is_pending());
        sleep.reset(Instant::now() + SHORT_DELAY);
        wait_until("the earlier deadline wakes the task", || counter.0.load(SeqCst) == 1);
        let deadline = Instant::now() + SHORT_DELAY;
        sleep.reset(deadline);
        block_on(&mut sleep);
        assert!(Instant::now() >= deadline);

        let (mut sleep, counter) = (sleep_async(HOUR), Arc::new(WakeCounter::default()));
        assert!(poll_once(&mut sleep, &counter.clone().into()).is_pending());
        drop(sleep);
        assert_eq!(Arc::strong_count(&counter), 1, "the dropped sleep still has the waker");
    });
}
