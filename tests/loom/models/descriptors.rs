//! `io/` and `driver/` on simulated sockets. Unless a model starts a worker, an external thread polls in place of a worker.

use super::*;
use crate::context::Context;
use crate::driver::netpoll;
use crate::driver::readiness::Source;
use crate::future::block_on;
use crate::harness::Data;
use crate::harness::memory::disable_drop_order_check;
use crate::harness::threads::{advance_clock, prepare, race, spawn_thread};
use crate::io::{AsyncCall, Descriptor, Direction, is_closed};
use crate::sched::CriticalSection;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::clock;
use crate::sys::epoll::{File, Socket};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Wake, Waker};

type Stream = Descriptor<Socket>;

fn open_stream() -> (&'static File, &'static Stream) {
    let file = leak(File::default());
    (file, leak(Descriptor::from_socket(Socket::open(file))))
}

fn check_stream(bound: usize, model: fn(&'static File, &'static Stream)) {
    check(bound, move || {
        disable_drop_order_check();
        let (file, stream) = prepare(open_stream);
        model(file, stream);
    });
}

fn read_byte(stream: &Stream) -> io::Result<usize> {
    stream.get()?.retry(Direction::Read, |socket| socket.read(1))
}

fn poll_shard() {
    netpoll::poll(0, |wakeup| CriticalSection::enter().wake(wakeup));
}

/// Polls until every thread sleeps and no event is left.
fn poll_until_quiescent() {
    poll_shard();
    wait_until_quiescent();
    if netpoll::poller().has_events() {
        poll_until_quiescent();
    }
}

/// Starts a thread, and waits until it sleeps.
fn start_waiter(body: impl FnOnce() + 'static) {
    spawn_thread(body);
    wait_until_quiescent();
}

fn read_and_complete(stream: &Stream) {
    assert_eq!(read_byte(stream).unwrap(), 1);
    record_completion();
}

pub(super) fn reader_misses_no_edge() {
    check_stream(2, |file, stream| {
        // After the short first read, the second waits without an attempt.
        let read_twice = || {
            let mut byte_count = 0;
            while byte_count < 2 {
                byte_count += stream.get().unwrap().read_tcp(4, |socket| socket.read(4)).unwrap();
            }
            record_completion();
        };
        prepare(|| start_waiter(read_twice));
        file.receive_bytes(1);
        poll_shard();
        file.receive_bytes(1);
        poll_until_quiescent();
        assert_completed(1);
    });
}

/// The two bytes raise one event, which wakes one reader.
pub(super) fn woken_reader_forwards_event_to_next() {
    check_stream(2, |file, stream| {
        prepare(|| start_waiter(|| read_and_complete(stream)));
        spawn_thread(|| read_and_complete(stream));
        file.receive_bytes(2);
        poll_until_quiescent();
        assert_completed(2);
    });
}

/// The first reader's descriptor is closed, so it may leave after its wakeup without an attempt.
pub(super) fn failed_reader_forwards_event_to_next() {
    check_stream(1, |file, stream| {
        let clone = prepare(|| {
            let clone = leak(stream.try_clone(|_| Ok(Socket::open(file))).unwrap());
            start_waiter(|| assert!(read_byte(clone).map_or_else(|error| is_closed(&error), |count| count == 1)));
            start_waiter(|| read_and_complete(stream));
            clone
        });
        file.receive_bytes(2);
        race(poll_shard, || clone.close().unwrap());
        poll_until_quiescent();
        assert_completed(1);
    });
}

pub(super) fn timed_out_reader_leaves_event_to_next() {
    check_stream(1, |file, stream| {
        prepare(|| {
            let io_state = stream.io_state().unwrap();
            io_state.set_timeout(Direction::Read, Some(Duration::from_millis(1))).unwrap();
            start_waiter(|| assert!(read_byte(stream).err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock)));
            io_state.set_timeout(Direction::Read, None).unwrap();
            start_waiter(|| read_and_complete(stream));
        });
        file.receive_bytes(2);
        advance_clock(clock::MILLISECOND);
        poll_until_quiescent();
        assert_completed(1);
    });
}

pub(super) fn close_fails_reader_and_releases_descriptor_after_it() {
    check_stream(1, |file, stream| {
        let close = || {
            stream.close().unwrap();
            stream.wait_until_released();
            assert!(!file.is_open());
        };
        race(|| assert!(is_closed(&read_byte(stream).unwrap_err())), close);
    });
}

/// Only the reference count orders the use before the release.
pub(super) fn use_happens_before_release() {
    check_stream(2, |file, stream| {
        race(|| stream.get().map(|socket| socket.as_fd().as_raw_fd()).ok(), || stream.close().unwrap());
        assert!(!file.is_open());
    });
}

pub(super) fn one_of_two_closes_succeeds() {
    check_stream(2, |file, stream| {
        let (first, second) = race(|| stream.close().is_ok(), || stream.close().is_ok());
        assert!(first != second && !file.is_open());
    });
}

pub(super) fn earlier_deadline_interrupts_reader() {
    check_stream(2, |_, stream| {
        let set_deadline = || stream.io_state().unwrap().set_deadline(Direction::Read, Some(clock::now_instant()));
        assert_eq!(race(|| read_byte(stream), set_deadline).0.unwrap_err().kind(), ErrorKind::TimedOut);
    });
}

pub(super) fn cancelled_context_interrupts_reader() {
    check_stream(2, |_, stream| {
        let context = Context::background().with_cancel();
        let _guard = stream.cancel_on(&context);
        assert_eq!(race(|| read_byte(stream), || context.cancel()).0.unwrap_err().kind(), ErrorKind::Other);
    });
}

/// Only the write lock orders the accesses to `written`.
fn write_byte(stream: &Stream, written: &Data) -> io::Result<usize> {
    stream.get()?.write_whole(1, |_, _| {
        written.increment();
        // A point of preemption while the lock is held.
        AtomicBool::new(false).store(true, Relaxed);
        Ok(1)
    })
}

pub(super) fn write_lock_excludes_and_hands_off() {
    check_stream(1, |_, stream| {
        let written = Data::new(0);
        let write = || write_byte(stream, &written).unwrap();
        race(|| write() + write(), write);
        assert_eq!(written.get(), 3);
    });
}

pub(super) fn write_lock_skips_timed_out_writer() {
    check_stream(1, |_, stream| {
        let (written, io_state) = (Data::new(0), stream.io_state().unwrap());
        io_state.set_timeout(Direction::Write, Some(TIMEOUT)).unwrap();
        let write = || write_byte(stream, &written).unwrap_or(0);
        let (first, second) = race(write, write);
        assert_eq!(write(), 1, "the lock was leaked");
        assert_eq!(written.get() as usize, first + second + 1);
    });
}

pub(super) fn close_interrupts_writer_that_waits_for_lock() {
    check_stream(2, |_, stream| {
        let hold_lock = |_: &Socket, _| {
            Gate::default().wait();
            Ok(1)
        };
        prepare(|| start_waiter(move || _ = stream.get().unwrap().write_whole(1, hold_lock)));
        let (result, _) = race(|| write_byte(stream, &Data::new(0)), || stream.close().unwrap());
        assert!(is_closed(&result.unwrap_err()));
    });
}

/// A future's waker is called by a task, so these models have a worker, which also polls the shard.
fn check_future(bound: usize, model: fn(&'static File, &'static Stream)) {
    check(bound, move || {
        disable_drop_order_check();
        let (file, stream) = prepare(|| {
            start_workers(1, 1);
            open_stream()
        });
        model(file, stream);
    });
}

fn read_byte_async(stream: &Stream) -> impl Future<Output = io::Result<usize>> + Unpin {
    AsyncCall::create_future(|state, context| stream.poll_with(state, context, Direction::Read, |socket| socket.read(1)))
}

fn assert_pending(future: &mut (impl Future + Unpin), waker: &Waker) {
    assert!(Pin::new(future).poll(&mut task::Context::from_waker(waker)).is_pending());
}

pub(super) fn future_misses_no_edge() {
    check_future(2, |file, stream| {
        prepare(|| assert_pending(&mut read_byte_async(stream), Waker::noop()));
        let receive = || {
            file.receive_bytes(1);
            poll_shard();
        };
        assert_eq!(race(|| block_on(read_byte_async(stream)), receive).0.unwrap(), 1);
    });
}

pub(super) fn unpolled_future_leaves_event_to_reader() {
    check_future(1, |file, stream| {
        let mut future = read_byte_async(stream);
        prepare(|| assert_pending(&mut future, Waker::noop()));
        assert_eq!(race(|| read_byte(stream), || file.receive_bytes(1)).0.unwrap(), 1);
    });
}

pub(super) fn close_wakes_future() {
    check_future(1, |_, stream| {
        assert!(is_closed(&race(|| block_on(read_byte_async(stream)), || stream.close().unwrap()).0.unwrap_err()));
    });
}

pub(super) fn event_deadline_and_drop_release_waker_once() {
    struct CountedWaker;
    #[expect(clippy::manual_noop_waker, reason = "the model counts its references")]
    impl Wake for CountedWaker {
        fn wake(self: Arc<Self>) {}
    }
    check_future(1, |file, stream| {
        let (mut future, waker) = (read_byte_async(stream), Arc::new(CountedWaker));
        stream.io_state().unwrap().set_timeout(Direction::Read, Some(Duration::from_millis(1))).unwrap();
        assert_pending(&mut future, &waker.clone().into());
        file.receive_bytes(1);
        advance_clock(clock::MILLISECOND);
        drop(future);
        wait_until_quiescent();
        assert_eq!(Arc::strong_count(&waker), 1);
    });
}

pub(super) fn unlock_wakes_future_that_writes() {
    check_future(2, |_, stream| {
        let (written, gate) = (leak(Data::new(0)), leak(Gate::default()));
        let write = move |_: &Socket| {
            written.increment();
            Ok(1)
        };
        let hold_lock = move |socket: &Socket, _| {
            gate.wait();
            write(socket)
        };
        prepare(|| start_waiter(move || _ = stream.get().unwrap().write_whole(1, hold_lock)));
        gate.open();
        block_on(AsyncCall::create_future(|state, context| stream.poll_write(state, context, write))).unwrap();
        assert_eq!(written.get(), 2);
    });
}

pub(super) fn shard_with_descriptor_stays_in_active_mask() {
    check(2, || {
        let (socket, source) = (Socket::open(leak(File::default())), leak(Source::new()));
        let fd = socket.as_fd().as_raw_fd();
        prepare(|| {
            start_runtime(1);
            netpoll::register(0, fd, source).unwrap();
            netpoll::deregister(0, Some(fd));
            // The next poll clears the bit.
            (0..netpoll::MAX_UNUSED_POLLS).for_each(|_| poll_shard());
        });
        race(poll_shard, || netpoll::register(0, fd, source).unwrap());
        assert_eq!(netpoll::get_active_shard_mask(), 1);
    });
}

pub(super) fn poller_wakes_task_for_event() {
    check(1, || {
        disable_drop_order_check();
        let (file, gate) = prepare(|| {
            start_workers(1, 1);
            let (file, stream) = open_stream();
            (file, start_gated_task(|| read_and_complete(stream)))
        });
        gate.open();
        file.receive_bytes(1);
        assert_completed(1);
    });
}
