//! Timers that repeat.

use crate::chan::{self, Receiver, Schedule};
use std::time::{Duration, Instant};

/// Sends the time once a period, like Go's `time.Ticker`.
///
/// It holds one tick for a slow receiver and drops the rest, and it keeps its phase, so delays do not accumulate.
/// Each value is the time at which the tick was due. A ticker that is not read uses no CPU.
///
/// A ticker dereferences to its [`Receiver`], so it goes straight into a `select!`. The channel never closes, and never
/// holds a tick from before a [`stop`](Self::stop) or [`reset`](Self::reset). Dropping the ticker and all clones of its
/// receiver stops it.
///
/// ```
/// let start = std::time::Instant::now();
/// let ticker = runtime::time::Ticker::new(std::time::Duration::from_millis(1));
/// let third = ticker.iter().nth(2).unwrap();
/// assert!((third - start).as_millis() >= 3);
/// ```
pub struct Ticker {
    receiver: Receiver<Instant>,
}

impl Ticker {
    /// A ticker whose first tick comes after one `period`.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn new(period: Duration) -> Ticker {
        Ticker { receiver: chan::start_timer(create_schedule(period)) }
    }

    /// Ends the ticks until the next [`reset`](Self::reset).
    pub fn stop(&self) {
        self.receiver.reschedule(Schedule::STOPPED);
    }

    /// Restarts the ticker, with the next tick one `period` from now.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn reset(&self, period: Duration) {
        self.receiver.reschedule(create_schedule(period));
    }
}

super::impl_receiver_access!(Ticker);

/// The receiver of a [`Ticker`] that runs until it is dropped. With a `period` of zero it never ticks, as in Go,
/// whereas [`chan::tick`] is then always ready.
pub fn tick(period: Duration) -> Receiver<Instant> {
    if period.is_zero() { chan::never() } else { chan::tick(period) }
}

#[track_caller]
fn create_schedule(period: Duration) -> Schedule {
    assert!(!period.is_zero(), "a ticker's `period` must be greater than zero, but is {period:?}");
    Schedule::every(period)
}
