//! Buffered channels that one task uses in a loop, and another only occasionally.

use crate::common::*;
use runtime::chan;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use support::Child;

/// Long enough for the other workers to become idle.
const IDLE_INTERVAL: Duration = Duration::from_millis(1);

fn yield_for_idle_interval() {
    let start = Instant::now();
    yield_until(|| start.elapsed() > IDLE_INTERVAL);
}

#[test]
fn intermittent_contention_neither_loses_nor_duplicates_messages() {
    const TOKENS: usize = 8;
    run_in_task(|| {
        for caller_kind in CallerKind::ALL {
            let ((tx, rx), is_finished) = (chan::bounded(TOKENS), Arc::new(AtomicBool::new(false)));
            (0..TOKENS).for_each(|token| tx.send(token).unwrap());
            let (peer_tx, peer_rx, finished_flag) = (tx.clone(), rx.clone(), is_finished.clone());
            let join = caller_kind.start(move || {
                for _ in 0..100 {
                    runtime::time::sleep(IDLE_INTERVAL);
                    (0..200).for_each(|_| peer_tx.try_send(peer_rx.try_recv().unwrap()).unwrap());
                }
                finished_flag.store(true, SeqCst);
            });
            while !is_finished.load(SeqCst) {
                (0..50).for_each(|_| tx.try_send(rx.try_recv().unwrap()).unwrap());
                runtime::yield_now();
            }
            join();
            let mut tokens = Vec::from_iter(rx.try_iter());
            tokens.sort_unstable();
            assert_eq!(tokens, Vec::from_iter(0..TOKENS), "{caller_kind:?}");
        }
    });
}

#[test]
fn push_and_pop_wake_a_parked_peer() {
    run_in_task(|| {
        for caller_kind in CallerKind::ALL {
            let ((requests, inbox), (outbox, replies)) = (chan::bounded(1), chan::bounded(1));
            let join = caller_kind.start(move || inbox.iter().for_each(|round: usize| outbox.send(round).unwrap()));
            for round in (0..60).step_by(2) {
                for request in [round, round + 1] {
                    yield_for_idle_interval();
                    requests.send(request).unwrap();
                }
                yield_for_idle_interval();
                assert_eq!([replies.recv(), replies.recv()], [Ok(round), Ok(round + 1)]);
            }
            drop(requests);
            join();
        }
    });
}

#[test]
fn buffered_send_reacquires_a_retaken_proc() {
    static HAS_SENT: AtomicBool = AtomicBool::new(false);
    // No signal preempts either task here.
    Child::new().procs(1).debug("asyncpreemptoff=1").run(|| {
        runtime::run(|| {
            let ((tx, rx), (release, released)) = (chan::bounded(1), std::sync::mpsc::channel());
            // The first send allocates the buffer.
            _ = (tx.send(()), rx.recv(), yield_for_idle_interval());
            let proc_owner = runtime::spawn(move || {
                release.send(()).unwrap();
                let start = Instant::now();
                while start.elapsed() < 50 * IDLE_INTERVAL {}
                HAS_SENT.load(SeqCst)
            });
            released.recv().unwrap();
            tx.send(()).unwrap();
            HAS_SENT.store(true, SeqCst);
            // The other task may lose the P too, if it has to wait for its code to be read from disk.
            assert!(!proc_owner.join().unwrap() || runtime::metrics().handoffs > 1);
        });
    });
}

#[test]
fn buffered_loop_yields_without_a_signal() {
    Child::new().procs(1).debug("asyncpreemptoff=1").run(|| {
        runtime::run(|| {
            runtime::go(|| {
                let (tx, rx) = chan::bounded(1);
                loop {
                    tx.send(()).unwrap();
                    rx.recv().unwrap();
                }
            });
            (0..10).for_each(|_| runtime::time::sleep(IDLE_INTERVAL));
            assert!(runtime::metrics().preemptions > 0);
        });
    });
}
