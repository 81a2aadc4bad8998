//! Sleeping and timers. All of them use the monotonic clock, and none is ever early.

mod sleep;
mod ticker;
mod timer;
mod timer_core;

pub use crate::chan::{after, at};
pub use sleep::{Sleep, sleep_async, sleep_until_async};
pub use ticker::{Ticker, tick};
pub use timer::{Timer, after_func, after_func_reusable};

use crate::sched::CriticalSection;
use crate::sys::clock;
use std::time::{Duration, Instant};

/// Parks the calling task, or blocks the calling thread, for at least `duration`. Zero returns at once.
///
/// ```
/// let start = std::time::Instant::now();
/// runtime::time::sleep(std::time::Duration::from_millis(2));
/// assert!(start.elapsed().as_millis() >= 2);
/// ```
pub fn sleep(duration: Duration) {
    if !duration.is_zero() {
        let deadline = clock::after(duration);
        CriticalSection::enter().sleep_until(deadline);
    }
}

/// Like [`sleep`], until `deadline`. If that has passed, it returns at once.
pub fn sleep_until(deadline: Instant) {
    let deadline = clock::at(deadline);
    if !clock::has_passed(deadline) {
        CriticalSection::enter().sleep_until(deadline);
    }
}

/// The accessors of the `receiver` field of a timer or a ticker.
macro_rules! impl_receiver_access {
    ($owner:ident) => {
        impl $owner {
            /// The channel that gets the time: Go's field `C`.
            pub fn receiver(&self) -> &Receiver<Instant> {
                &self.receiver
            }
        }

        impl std::ops::Deref for $owner {
            type Target = Receiver<Instant>;

            fn deref(&self) -> &Receiver<Instant> {
                &self.receiver
            }
        }

        impl<'a> IntoIterator for &'a $owner {
            type Item = Instant;
            type IntoIter = chan::Iter<'a, Instant>;

            fn into_iter(self) -> chan::Iter<'a, Instant> {
                self.receiver.iter()
            }
        }

        impl std::fmt::Debug for $owner {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($owner)).finish_non_exhaustive()
            }
        }
    };
}
use impl_receiver_access;
