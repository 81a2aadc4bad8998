//! The clock of a test in virtual time, as its tasks read it. `testing/virtual_time` moves it.
//!
//! It counts in the units of the real clock, and starts at that clock's time. The accesses are `Relaxed`: the clock moves
//! while its readers wait, and their wakeups order the store before their next load.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

thread_local! {
    static CURRENT_CLOCK: Cell<Option<&'static VirtualClock>> = const { Cell::new(None) };
}

pub(crate) struct VirtualClock {
    /// Nanoseconds, as of `resumed_at`.
    time: AtomicU64,
    /// The real time since which this clock has run at the real rate, or `u64::MAX`.
    resumed_at: AtomicU64,
    /// The values of `CLOCK_MONOTONIC` and `CLOCK_REALTIME` at time 0.
    pub(crate) monotonic_origin: Duration,
    pub(crate) realtime_origin: Duration,
}

impl VirtualClock {
    pub(crate) fn new(time: u64, monotonic_origin: Duration, realtime_origin: Duration) -> VirtualClock {
        VirtualClock { time: time.into(), resumed_at: u64::MAX.into(), monotonic_origin, realtime_origin }
    }

    /// The caller's clock, or `None` if that is the real one.
    #[inline]
    pub(crate) fn get_current() -> Option<&'static VirtualClock> {
        CURRENT_CLOCK.get()
    }

    pub(crate) fn set_current(clock: Option<&'static VirtualClock>) {
        CURRENT_CLOCK.set(clock);
    }

    pub(super) fn get_time(&self, read_real_time: impl FnOnce() -> u64) -> u64 {
        match self.resumed_at.load(Relaxed) {
            u64::MAX => self.time.load(Relaxed),
            resumed_at => self.time.load(Relaxed).saturating_add(read_real_time().saturating_sub(resumed_at)),
        }
    }

    pub(crate) fn advance_to(&self, time: u64) {
        self.time.fetch_max(time, Relaxed);
    }

    /// Makes the clock run at the real rate from `real_time` on, unless it already does.
    pub(crate) fn resume(&self, real_time: u64) {
        self.resumed_at.fetch_min(real_time, Relaxed);
    }

    pub(crate) fn is_resumed(&self) -> bool {
        self.resumed_at.load(Relaxed) != u64::MAX
    }
}
