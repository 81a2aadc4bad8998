//! Timers and contexts, stopped and cancelled just as they expire.

use std::time::{Duration, Instant};

use fastrand::Rng;
use runtime::chan;
use runtime::context::Context;
use runtime::time::{self, Ticker, Timer};

use crate::{perturb_schedule, pick_random_delay, run_concurrently};

const NEVER: Duration = Duration::from_secs(3600);

pub fn run_timers(rng: &mut Rng) {
    run_concurrently(rng, 8, |_, rng| {
        let (start, delay) = (Instant::now(), pick_random_delay(rng) + Duration::from_nanos(1));
        match rng.u8(..5) {
            0 => time::sleep(delay),
            1 => drop(time::after(delay).recv().unwrap()),
            2 => {
                let ticker = Ticker::new(delay);
                assert!(ticker.iter().nth(2).unwrap() >= start + 3 * delay, "a tick came early");
                ticker.stop();
                time::sleep(delay);
                assert!(ticker.try_recv().is_err(), "a tick after stop");
            }
            3 => {
                let timer = Timer::new(if rng.bool() { NEVER } else { pick_random_delay(rng) });
                time::sleep(pick_random_delay(rng));
                let reset_at = Instant::now();
                timer.reset(delay);
                assert!(timer.recv().unwrap() >= reset_at + delay, "a stale value after reset");
            }
            _ => {
                let (tx, calls) = chan::unbounded();
                let timer = time::after_func(pick_random_delay(rng), move || tx.send(()).unwrap());
                time::sleep(delay);
                let is_stopped = timer.stop();
                drop(timer);
                assert_eq!(calls.iter().count(), usize::from(!is_stopped), "calls of after_func");
            }
        }
        assert!(start.elapsed() >= delay, "a timer was early");
    });
}

/// A tree grows while its root is cancelled or expires, and every node must end.
pub fn run_contexts(rng: &mut Rng) {
    let expires = rng.bool();
    let root = Context::background().with_timeout(if expires { pick_random_delay(rng) } else { NEVER });
    let branch = root.with_cancel();
    run_concurrently(rng, 8, |index, rng| {
        let mut node = branch.clone();
        for _ in 0..rng.usize(..5) {
            perturb_schedule(rng);
            node = match rng.u8(..4) {
                0 => node.with_timeout(pick_random_delay(rng)),
                1 => node.with_timeout(NEVER),
                2 => node.with_value(index),
                _ => node.with_cancel(),
            };
        }
        if index == 0 && !expires {
            assert!(root.err().is_none(), "a child cancelled its parent");
            root.cancel();
        }
        node.done().recv().unwrap_err();
        assert!(node.err().is_some());
    });
}
