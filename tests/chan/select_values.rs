//! `send` cases whose value is a variable or a literal, which the channel gets before the wait.

// The expansion contains an `unsafe` block, which must not count as the caller's.
#![forbid(unsafe_code)]

use crate::common::*;
use runtime::chan::{self, Receiver, SendError};
use runtime::select;
use std::fmt::Display;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

static IDLE: Receiver<()> = chan::never();

#[test]
fn waiting_selects_deliver_in_fifo_order() {
    run_with_one_proc(|| {
        for capacity in [0, 1, 2, 4, 16] {
            let (tx, rx) = chan::bounded(capacity);
            (0..capacity).for_each(|number| tx.send(number.to_string()).unwrap());
            for number in capacity..capacity + 9 {
                let (tx, text) = (tx.clone(), number.to_string());
                spawn_until_blocked(move || match number % 3 {
                    0 => select! { send(tx, text) -> sent => sent, recv(IDLE) -> _ => unreachable!() },
                    1 => select! { send(tx, text) -> sent => sent, default(HOUR) => unreachable!() },
                    _ => tx.send(text),
                });
            }
            let expected = Vec::from_iter((0..capacity + 9).map(|number| number.to_string()));
            assert_eq!(Vec::from_iter(rx.try_iter()), expected, "capacity {capacity}");
        }
    });
}

#[test]
fn receive_does_not_wait_for_the_sender_to_run() {
    fn receive_from_parked_sender<T: Send + 'static>(send: fn(chan::Sender<T>)) -> T {
        let (tx, rx) = chan::bounded(0);
        let sender = spawn_until_blocked(move || send(tx));
        let preemption_count = runtime::metrics().preemptions;
        let value = rx.try_recv().unwrap();
        assert!(!sender.is_finished() || runtime::metrics().preemptions > preemption_count, "the sender ran first");
        sender.join().unwrap();
        value
    }
    macro_rules! check_variable {
        ($message:ty, $value:expr) => {
            receive_from_parked_sender::<$message>(|tx| {
                let value = $value;
                select! { send(tx, value) -> sent => sent.unwrap() }
            })
        };
    }
    macro_rules! check_literal {
        ($message:ty, $value:expr) => {
            receive_from_parked_sender::<$message>(|tx| select! { send(tx, $value) -> sent => sent.unwrap() })
        };
    }
    run_with_one_proc(|| {
        assert_eq!(check_variable!(u8, 7), 7);
        assert_eq!(check_variable!(&str, "text"), "text");
        assert_eq!(check_variable!(Vec<u8>, vec![1, 2]), [1, 2]);
        assert_eq!(check_variable!(&mut u8, Box::leak(Box::new(3))), &3);
        assert_eq!(check_variable!(Box<dyn Display + Send>, Box::new(4)).to_string(), "4");
        assert_eq!(check_variable!(fn() -> u8, || 5)(), 5);
        assert_eq!(check_literal!(i64, -1), -1);
        assert_eq!(check_literal!(&[u8], b"ab"), b"ab");
        assert_eq!(check_literal!(Option<String>, None), None);
        check_literal!((), ());
    });
}

#[test]
fn variable_is_dropped_once_on_every_outcome() {
    run_with_one_proc(|| {
        for outcome in ["first", "second", "closed", "cancelled", "timeout"] {
            let ((first, first_rx), (second, second_rx)) = (chan::bounded(0), chan::bounded(0));
            let ((cancel, cancelled), drops) = (chan::bounded::<()>(0), DropCounter::default());
            let (token, timeout) = (drops.token(), if outcome == "timeout" { SHORT_DELAY } else { HOUR });
            let send = move || {
                select! {
                    send(first, token) -> sent => sent.err().map(SendError::into_inner),
                    send(second, token) -> sent => sent.err().map(SendError::into_inner),
                    recv(cancelled) -> _ => Some(token),
                    default(timeout) => Some(token),
                }
            };
            let task = if outcome == "timeout" { runtime::spawn(send) } else { spawn_until_blocked(send) };
            let mut received = None;
            match outcome {
                "first" => received = first_rx.recv().ok(),
                "second" => received = second_rx.recv().ok(),
                "closed" => first_rx.close(),
                "cancelled" => cancel.close(),
                _ => {}
            }
            let unsent = task.join().unwrap();
            assert_eq!((drops.count(), received.is_some()), (0, unsent.is_none()), "{outcome}");
            drop((received, unsent));
            assert_eq!((drops.count(), drops.reference_count()), (1, 0), "{outcome}");
        }
    });
}

#[test]
fn receiver_may_drop_a_value_that_owns_another_case_channel() {
    run_with_one_proc(|| {
        let (tx, rx) = chan::bounded::<Receiver<u8>>(0);
        let job = chan::after(HOUR);
        let (timer_tx, timer_rx) = chan::bounded(0);
        let (cancel, cancelled) = chan::bounded(0);
        let senders = [
            spawn_until_blocked(move || select! { send(tx, cancelled) -> _ => true, recv(cancelled) -> _ => false }),
            spawn_until_blocked(move || select! { send(timer_tx, job) -> _ => true, recv(job) -> _ => false }),
        ];
        drop((rx.recv(), timer_rx.recv(), cancel));
        // These would reuse the memory of a channel that was freed early, and make its lock look held.
        let _blocks = Vec::from_iter((64..512).step_by(8).flat_map(|size| [(); 4].map(|()| vec![1_u8; size])));
        assert_eq!(senders.map(|task| task.join().unwrap()), [true; 2]);
    });
}

#[test]
fn user_code_in_a_value_runs_only_for_the_chosen_case() {
    static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            CALL_COUNT.fetch_add(1, SeqCst);
        }
    }
    impl Deref for Counted {
        type Target = str;
        fn deref(&self) -> &str {
            CALL_COUNT.fetch_add(1, SeqCst);
            "text"
        }
    }
    run_in_task(|| {
        let reference: &Counted = Box::leak(Box::new(Counted));
        let ((units, _unit_rx), (texts, text_rx)) = (chan::bounded(0), chan::bounded::<&str>(1));
        for is_sent in [true, false] {
            let result = select! {
                send(units, Counted) -> _ => unreachable!(),
                send(texts, reference) -> _ => true,
                default => false,
            };
            assert_eq!((result, CALL_COUNT.load(SeqCst)), (is_sent, 1));
        }
        assert_eq!(text_rx.recv(), Ok("text"));
    });
}

#[test]
fn mutable_reference_is_reborrowed() {
    run_in_task(|| {
        let mut numbers = vec![1];
        let reference = &mut numbers;
        {
            let (vectors, vector_rx) = chan::bounded::<&mut Vec<u8>>(1);
            let (slices, _slice_rx) = chan::bounded::<&mut [u8]>(0);
            select! { send(vectors, reference) -> _ => {}, send(slices, reference) -> _ => unreachable!() }
            vector_rx.recv().unwrap().push(2);
        }
        reference.push(3);
        assert_eq!(numbers, [1, 2, 3]);
    });
}

#[test]
fn trait_in_scope_does_not_receive_the_offered_copy() {
    /// Method resolution prefers a trait method that takes `&self` to an inherent one that takes `&mut self`.
    #[expect(dead_code)]
    trait Offer {
        fn offer<T>(&self, _value: T) {
            panic!("`select!` passed a bitwise copy to a trait method");
        }
    }
    impl<T> Offer for T {}

    run_in_task(|| {
        let (tx, rx) = chan::bounded(2);
        let number = 1;
        select! { send(tx, number) -> sent => sent.unwrap() }
        select! { send(tx, 2) -> sent => sent.unwrap() }
        assert_eq!(Vec::from_iter(rx.try_iter()), [1, 2]);
    });
}
