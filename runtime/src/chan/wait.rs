//! The timeout of a channel operation.

use crate::sys::clock::{self, NEVER, Nanos};
use std::time::{Duration, Instant};

/// How long an operation may wait.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// The operation does not block.
    Never,
    /// No timeout.
    Forever,
    /// A timeout. The clock is read only if the operation has to wait.
    For(Nanos),
    /// A deadline on the runtime's clock.
    Until(Nanos),
}

impl Wait {
    /// A wait with `timeout`.
    #[inline]
    pub fn after(timeout: Duration) -> Wait {
        Wait::For(clock::span(timeout))
    }

    #[inline]
    pub(super) fn until(deadline: Instant) -> Wait {
        Wait::Until(clock::at(deadline))
    }

    /// The deadline to park with, or `None` if it has passed. Later calls return the same deadline.
    #[inline(always)]
    pub(super) fn resolve_deadline(&mut self) -> Option<Nanos> {
        if matches!(self, Wait::Forever) {
            return Some(NEVER);
        }
        let deadline = self.compute_deadline()?;
        *self = Wait::Until(deadline);
        Some(deadline)
    }

    #[inline(never)]
    fn compute_deadline(self) -> Option<Nanos> {
        match self {
            Wait::Forever => Some(NEVER),
            Wait::Never | Wait::For(0) => None,
            Wait::For(timeout) => Some(clock::get_timer_time().saturating_add(timeout)),
            Wait::Until(deadline) => (!clock::has_passed(deadline)).then_some(deadline),
        }
    }

    /// Call before an attempt on channels that include timers. `fire_expired` fires those that have expired, and returns the
    /// earliest remaining deadline.
    ///
    /// A timer and the timeout expire independently. If the timer's deadline is the earlier one, it wins even when the
    /// timeout is delivered first. The result is then true: after a timeout, make one more attempt.
    #[inline(always)]
    pub(super) fn fire_timers(&mut self, fire_expired: impl FnOnce() -> Nanos) -> bool {
        let deadline = self.resolve_deadline();
        let timer_deadline = fire_expired();
        deadline.is_some_and(|deadline| timer_deadline <= deadline)
    }
}
