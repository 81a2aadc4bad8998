//! Whether tasks may be stolen from a busy P, and whether it notifies idle workers.
//!
//! Tasks that exchange a message every few hundred nanoseconds run several times slower on two Ps than on one. So a thief
//! evaluates each steal, and wasted ones disable stealing from the victim with exponential backoff. The accesses are
//! relaxed: a lost update only shifts a count, and the monitor enables stealing from any P whose tasks wait.

use crate::sys::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use crate::sys::clock::Nanos;
use crate::tuning::*;

const ENABLED: u8 = 0;
const DISABLED_UNTIL_SPAWN: u8 = 1;
const DISABLED: u8 = 2;

#[derive(Default)]
pub(crate) struct StealThrottle {
    state: AtomicU8,
    /// The remaining wakeups that notify an idle worker. Zero while stealing is disabled.
    notify_budget: AtomicU8,
    wasted_count: AtomicU8,
    disabled_until: AtomicU64,
}

/// What happened between a steal and the moment that the thief ran out of tasks.
#[derive(Clone, Copy, Default)]
pub(crate) struct StealOutcome {
    pub(crate) run_time: Nanos,
    pub(crate) switch_count: u64,
    /// The victim's task has made no runtime call, so its queue would not have moved.
    pub(crate) is_victim_stalled: bool,
    pub(crate) has_victim_spawned: bool,
    pub(crate) has_victim_stolen: bool,
}

impl StealThrottle {
    #[inline(always)]
    pub(crate) fn is_enabled(&self) -> bool {
        self.state.load(Relaxed) == ENABLED
    }

    /// Whether a short queue justifies notifying a worker.
    pub(crate) fn has_notify_budget(&self) -> bool {
        self.notify_budget.load(Relaxed) > 0
    }

    #[inline]
    pub(crate) fn enable(&self) {
        self.state.store(ENABLED, Relaxed);
        self.notify_budget.store(NOTIFY_BUDGET, Relaxed);
    }

    #[inline]
    pub(crate) fn refill_notify_budget(&self) {
        if self.is_enabled() {
            self.enable();
        }
    }

    /// A spawner usually keeps running, so a spawn enables stealing unless spawned tasks were wasted too.
    #[inline(always)]
    pub(crate) fn should_notify_on_spawn(&self) -> bool {
        let should_notify = self.state.load(Relaxed) != DISABLED;
        if should_notify {
            self.enable();
        }
        should_notify
    }

    #[inline(always)]
    pub(crate) fn should_notify_on_wake(&self) -> bool {
        let Some(budget) = self.notify_budget.load(Relaxed).checked_sub(1) else { return false };
        self.notify_budget.store(budget, Relaxed);
        true
    }

    pub(crate) fn record_steal(&self, outcome: StealOutcome, now: Nanos) {
        let is_fine_grained = outcome.run_time < MIN_TASK_RUN_TIME * (outcome.switch_count + 1);
        let is_brief = is_fine_grained && outcome.run_time < MIN_STOLEN_RUN_TIME;
        if is_brief && !outcome.is_victim_stalled {
            self.record_wasted_steal(outcome, now);
        } else if !is_fine_grained || outcome.is_victim_stalled || !outcome.has_victim_stolen {
            self.wasted_count.store(0, Relaxed);
        }
    }

    /// Also for tasks that the victim ran itself within [`STEAL_DELAY`].
    pub(crate) fn record_wasted_steal(&self, outcome: StealOutcome, now: Nanos) {
        let wasted_count = self.wasted_count.load(Relaxed).min(MAX_WASTED_STEALS + MAX_BACKOFF_SHIFT) + 1;
        self.wasted_count.store(wasted_count, Relaxed);
        self.notify_budget.store(0, Relaxed);
        if let Some(shift) = wasted_count.checked_sub(MAX_WASTED_STEALS + 1) {
            self.disabled_until.store(now + (INITIAL_STEAL_BACKOFF << shift), Relaxed);
            self.state.store(if outcome.has_victim_spawned { DISABLED } else { DISABLED_UNTIL_SPAWN }, Relaxed);
        }
    }

    pub(crate) fn expire_backoff(&self, now: Nanos) {
        if !self.is_enabled() && now >= self.disabled_until.load(Relaxed) {
            self.state.store(ENABLED, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeat_steal(outcome: StealOutcome, count: u8) -> StealThrottle {
        let throttle = StealThrottle::default();
        (0..count).for_each(|_| throttle.record_steal(outcome, 0));
        throttle
    }

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        assert!(repeat_steal(StealOutcome::default(), 2).is_enabled());
        for (count, backoff) in [(3, 50_000), (4, 100_000), (9, 3_200_000), (200, 3_200_000)] {
            let throttle = repeat_steal(StealOutcome::default(), count);
            throttle.expire_backoff(backoff - 1);
            assert!(!throttle.is_enabled() && !throttle.should_notify_on_wake());
            throttle.expire_backoff(backoff);
            assert!(throttle.is_enabled());
        }
    }

    #[test]
    fn steal_is_wasted_if_brief_unless_the_victim_is_stalled() {
        let long = StealOutcome { run_time: 1_000_000, switch_count: 10_000, ..StealOutcome::default() };
        let brief = StealOutcome { run_time: 10_000, switch_count: 100, ..long };
        let stalled = StealOutcome { is_victim_stalled: true, ..brief };
        assert_eq!([long, brief, stalled].map(|outcome| repeat_steal(outcome, 3).is_enabled()), [true, false, true]);
        assert!(repeat_steal(brief, 3).should_notify_on_spawn());
        assert!(!repeat_steal(StealOutcome { has_victim_spawned: true, ..brief }, 3).should_notify_on_spawn());
    }
}
