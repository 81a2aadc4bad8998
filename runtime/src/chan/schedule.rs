//! When a timer channel fires.

use crate::sys::clock::{self, NEVER, Nanos};
use std::time::Duration;

/// The deadline of a running timer whose delay overflows the clock. `NEVER` means stopped.
pub(super) const UNREACHABLE: Nanos = NEVER - 1;

#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub(super) deadline: Nanos,
    /// `NEVER` for a timer that fires once.
    pub(super) period: Nanos,
}

impl Schedule {
    pub(crate) const STOPPED: Schedule = Schedule { deadline: NEVER, period: NEVER };

    #[inline]
    pub(crate) fn once(deadline: Nanos) -> Schedule {
        Schedule { deadline: deadline.min(UNREACHABLE), ..Schedule::STOPPED }
    }

    #[inline]
    pub(crate) fn every(period: Duration) -> Schedule {
        Schedule { period: clock::span(period), ..Schedule::once(clock::after(period)) }
    }

    /// The first deadline after `now` that keeps the phase. `now` is not before `self.deadline`.
    pub(super) fn get_next_deadline(self, now: Nanos) -> Nanos {
        match self.period {
            NEVER => NEVER,
            0 => now,
            period => (now - (now - self.deadline) % period).saturating_add(period),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_tick_keeps_the_phase() {
        assert_eq!(
            [103, 112, 113, 147].map(|now| Schedule { deadline: 103, period: 10 }.get_next_deadline(now)),
            [113, 113, 123, 153]
        );
        assert_eq!(
            [NEVER - 1, NEVER, 0].map(|period| Schedule { deadline: 5, period }.get_next_deadline(6)),
            [NEVER, NEVER, 6]
        );
    }
}
