//! Parks one thread. A notification that comes before the park is remembered.

use crate::sys::atomic::{AtomicU32, Ordering::*};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::futex;

const EMPTY: u32 = 0;
const NOTIFIED: u32 = 1;
const PARKED: u32 = 2;

/// Any thread unparks, and one thread parks. Writes before an unpark are visible after the park that it ends.
pub(crate) struct Parker(AtomicU32);

impl Parker {
    pub(crate) const fn new() -> Parker {
        Parker(AtomicU32::new(EMPTY))
    }

    pub(crate) fn unpark(&self) {
        // SAFETY: the borrow keeps the parker alive.
        unsafe { Parker::unpark_raw(self) }
    }

    /// Unparks a thread that frees the parker as soon as it wakes.
    ///
    /// # Safety
    /// The parker lives until it has been notified.
    pub(crate) unsafe fn unpark_raw(parker: *const Parker) {
        // SAFETY: alive until the swap takes effect; only its address is used afterwards.
        unsafe {
            let word = &raw const (*parker).0;
            if (*word).swap(NOTIFIED, Release) == PARKED {
                futex::wake(word);
            }
        }
    }

    pub(crate) fn is_notified(&self) -> bool {
        self.0.load(Relaxed) == NOTIFIED
    }

    /// Whether a thread is parked, and has not been notified.
    pub(crate) fn is_parked(&self) -> bool {
        self.0.load(Relaxed) == PARKED
    }

    /// Consumes a notification. Returns false if `deadline` came first.
    pub(crate) fn park_until(&self, deadline: Nanos) -> bool {
        if self.0.compare_exchange(EMPTY, PARKED, Relaxed, Relaxed).is_ok() {
            while !self.is_notified() && (deadline == NEVER || clock::now() < deadline) {
                futex::wait(&self.0, PARKED, deadline);
            }
        }
        self.0.swap(EMPTY, Acquire) == NOTIFIED
    }
}
