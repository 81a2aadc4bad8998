//! Converts the timeouts of libc's calls to deadlines. An invalid timeout gives `None`, so that the original reports it.

use crate::sys::clock::{self, Nanos, SECOND};
use libc::timespec;
use std::time::Duration;

/// How a call states its timeout.
#[derive(Clone, Copy)]
pub(super) enum TimeoutKind {
    Relative,
    /// A value of `CLOCK_MONOTONIC`.
    Absolute,
}

pub(super) fn get_deadline(timeout: &timespec, kind: TimeoutKind) -> Option<Nanos> {
    let nanoseconds = u32::try_from(timeout.tv_nsec).ok().filter(|&nanoseconds| Nanos::from(nanoseconds) < SECOND)?;
    let time = Duration::new(timeout.tv_sec.try_into().ok()?, nanoseconds);
    match kind {
        TimeoutKind::Relative => Some(clock::after(time)),
        TimeoutKind::Absolute => clock::from_monotonic(time),
    }
}

/// The time until `deadline`, or 0 if it has passed.
pub(super) fn get_remaining_time(deadline: Nanos) -> timespec {
    let remaining = deadline.saturating_sub(clock::get_timer_time());
    timespec { tv_sec: (remaining / SECOND) as _, tv_nsec: (remaining % SECOND) as _ }
}
