//! Several tasks that wait on one descriptor.

use crate::*;
use nix::sys::eventfd::{EfdFlags, EventFd};
use runtime::context::Context;
use runtime::io::Pollable;
use runtime::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn create_semaphore() -> Arc<Pollable<EventFd>> {
    Arc::new(Pollable::new(EventFd::from_flags(EfdFlags::EFD_SEMAPHORE).unwrap()).unwrap())
}

#[test]
fn event_wakes_one_waiter() {
    const WAITER_COUNT: usize = 100;
    support::run_with_proc_counts(&[1], || {
        runtime::run(|| {
            let (semaphore, attempt_count) = (create_semaphore(), Arc::new(AtomicUsize::new(0)));
            let (sender, receiver) = runtime::chan::unbounded();
            for _ in 0..WAITER_COUNT {
                let (semaphore, attempt_count, sender) = (semaphore.clone(), attempt_count.clone(), sender.clone());
                runtime::go(move || {
                    let result = semaphore.read_with(|semaphore| {
                        attempt_count.fetch_add(1, Relaxed);
                        Ok(semaphore.read()?)
                    });
                    sender.send(result.unwrap()).unwrap();
                });
            }
            while attempt_count.load(Relaxed) < WAITER_COUNT {
                runtime::time::sleep(SHORT_DELAY);
            }
            for _ in 0..WAITER_COUNT {
                semaphore.get_ref().unwrap().write(1).unwrap();
                assert_eq!(receiver.recv(), Ok(1));
                // Any other waiter that was woken makes its attempt now, and finds nothing.
                runtime::time::sleep(Duration::from_millis(1));
            }
            // Each waiter makes two attempts. Waking all waiters would take over 5,000.
            assert!(attempt_count.load(Relaxed) <= 3 * WAITER_COUNT, "{attempt_count:?} attempts");
        });
    });
}

#[test]
fn data_left_by_one_reader_wakes_the_next() {
    run_on_thread_and_task(|| {
        let (mut client, server) = connect_pair();
        let server = Arc::new(server);
        let readers = [(); 5].map(|()| {
            let server = server.clone();
            spawn_until_blocked(move || (&*server).read(&mut [0]).unwrap())
        });
        client.write_all(&[0; 5]).unwrap();
        assert_eq!(readers.map(|reader| reader.join().unwrap()), [1; 5]);
    });
}

#[test]
fn event_passes_waiters_that_refuse_it_fail_or_panic() {
    run_on_thread_and_task(|| {
        let semaphore = create_semaphore();
        let reactions: [fn() -> io::Error; 3] =
            [|| ErrorKind::WouldBlock.into(), || ErrorKind::Other.into(), || std::panic::resume_unwind(Box::new(()))];
        let [refusing, failing, panicking] = reactions.map(|react| {
            let (semaphore, mut is_first) = (semaphore.clone(), true);
            spawn_until_blocked(move || {
                semaphore.read_with::<()>(|_| {
                    Err(if std::mem::take(&mut is_first) { ErrorKind::WouldBlock.into() } else { react() })
                })
            })
        });
        let shared = semaphore.clone();
        let reader = spawn_until_blocked(move || shared.read_with(|semaphore| Ok(semaphore.read()?)));
        semaphore.get_ref().unwrap().write(1).unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 1);
        // A waiter that enqueued late may need an event of its own.
        semaphore.get_ref().unwrap().write(1).unwrap();
        assert_eq!(get_error_kind(failing.join().unwrap()), ErrorKind::Other);
        assert!(panicking.join().is_err());
        semaphore.close().unwrap();
        assert_closed(refusing.join().unwrap());
    });
}

#[test]
fn event_survives_a_racing_timeout_cancellation_or_close_of_the_first_waiter() {
    run_on_thread_and_task(|| {
        for round in 0..90 {
            let (mut writer, reader) = UnixStream::pair().unwrap();
            let (first, context) = (Arc::new(reader.try_clone().unwrap()), Context::background().with_cancel());
            let guard = reader.cancel_on(&context);
            let delay = Duration::from_micros(500);
            reader.set_read_timeout((round % 3 == 0).then_some(delay)).unwrap();
            let shared = first.clone();
            let first_reader = runtime::spawn(move || (&*shared).read(&mut [0]).unwrap_or(0));
            runtime::time::sleep(delay / 2);
            reader.set_read_timeout(None).unwrap();
            // Its errors are from the context, whose guard is about to be dropped.
            let second_reader = runtime::spawn(move || while (&reader).read(&mut [0]).is_err() {});
            runtime::time::sleep(delay * round / 90);
            writer.write_all(&[0; 2]).unwrap();
            match round % 3 {
                1 => context.cancel(),
                2 => first.close().unwrap(),
                _ => {}
            }
            drop(guard);
            second_reader.join().unwrap();
            assert!(first_reader.join().unwrap() <= 1);
        }
    });
}

#[test]
fn clone_keeps_waiting_after_the_registered_descriptor_is_dropped() {
    run_on_thread_and_task(|| {
        let (mut client, mut server) = connect_pair();
        server.set_read_timeout(Some(SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind(server.read(&mut [0])), ErrorKind::WouldBlock);
        server.set_read_timeout(None).unwrap();
        let mut clone = server.try_clone().unwrap();
        let reader = spawn_until_blocked(move || clone.read(&mut [0]).unwrap());
        drop(server);
        runtime::time::sleep(SHORT_DELAY);
        client.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap(), 1);
    });
}

/// Asserts that the frames of 8 tasks, each of which calls `write_frame` once, arrive whole.
fn assert_frames_arrive_whole(mut reader: impl Read, write_frame: impl Fn(&[u8]) + Send + Sync + 'static) {
    const FRAME_SIZE: usize = 1 << 20;
    let write_frame = Arc::new(write_frame);
    for marker in 0..8 {
        let write_frame = write_frame.clone();
        runtime::go(move || write_frame(&vec![marker; FRAME_SIZE]));
    }
    let (mut frame, mut markers) = (vec![0; FRAME_SIZE], Vec::new());
    for _ in 0..8 {
        reader.read_exact(&mut frame).unwrap();
        assert!(frame == vec![frame[0]; FRAME_SIZE]);
        markers.push(frame[0]);
    }
    markers.sort_unstable();
    assert_eq!(markers, [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn writes_on_clones_do_not_interleave() {
    run_on_thread_and_task(|| {
        let (reader, writer) = UnixStream::pair().unwrap();
        assert_frames_arrive_whole(reader, move |frame| {
            assert_eq!(writer.try_clone().unwrap().write(frame).unwrap(), frame.len());
        });
    });
}

#[test]
fn pollable_writes_do_not_interleave() {
    run_on_thread_and_task(|| {
        let (reader, writer) = io::pipe().unwrap();
        let writer = Pollable::new(writer).unwrap();
        assert_frames_arrive_whole(Pollable::new(reader).unwrap(), move |frame| (&writer).write_all(frame).unwrap());
        let (reader, writer) = UnixStream::pair().unwrap();
        let writer = Pollable::new(writer.into_std().unwrap()).unwrap();
        assert_frames_arrive_whole(reader, move |frame| (&writer).write_all(frame).unwrap());
    });
}

#[test]
fn write_behind_another_ends_by_timeout_or_close_and_later_ones_keep_their_order() {
    run_on_thread_and_task(|| {
        let (writer, reader) = UnixStream::pair().unwrap();
        let spawn_write = |bytes: Vec<u8>| {
            let clone = Arc::new(writer.try_clone().unwrap());
            (clone.clone(), spawn_until_blocked(move || (&*clone).write(&bytes)))
        };
        let (_, first) = spawn_write(vec![b'a'; 1 << 20]);
        reader.peek(&mut [0]).unwrap();
        let (clone, closed) = spawn_write(b"closed".to_vec());
        let (_, last) = spawn_write(b"z".to_vec());
        clone.close().unwrap();
        assert_closed(closed.join().unwrap());
        writer.set_write_timeout(Some(SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind((&writer).write(b"late")), ErrorKind::WouldBlock);
        drop(writer);
        assert!(io::read_to_string(reader).unwrap() == "a".repeat(1 << 20) + "z");
        assert_eq!([first, last].map(|write| write.join().unwrap().unwrap()), [1 << 20, 1]);
    });
}

/// A list with linear operations would take over 10^10 steps, and so exceed the timeout.
#[runtime::test(timeout = "60s")]
fn cancel_on_handles_many_guards() {
    let ((client, server), context) = (connect_pair(), Context::background().with_cancel());
    let guards = Vec::from_iter((0..200_000).map(|_| server.cancel_on(&context)));
    context.cancel();
    assert_eq!(get_error_kind((&server).write(b"x")), ErrorKind::Other);
    drop(guards);
    assert_transfers_data(client, server);
}
