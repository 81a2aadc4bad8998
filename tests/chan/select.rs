//! `select!`.

use crate::common::*;
use runtime::chan::{self, __select, RecvError, SendError, TryRecvError};
use runtime::{select, select_biased};
use std::time::Instant;

#[test]
fn ready_cases_are_chosen_evenly() {
    run_in_task(|| {
        let ((a, from_a), (b, from_b), idle) = (chan::unbounded(), chan::unbounded(), chan::never::<()>());
        (0..10_000).for_each(|_| (a.send(()).unwrap(), b.send(()).unwrap()).0);
        let is_a = |_: &i32| select! { recv(idle) -> _ => panic!(), recv(idle) -> _ => panic!(), recv(from_a) -> _ => true, recv(from_b) -> _ => false };
        let count = (0..10_000).filter(is_a).count();
        // Ten standard deviations.
        assert!(count.abs_diff(5000) < 500, "{count}");
        assert_eq!((from_a.len(), from_b.len()), (10_000 - count, count));
        assert!((0..100).all(
            |_| select_biased! { recv(idle) -> _ => false, recv(from_b) -> _ => true, recv(from_a) -> _ => false }
        ));
    });
}

#[test]
fn default_is_not_taken_while_some_case_is_ready_at_every_instant() {
    run_in_task(|| {
        for _ in 0..scale_count(5000) {
            let ((a, from_a), (b, from_b)) = (chan::bounded(1), chan::bounded(1));
            a.send(()).unwrap();
            let competitor = from_a.clone();
            let task = runtime::spawn(
                move || select! { recv(competitor) -> _ => true, recv(from_b) -> _ => true, default => false },
            );
            _ = b.send(());
            _ = from_a.try_recv();
            assert!(task.join().unwrap());
        }
    });
}

#[test]
fn select_never_pairs_with_itself() {
    run_in_task(|| {
        let (tx, rx) = chan::bounded(0);
        let start = Instant::now();
        select! { send(tx, 0) -> _ => panic!(), recv(rx) -> _ => panic!(), default(SHORT_DELAY) => {} }
        assert!(start.elapsed() >= SHORT_DELAY);
        let pair = [1, 2].map(|own| {
            let (tx, rx) = (tx.clone(), rx.clone());
            let received = move |_: &usize| {
                select! {
                    send(tx, own) -> sent => sent.is_err(),
                    recv(rx) -> other => (assert_eq!(other, Ok(3 - own)), true).1,
                }
            };
            runtime::spawn(move || (0..scale_count(2000)).filter(received).count())
        });
        assert_eq!(pair.map(|task| task.join().unwrap()).iter().sum::<usize>(), scale_count(2000));
    });
}

#[test]
fn closed_channels_are_ready_and_an_empty_select_waits() {
    run_with_one_proc(|| {
        let (tx, rx) = chan::bounded(0);
        let (sender, empty) = (tx.clone(), spawn_until_blocked::<()>(|| select! {}));
        let waiting = spawn_until_blocked(move || select! { send(sender, 1) -> sent => sent });
        tx.close();
        assert_eq!(waiting.join().unwrap(), Err(SendError(1)));
        assert_eq!(select! { send(tx, 2) -> sent => sent, default => panic!() }, Err(SendError(2)));
        assert_eq!(select! { recv(rx) -> value => value, default => panic!() }, Err(RecvError));
        assert!(!empty.is_finished());
    });
}

#[test]
fn select_moves_only_the_chosen_value_and_bodies_may_break() {
    run_in_task(|| {
        let ((full, _kept), (tx, mut rx)) = (chan::bounded(0), chan::bounded(1));
        let text = String::from("once");
        select! { send(full, text) -> _ => panic!(), send(tx, text) -> sent => sent.unwrap() }
        let mut seen = Vec::new();
        loop {
            select! {
                recv(rx) -> text => {
                    seen.push(text);
                    rx = chan::never();
                    continue;
                }
                default => break,
            }
        }
        assert_eq!(seen, [Ok("once".to_owned())]);
    });
}

#[test]
fn panicking_value_releases_its_slot_to_the_next_sender() {
    run_with_one_proc(|| {
        for capacity in [0, 1] {
            let (tx, rx) = chan::bounded(capacity);
            (0..capacity).for_each(|value| tx.send(value).unwrap());
            let first = tx.clone();
            let first = spawn_until_blocked(move || select! { send(first, unwind("no value")) -> _ => {} });
            spawn_until_blocked(move || tx.send(capacity));
            assert!(rx.iter().eq(0..=capacity));
            assert!(first.join().is_err());
        }
    });
}

#[test]
fn receiver_keeps_waiting_after_a_panicking_value() {
    run_with_one_proc(|| {
        let (tx, rx) = chan::bounded(0);
        let receiver = spawn_until_blocked(move || rx.recv());
        assert_eq!(catch_panic_message(|| select! { send(tx, unwind("no value")) -> _ => {} }), "no value");
        tx.send(7).unwrap();
        assert_eq!(receiver.join().unwrap(), Ok(7));
    });
}

#[test]
fn value_is_returned_if_the_channel_closes_during_its_evaluation() {
    run_in_task(|| {
        let (tx, rx) = chan::bounded(1);
        assert_eq!(select! { send(tx, (rx.close(), 5).1) -> sent => sent }, Err(SendError(5)));
        assert_eq!(rx.try_recv(), Err(TryRecvError::Disconnected));
    });
}

#[test]
fn selects_with_unexpired_timeouts_leak_no_memory() {
    run_with_one_proc(|| {
        let (tx, rx) = chan::bounded(0);
        let (reply, replies) = chan::bounded(0);
        runtime::go(move || {
            while select! { recv(rx) -> ping => ping.is_ok(), default(HOUR) => false } {
                reply.send(()).unwrap()
            }
        });
        let rounds = |count: usize| {
            (0..count).for_each(|_| {
                (tx.send(()).unwrap(), select! { recv(replies) -> pong => pong.unwrap(), default(HOUR) => panic!() }).0
            })
        };
        rounds(100);
        let before = support::memory_bytes();
        rounds(scale_count(50_000));
        // A timer left behind would be at least 32 bytes a round.
        assert!(support::memory_bytes() < before + (1 << 20));
    });
}

/// The macro's building blocks are public, so safe code can use them out of order. That may leak, and nothing worse.
#[test]
fn misused_arms_drop_nothing_twice() {
    run_in_task(|| {
        let ((tx, rx), drops) = (chan::bounded(3), DropCounter::default());
        let run = |case: __select::Case<'_>| __select::run(&mut [case], __select::Wait::after(SHORT_DELAY), false);
        assert!(__select::SendArm::new(&tx).finish(drops.token()).is_err());
        assert!(__select::RecvArm::new(&rx).finish().is_err());
        let mut arm = __select::SendArm::new(&tx);
        assert_eq!([run(arm.case()), run(arm.case())], [Some(0); 2]);
        arm.finish(drops.token()).unwrap();
        tx.send(drops.token()).unwrap();
        let mut arm = __select::RecvArm::new(&rx);
        assert_eq!([run(arm.case()), run(arm.case()), run(arm.case())], [Some(0), Some(0), None]);
        drop(arm);
        assert_eq!((drops.count(), drops.reference_count()), (2, 1));
    });
}

#[test]
fn timer_channels_are_exported_as_in_crossbeam() {
    run_in_task(|| {
        let start = Instant::now();
        for timer in [chan::after(SHORT_DELAY), chan::at(start + SHORT_DELAY), chan::tick(SHORT_DELAY)] {
            select! {
                recv(timer) -> fired => assert!(fired.is_ok() && start.elapsed() >= SHORT_DELAY),
                recv(chan::after(HOUR)) -> _ => panic!(),
            }
        }
    });
}

#[runtime::test(timeout = "60s")]
fn value_that_is_not_sent_can_be_offered_again() {
    let (tx, rx) = runtime::chan::bounded(1);
    tx.send(String::from("first")).unwrap();
    let (token, mut drained_count) = (String::from("second"), 0);
    loop {
        runtime::select! {
            send(tx, token) -> sent => break sent.unwrap(),
            default => drained_count += rx.try_iter().count(),
        }
    }
    assert_eq!((drained_count, rx.recv().unwrap().as_str()), (1, "second"));
}

#[test]
fn waiting_select_chooses_among_duplicate_cases_at_random_unless_biased() {
    /// How often `select`, which has to wait, returns each index.
    fn count_choices(select: fn(chan::Receiver<()>) -> usize) -> [usize; 3] {
        let mut counts = [0; 3];
        for _ in 0..90 {
            let (tx, rx) = chan::bounded(0);
            let task = spawn_until_blocked(move || select(rx));
            tx.send(()).unwrap();
            counts[task.join().unwrap()] += 1;
        }
        counts
    }
    run_with_one_proc(|| {
        let counts = count_choices(|rx| select! { recv(rx) -> _ => 0, recv(rx) -> _ => 1, recv(rx) -> _ => 2 });
        // A fair choice fails this with a probability below 1e-14.
        assert!(!counts.contains(&0), "{counts:?}");
        let counts = count_choices(|rx| {
            // Enough cases that an unstable sort reorders them.
            let (mut select, (_tx, idle)) = (chan::Select::new_biased(), chan::bounded::<()>(0));
            (0..40).for_each(|_| _ = (select.recv(&rx), select.recv(&idle)));
            let operation = select.select();
            let index = operation.index();
            operation.recv(&rx).unwrap();
            index.min(2)
        });
        assert_eq!(counts, [90, 0, 0]);
    });
}

#[test]
fn tick_of_zero_is_always_ready() {
    run_in_task(|| {
        let ticks = chan::tick(std::time::Duration::ZERO);
        let is_always_ready =
            || (0..1000).all(|_| ticks.try_recv().is_ok() && select! { recv(ticks) -> _ => true, default => false });
        runtime::scope(|scope| {
            let competitor = scope.spawn(is_always_ready);
            assert!(is_always_ready() && competitor.join().unwrap());
        });
        assert!(ticks.recv().unwrap() <= Instant::now());
    });
}
