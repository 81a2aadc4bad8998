//! Deadlines, timeouts and contexts.

use crate::*;
use runtime::context::{self, Context};
use socket2::SockRef;
use std::sync::Arc;

#[test]
fn expired_deadline_fails_even_with_data_ready_until_it_is_cleared() {
    run_on_thread_and_task(|| {
        let (mut client, mut server) = connect_pair();
        client.write_all(b"x").unwrap();
        server.peek(&mut [0]).unwrap();
        server.set_read_deadline(Some(Instant::now())).unwrap();
        assert_eq!(get_error_kind(server.read(&mut [0])), ErrorKind::TimedOut);
        assert_transfers_data(&server, &client);

        server.set_read_deadline(None).unwrap();
        server.set_write_deadline(Some(Instant::now() - SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind(server.write(b"y")), ErrorKind::TimedOut);
        assert_eq!(server.read(&mut [0]).unwrap(), 1);
    });
}

#[test]
fn deadline_applies_to_waiting_calls() {
    run_on_thread_and_task(|| {
        let ((_client, server), listener) = (connect_pair(), bind_listener());
        server.set_deadline(Some(Instant::now() + HOUR)).unwrap();
        let [mut reading, mut writing] = [(); 2].map(|()| server.try_clone().unwrap());
        let accepting = listener.try_clone().unwrap();
        let calls = [
            spawn_until_blocked(move || (get_error_kind(reading.read(&mut [0])), Instant::now())),
            spawn_until_blocked(move || {
                (get_error_kind(writing.write_all(&vec![0; OVER_BUFFER_BYTES])), Instant::now())
            }),
            spawn_until_blocked(move || (get_error_kind(accepting.accept()), Instant::now())),
        ];
        let deadline = Instant::now() + SHORT_DELAY;
        server.set_deadline(Some(deadline)).unwrap();
        listener.set_deadline(Some(deadline)).unwrap();
        for (kind, ended) in calls.map(|call| call.join().unwrap()) {
            assert!(kind == ErrorKind::TimedOut && ended >= deadline);
        }
    });
}

#[runtime::test(virtual_time, timeout = "60s", leak_check)]
fn postponed_deadline_does_not_fire() {
    for later in [None, Some(Instant::now() + HOUR)] {
        let (mut client, server) = connect_pair();
        let (mut reading, first) = (server.try_clone().unwrap(), Instant::now() + 5 * SHORT_DELAY);
        server.set_deadline(Some(first)).unwrap();
        let reader = runtime::spawn(move || reading.read(&mut [0]));
        runtime::time::sleep(SHORT_DELAY);
        server.set_deadline(later).unwrap();
        runtime::time::sleep_until(first + SHORT_DELAY);
        client.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 1);
    }
}

#[test]
fn timeouts_are_as_with_std() {
    run_on_thread_and_task(|| {
        let (mut client, mut server) = connect_pair();
        assert_eq!(get_error_kind(server.set_read_timeout(Some(Duration::ZERO))), ErrorKind::InvalidInput);
        server.try_clone().unwrap().set_read_timeout(Some(SHORT_DELAY)).unwrap();
        assert_eq!((server.read_timeout().unwrap(), server.write_timeout().unwrap()), (Some(SHORT_DELAY), None));
        for _ in 0..2 {
            let start = Instant::now();
            assert_eq!(get_error_kind(server.read(&mut [0])), ErrorKind::WouldBlock);
            assert!(start.elapsed() >= SHORT_DELAY);
        }
        server.set_read_timeout(Some(Duration::MAX)).unwrap();
        assert_transfers_data(&client, &server);

        server.set_write_timeout(Some(SHORT_DELAY)).unwrap();
        let sent = server.write(&generate_pattern(OVER_BUFFER_BYTES)).unwrap();
        drop(server);
        let mut received = Vec::new();
        client.read_to_end(&mut received).unwrap();
        assert!(sent < OVER_BUFFER_BYTES && received == generate_pattern(sent));
    });
}

/// After a short read the next one waits for an event, which here cannot arrive before the timeout.
#[test]
fn buffered_data_is_read_despite_the_shortest_timeout() {
    run_on_thread_and_task(|| {
        let (mut client, mut server) = connect_pair();
        client.set_nodelay(true).unwrap();
        server.set_read_timeout(Some(SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind(server.read(&mut [0])), ErrorKind::WouldBlock);
        for _ in 0..200 {
            client.write_all(b"x").unwrap();
            server.set_read_timeout(None).unwrap();
            server.peek(&mut [0]).unwrap();
            server.set_read_timeout(Some(Duration::from_nanos(1))).unwrap();
            assert_eq!(server.read(&mut [0; 8]).unwrap(), 1);
        }
    });
}

#[test]
fn connecting_to_a_full_backlog_can_time_out_or_be_cancelled() {
    run_on_thread_and_task(|| {
        let listener = bind_listener();
        let address = listener.local_addr().unwrap();
        SockRef::from(&listener).listen(0).unwrap();
        let queued = TcpStream::connect_timeout(&address, HOUR).unwrap();
        assert_eq!(queued.write_timeout().unwrap(), None);

        assert_eq!(get_error_kind(TcpStream::connect_timeout(&address, Duration::ZERO)), ErrorKind::InvalidInput);
        assert_eq!(get_error_kind(TcpStream::connect_timeout(&address, SHORT_DELAY)), ErrorKind::TimedOut);
        let context = Context::background().with_timeout(SHORT_DELAY);
        assert_eq!(get_error_kind(TcpStream::connect_context(address, &context)), ErrorKind::TimedOut);
    });
}

#[test]
fn cancelled_context_interrupts_calls_while_its_guard_lives() {
    run_on_thread_and_task(|| {
        let (client, server) = connect_pair();
        let (server, parent) = (Arc::new(server), Context::background().with_cancel());
        // Nothing but the guard keeps the child.
        let (guard, _idle) = (server.cancel_on(&parent.with_cancel()), server.cancel_on(&Context::background()));
        let reading = server.clone();
        let reader = spawn_until_blocked(move || (&*reading).read(&mut [0]));
        parent.cancel();
        for result in [reader.join().unwrap(), (&*server).write(b"x")] {
            assert_eq!(result.unwrap_err().downcast::<context::Error>().unwrap(), context::Error::Cancelled);
        }

        let late = server.cancel_on(&parent);
        drop(guard);
        assert!((&*server).write(b"x").is_err());
        drop(late);
        assert_transfers_data(&client, &*server);
    });
}

#[test]
fn cancellation_racing_with_guard_drop_has_no_lasting_effect() {
    run_on_thread_and_task(|| {
        let (client, server) = connect_pair();
        for _ in 0..500 {
            let context = Context::background().with_cancel();
            let guard = server.cancel_on(&context);
            let canceller = runtime::spawn(move || context.cancel());
            runtime::yield_now();
            drop(guard);
            canceller.join().unwrap();
            assert_transfers_data(&client, &server);
        }
    });
}
