//! Operations on one channel.

use crate::common::*;
use runtime::chan::{self, RecvError, RecvTimeoutError, SendError, SendTimeoutError, TryRecvError, TrySendError};
use std::time::{Duration, Instant};

#[test]
fn buffer_holds_exactly_its_capacity() {
    run_in_task(|| {
        for capacity in [0, 1, 2, 7, 100] {
            let (tx, rx) = chan::bounded(capacity);
            assert_eq!((tx.capacity(), rx.try_recv()), (Some(capacity), Err(TryRecvError::Empty)));
            (0..capacity).for_each(|value| tx.try_send(value).unwrap());
            assert_eq!((rx.len(), rx.is_full(), tx.try_send(9)), (capacity, true, Err(TrySendError::Full(9))));
            assert!(rx.try_iter().eq(0..capacity));
            assert!(tx.is_empty());
        }
        let (tx, rx) = chan::unbounded();
        (0..50_000).for_each(|value| tx.try_send(value).unwrap());
        assert_eq!((rx.capacity(), rx.is_full()), (None, false));
        assert!(rx.try_iter().eq(0..50_000));
    });
}

#[test]
fn closed_channel_drains_and_then_always_fails() {
    run_in_task(|| {
        for by_sender in [true, false] {
            let (tx, rx) = chan::bounded(3);
            (1..=2).for_each(|value| tx.send(value).unwrap());
            (0..2).for_each(|_| if by_sender { tx.close() } else { rx.close() });
            assert_eq!((tx.send(3), tx.try_send(4)), (Err(SendError(3)), Err(TrySendError::Disconnected(4))));
            assert_eq!(tx.send_timeout(5, HOUR), Err(SendTimeoutError::Disconnected(5)));
            assert!(rx.is_closed() && rx.iter().eq(1..=2));
            assert_eq!((rx.recv(), rx.try_recv()), (Err(RecvError), Err(TryRecvError::Disconnected)));
            assert_eq!(rx.recv_timeout(HOUR), Err(RecvTimeoutError::Disconnected));
        }
    });
}

#[test]
fn closing_wakes_every_waiter_and_senders_keep_their_values() {
    run_with_one_proc(|| {
        let ((tx, rx), (other_tx, other_rx)) = (chan::bounded(0), chan::bounded::<u8>(0));
        let senders =
            [1, 2, 3].map(|value| (value, tx.clone())).map(|(value, tx)| spawn_until_blocked(move || tx.send(value)));
        let receivers = [(); 3].map(|()| other_rx.clone()).map(|rx| spawn_until_blocked(move || rx.recv()));
        drop((rx, other_tx));
        assert_eq!(senders.map(|task| task.join().unwrap()), [1, 2, 3].map(|value| Err(SendError(value))));
        assert_eq!(receivers.map(|task| task.join().unwrap()), [Err(RecvError); 3]);
    });
}

#[test]
fn last_receiver_drops_the_buffer_outside_the_lock() {
    struct Message(#[expect(dead_code)] Token, chan::Sender<Message>);
    impl Drop for Message {
        fn drop(&mut self) {
            runtime::time::sleep(Duration::from_micros(10));
            assert!(self.1.is_closed());
        }
    }
    run_in_task(|| {
        let ((tx, rx), drops) = (chan::unbounded(), DropCounter::default());
        (0..3).for_each(|_| tx.send(Message(drops.token(), tx.clone())).unwrap());
        drop(rx.clone());
        assert_eq!(drops.count(), 0);
        drop(rx);
        assert_eq!(drops.count(), 3);
    });
}

#[test]
fn timeouts_are_never_early_and_dequeue_their_waiter() {
    run_in_task(|| {
        for caller_kind in CallerKind::ALL {
            caller_kind.start(|| {
                let ((tx, rx), start) = (chan::bounded(0), Instant::now());
                assert_eq!(tx.send_timeout(1, SHORT_DELAY), Err(SendTimeoutError::Timeout(1)));
                assert_eq!(rx.recv_timeout(SHORT_DELAY), Err(RecvTimeoutError::Timeout));
                assert!(start.elapsed() >= 2 * SHORT_DELAY);
                assert_eq!(tx.send_deadline(2, start), Err(SendTimeoutError::Timeout(2)));
                assert_eq!(rx.recv_deadline(start), Err(RecvTimeoutError::Timeout));
                runtime::go(move || tx.send_timeout(3, Duration::MAX).unwrap());
                assert_eq!(rx.recv_timeout(Duration::MAX), Ok(3));
            })();
        }
    });
}

#[test]
fn never_stays_open_and_empty() {
    run_in_task(|| {
        let never = chan::never::<u8>();
        never.clone().close();
        assert_eq!(never.recv_timeout(SHORT_DELAY), Err(RecvTimeoutError::Timeout));
    });
}

#[test]
fn try_recv_racing_with_close_and_drain_never_reports_empty() {
    run_in_task(|| {
        for _ in 0..scale_count(3000) {
            let (tx, rx) = chan::bounded(1);
            tx.send(1).unwrap();
            let competitor = rx.clone();
            let competitor = runtime::spawn(move || competitor.try_recv());
            tx.close();
            let mut results = [rx.try_recv(), competitor.join().unwrap()];
            results.sort_by_key(Result::is_err);
            assert_eq!(results, [Ok(1), Err(TryRecvError::Disconnected)]);
        }
    });
}

#[test]
fn many_workers_pass_every_value_once() {
    run_in_task(|| {
        let (count, (jobs, inbox), (outbox, results)) = (scale_count(30_000), chan::bounded(69), chan::bounded(69));
        for _ in 0..23 {
            let (inbox, outbox) = (inbox.clone(), outbox.clone());
            runtime::go(move || inbox.iter().for_each(|value| outbox.send(value).unwrap()));
        }
        drop(outbox);
        runtime::go(move || (0..count).for_each(|value| jobs.send(value).unwrap()));
        let mut seen: Vec<usize> = results.into_iter().collect();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..count));
    });
}

#[test]
fn never_is_one_constant_channel() {
    static NEVER: chan::Receiver<u8> = chan::never();
    run_in_task(|| {
        assert!(NEVER.same_channel(&chan::never()) && !NEVER.same_channel(&chan::bounded(0).1));
        assert_eq!((NEVER.len(), NEVER.capacity(), NEVER.is_closed()), (0, Some(0), false));
        assert!(poll(&mut NEVER.recv_async(), std::task::Waker::noop()).is_pending());
        let mut select = chan::Select::new();
        let index = select.recv(&NEVER);
        select.remove(index);
        assert!(catch_panic_message(|| select.remove(index)).contains("no operation with index 0"));
    });
}

#[test]
fn iterators_are_debug_for_any_message_type() {
    struct NotDebug;
    let rx = chan::never::<NotDebug>();
    let text = format!("{:?} {:?} {:?}", rx.iter(), rx.try_iter(), rx.clone().into_iter());
    assert_eq!(text, "Iter(Receiver { .. }) TryIter(Receiver { .. }) IntoIter(Receiver { .. })");
}

#[test]
fn nearly_drained_buffer_returns_its_memory() {
    for capacity in [usize::MAX, 1 << 20] {
        run_with_one_proc(|| {
            let ((tx, rx), initial_bytes) = (chan::bounded(capacity), support::memory_bytes());
            (0..40_000).for_each(|number| tx.send([number; 256]).unwrap());
            assert!(rx.iter().take(39_990).map(|message| message[255]).eq(0..39_990));
            let growth_bytes = support::memory_bytes().saturating_sub(initial_bytes);
            assert!(growth_bytes < 8 << 20, "{growth_bytes} bytes remain of a 40 MB peak");
            assert!(rx.try_iter().map(|message| message[255]).eq(39_990..40_000));
        });
    }
}
