//! Asymmetric fences.
//!
//! Each kind of fence releases to the other kind and then acquires from it. So of a light and a heavy fence at least one
//! sees what preceded the other, while two light fences order nothing.

pub(crate) use super::shipped::membarrier::LAST_ERRNO;

use super::atomic::{AtomicBool, Ordering::*, fence};
use crate::harness::StaticCell;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Membarrier {
    /// Available, in a model that makes no heavy fence. Light fences then add no interleavings.
    Unused,
    Available,
    /// Refused at start-up, so that the runtime uses full fences.
    Unavailable,
    /// Refused after start-up, as in a sandbox.
    Refused,
}

/// Set it before the runtime starts.
pub(crate) static MEMBARRIER: StaticCell<Membarrier> = StaticCell::new(Membarrier::Unused);

static LIGHT: AtomicBool = AtomicBool::new(false);
static HEAVY: AtomicBool = AtomicBool::new(false);

fn synchronize(own: &AtomicBool, other: &AtomicBool) {
    if MEMBARRIER.get() == Membarrier::Available {
        own.swap(false, Release);
        other.swap(false, Acquire);
    }
}

pub(crate) fn init() {}

pub(crate) fn is_asymmetric() -> bool {
    MEMBARRIER.get() != Membarrier::Unavailable
}

pub(crate) fn light_fence() {
    synchronize(&LIGHT, &HEAVY);
}

pub(crate) fn heavy_fence() -> bool {
    assert!(MEMBARRIER.get() != Membarrier::Unused, "a model that makes a heavy fence must set MEMBARRIER");
    fence(SeqCst);
    synchronize(&HEAVY, &LIGHT);
    MEMBARRIER.get() != Membarrier::Refused
}
