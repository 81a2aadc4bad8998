//! When the kernel's periods start.
//!
//! The kernel refills a quota at multiples of the period from an origin that it does not publish. It counts the refills,
//! except while the cgroup is idle. So a count that differs between two readings puts a refill between them.

use crate::sys::clock::Nanos;
use crate::tuning::PHASE_TOLERANCE;

#[derive(Clone, Copy, Debug)]
pub(super) struct Phase {
    period: Nanos,
    /// The current period started at this time, or up to `error` earlier.
    pub(super) start: Nanos,
    error: Nanos,
}

impl Phase {
    /// Until a refill is seen, periods count from `now`.
    pub(super) fn new(period: Nanos, now: Nanos) -> Phase {
        Phase { period, start: now, error: period }
    }

    /// The earliest time at which the next refill is expected.
    pub(super) fn get_earliest_end(self) -> Nanos {
        self.start + self.period - self.error
    }

    /// Whether a reading at `now` could confirm or correct the estimate.
    pub(super) fn is_near_refill(self, now: Nanos) -> bool {
        now < self.start + 2 * PHASE_TOLERANCE || now + PHASE_TOLERANCE > self.get_earliest_end()
    }

    /// The phase at `now`, if no refill was seen.
    pub(super) fn advance(self, now: Nanos) -> Phase {
        Phase { start: now - (now - self.start) % self.period, ..self }
    }

    /// The phase at `now`, given a refill after `earlier`.
    pub(super) fn observe_refill(self, earlier: Nanos, now: Nanos) -> Phase {
        // The last predicted refill that can have happened by now.
        let predicted = self.advance((now + self.error).saturating_sub(1).max(self.start)).start;
        let is_confirmed = predicted + PHASE_TOLERANCE > earlier;
        let is_more_precise = self.error > PHASE_TOLERANCE.max(now - earlier);
        if is_confirmed && !is_more_precise {
            Phase { start: predicted.min(now), error: self.error - predicted.saturating_sub(now), ..self }
        } else {
            Phase { start: now, error: (now - earlier).min(self.period), ..self }
        }
    }
}
