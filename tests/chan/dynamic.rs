//! `Select`.

use crate::common::*;
use runtime::chan::{self, ReadyTimeoutError, RecvError, Select, SelectTimeoutError, TryReadyError, TrySelectError};
use std::time::Instant;

#[test]
fn select_receives_from_many_channels_until_all_have_closed() {
    run_in_task(|| {
        let start = |index: usize| {
            let (tx, rx) = chan::bounded(index % 3);
            runtime::go(move || (0..5).for_each(|value| tx.send(value).unwrap()));
            rx
        };
        let mut receivers = Vec::from_iter((0..70).map(start));
        let (mut select, mut next) = (Select::new(), [0; 70]);
        assert!(receivers.iter().map(|rx| select.recv(rx)).eq(0..70));
        for _ in 0..70 * 6 {
            let operation = select.select();
            let index = operation.index();
            match operation.recv(&receivers[index]) {
                Ok(value) => assert_eq!(value, next[index]),
                Err(RecvError) => select.remove(index),
            }
            next[index] += 1;
        }
        assert_eq!((next, select.try_ready()), ([6; 70], Err(TryReadyError)));
        // The borrows have ended, although `select` is still in scope.
        receivers.clear();
    });
}

#[test]
fn select_mixes_sends_and_receives_of_different_types() {
    run_in_task(|| {
        for (caller_kind, capacity) in CallerKind::ALL.into_iter().zip([0, 1, 0]) {
            let ((numbers, from_numbers), (words, from_words)) = (chan::bounded(capacity), chan::bounded(0));
            let peer = caller_kind.start(move || (from_numbers.recv(), words.send(String::from("word"))));
            let mut select = Select::new();
            let (send, receive) = (select.send(&numbers), select.recv(&from_words));
            let operation = select.select_timeout(HOUR).unwrap();
            assert_eq!((operation.index(), operation.send(&numbers, 7)), (send, Ok(())));
            select.remove(send);
            let operation = select.clone().select();
            assert_eq!((operation.index(), operation.recv(&from_words).as_deref()), (receive, Ok("word")));
            assert_eq!(peer(), (Ok(7), Ok(())));
        }
    });
}

#[test]
fn select_times_out_when_nothing_is_ready() {
    run_in_task(|| {
        let (never, mut select) = (chan::never::<u8>(), Select::new());
        for _ in 0..2 {
            let start = Instant::now();
            assert_eq!((select.try_select().err(), select.try_ready()), (Some(TrySelectError), Err(TryReadyError)));
            assert_eq!(select.select_timeout(SHORT_DELAY).err(), Some(SelectTimeoutError));
            assert_eq!(select.select_deadline(start + 2 * SHORT_DELAY).err(), Some(SelectTimeoutError));
            assert_eq!(select.ready_timeout(SHORT_DELAY), Err(ReadyTimeoutError));
            assert_eq!(select.ready_deadline(start + 4 * SHORT_DELAY), Err(ReadyTimeoutError));
            assert!(start.elapsed() >= 4 * SHORT_DELAY);
            select.recv(&never);
        }
    });
}

#[test]
fn biased_select_keeps_its_order_after_a_removal() {
    run_in_task(|| {
        let (tx, _rx) = chan::unbounded();
        let (mut biased, mut fair) = (Select::new_biased(), Select::new());
        (0..3).for_each(|_| _ = (biased.send(&tx), fair.send(&tx)));
        biased.remove(0);
        for _ in 0..50 {
            let operation = biased.select();
            assert_eq!((biased.ready(), operation.index(), operation.send(&tx, ())), (1, 1, Ok(())));
        }
        assert!((0..3).all(|index| (0..1000).any(|_| fair.ready() == index)));
    });
}

#[test]
fn ready_wakes_every_watcher_and_takes_nothing() {
    run_with_one_proc(|| {
        let (tx, rx) = chan::bounded(1);
        let watch = |sends: bool| {
            let (tx, rx) = (tx.clone(), rx.clone());
            spawn_until_blocked(move || {
                let (mut select, never) = (Select::new(), chan::never::<()>());
                _ = (select.recv(&never), if sends { select.send(&tx) } else { select.recv(&rx) });
                select.ready()
            })
        };
        let receivers = [false; 3].map(watch);
        tx.send(5).unwrap();
        assert_eq!(receivers.map(|task| task.join().unwrap()), [1; 3]);
        let senders = [true; 3].map(watch);
        assert_eq!(rx.try_recv(), Ok(5));
        assert_eq!((senders.map(|task| task.join().unwrap()), rx.len()), ([1; 3], 0));
    });
}

#[test]
fn ready_sees_the_other_side_of_an_unbuffered_channel() {
    run_with_one_proc(|| {
        let (tx, rx) = chan::bounded(0);
        let watcher = spawn_until_blocked(move || {
            let mut select = Select::new();
            select.recv(&rx);
            [(); 2].map(|()| (select.ready(), rx.try_recv().ok()))
        });
        tx.send(1).unwrap();
        drop(tx);
        assert_eq!(watcher.join().unwrap(), [(0, Some(1)), (0, None)]);
    });
}

#[test]
fn misuse_panics_with_its_cause_and_releases_the_slot() {
    run_with_one_proc(|| {
        let ((tx, rx), (other, _kept)) = (chan::bounded(1), chan::bounded(1));
        let mut select = Select::new();
        assert!(catch_panic_message(|| select.select()).contains("no operations"));
        assert!(catch_panic_message(|| select.ready()).contains("no operations"));
        assert!(catch_panic_message(|| select.remove(0)).contains("no operation with index 0"));
        select.send(&tx);
        assert!(catch_panic_message(|| drop(select.select())).contains("without completing"));
        assert!(catch_panic_message(|| select.select().send(&other, "text")).contains("not the channel end"));
        assert!(catch_panic_message(|| select.select().recv(&rx)).contains("not the channel end"));
        assert_eq!((tx.try_send(1), rx.try_recv()), (Ok(()), Ok(1)));
    });
}
