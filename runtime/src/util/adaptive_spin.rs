//! Whether, and how, a thread spins before it parks.

use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sys::clock::{self, Nanos};
use crate::sys::{syscall, thread};
use crate::tuning::{
    MAX_SKIPPED_SPINS, SLOW_YIELD_THRESHOLD, SPIN_DURATION, YIELD_COOLDOWN, YIELD_LOSS_BURST, YIELD_LOSS_DIVISOR,
};
use crate::util::parker::Parker;
use std::cell::Cell;

/// Exponential backoff for spinning: each unsuccessful spin doubles the number of waits that then skip it.
pub(crate) struct AdaptiveSpin {
    skip_count: Cell<u8>,
    penalty: Cell<u8>,
}

impl AdaptiveSpin {
    pub(crate) const fn new() -> AdaptiveSpin {
        AdaptiveSpin { skip_count: Cell::new(0), penalty: Cell::new(0) }
    }

    /// Call once for each wait. After a spin, record its success or failure.
    pub(crate) fn should_spin(&self) -> bool {
        self.skip_count.replace(self.skip_count.get().saturating_sub(1)) == 0
    }

    pub(crate) fn record_success(&self) {
        self.penalty.update(|penalty| penalty / 2);
    }

    pub(crate) fn record_failure(&self) {
        self.skip_count.set(self.penalty.get());
        self.penalty.update(|penalty| (2 * penalty + 1).min(MAX_SKIPPED_SPINS));
    }
}

/// Yields a spinning thread's CPU, which the thread that it waits for may need, within a budget for the time lost.
pub(crate) struct YieldBudget {
    /// When the time lost in slow yields will be back within its share. A lost update only shifts that time.
    repaid_at: AtomicU64,
}

impl YieldBudget {
    pub(crate) const fn new() -> YieldBudget {
        YieldBudget { repaid_at: AtomicU64::new(0) }
    }

    /// Returns the time afterwards.
    pub(crate) fn yield_cpu(&self) -> Nanos {
        let start = clock::now();
        if self.is_exceeded(start) {
            std::hint::spin_loop();
            return clock::now();
        }
        syscall::yield_thread();
        let now = clock::now();
        if now >= start + SLOW_YIELD_THRESHOLD {
            self.charge(now - start, now);
        }
        now
    }

    fn charge(&self, loss: Nanos, now: Nanos) {
        // Many threads may report one stall.
        if self.is_exceeded(now) {
            return;
        }
        let cost = loss.min(YIELD_COOLDOWN) * YIELD_LOSS_DIVISOR;
        self.repaid_at.store(self.repaid_at.load(Relaxed).max(now) + cost, Relaxed);
        if self.is_exceeded(now) {
            self.repaid_at.fetch_add(YIELD_COOLDOWN, Relaxed);
        }
    }

    fn is_exceeded(&self, now: Nanos) -> bool {
        self.repaid_at.load(Relaxed) > now + YIELD_LOSS_BURST * YIELD_LOSS_DIVISOR
    }
}

/// For callers other than the scheduler. A short-lived thread or task would never exhaust a budget of its own.
pub(crate) static SHARED_YIELD_BUDGET: YieldBudget = YieldBudget::new();

/// For an external thread that is about to park on `parker`.
pub(crate) fn spin_until_notified(parker: &Parker, deadline: Nanos) {
    thread_local! {
        static SPIN: AdaptiveSpin = const { AdaptiveSpin::new() };
        /// A `SCHED_DEADLINE` thread that yields loses the rest of its period.
        static MAY_SPIN: bool = !thread::has_deadline_policy();
    }
    if !MAY_SPIN.with(|may_spin| *may_spin) || !SPIN.with(AdaptiveSpin::should_spin) {
        return;
    }
    let start = clock::now();
    let mut now = start;
    while !parker.is_notified() && now < deadline.min(start + SPIN_DURATION) {
        now = SHARED_YIELD_BUDGET.yield_cpu();
    }
    if parker.is_notified() && now < start + SLOW_YIELD_THRESHOLD {
        SPIN.with(AdaptiveSpin::record_success);
    } else {
        SPIN.with(AdaptiveSpin::record_failure);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::clock::{MILLISECOND, SECOND};

    #[test]
    fn failures_double_the_skipped_spins_up_to_the_limit() {
        let spin = AdaptiveSpin::new();
        let count_skips = |_| {
            spin.record_failure();
            std::iter::repeat_with(|| spin.should_spin()).take_while(|&should_spin| !should_spin).count()
        };
        assert_eq!((0..8).map(count_skips).collect::<Vec<usize>>(), [0, 1, 3, 7, 15, 31, 32, 32]);
    }

    #[test]
    fn slow_yields_stay_within_their_share() {
        const DURATION: Nanos = 1000 * SECOND;
        for loss in [SLOW_YIELD_THRESHOLD, 4 * MILLISECOND, YIELD_LOSS_BURST, 300 * MILLISECOND] {
            let (budget, mut now, mut lost) = (YieldBudget::new(), 0, 0);
            while now < DURATION {
                now += loss;
                if !budget.is_exceeded(now - loss) {
                    budget.charge(loss, now);
                    lost += loss;
                }
            }
            assert!(lost > 10 * loss && lost <= DURATION / YIELD_LOSS_DIVISOR, "{lost} ns lost, {loss} at a time");
        }
    }
}
