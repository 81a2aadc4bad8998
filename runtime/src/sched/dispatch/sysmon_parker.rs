//! Parking and waking the monitor.

use crate::sys::atomic::{AtomicBool, AtomicU8, Ordering::*, fence};
use crate::sys::clock::Nanos;
use crate::util::parker::Parker;

/// An idle P has been taken since the last scan.
const ACTIVE: u8 = 0;
const QUIET: u8 = 1;
const PARKED: u8 = 2;

pub(crate) static SYSMON: SysmonParker = SysmonParker {
    parker: Parker::new(),
    state: AtomicU8::new(ACTIVE),
    is_fast_scan_requested: AtomicBool::new(false),
};

/// Lets the monitor sleep while every P is idle. It stores `PARKED`, fences and checks the Ps; a thread that takes one
/// fences and checks the state. So one of them sees the other.
#[repr(align(128))]
pub(crate) struct SysmonParker {
    parker: Parker,
    state: AtomicU8,
    /// Set after a hand-off, and by a worker whose tasks block too briefly for routine scans to see.
    pub(crate) is_fast_scan_requested: AtomicBool,
}

impl SysmonParker {
    /// Call after taking an idle P.
    pub(super) fn record_activity(&self) {
        fence(SeqCst);
        if self.state.load(Relaxed) != ACTIVE && self.state.swap(ACTIVE, Relaxed) == PARKED {
            self.parker.unpark();
        }
    }

    /// Parks until a P is taken or until `deadline`, if none was taken since the last call and `is_idle` holds.
    pub(crate) fn park_if_idle(&self, is_idle: impl Fn() -> bool, deadline: Nanos) {
        if self.state.swap(QUIET, Relaxed) == ACTIVE || !is_idle() {
            return;
        }
        self.state.store(PARKED, Relaxed);
        fence(SeqCst);
        if is_idle() {
            self.parker.park_until(deadline);
        }
        _ = self.state.compare_exchange(PARKED, QUIET, Relaxed, Relaxed);
    }

    /// Has the monitor scan at once.
    pub(crate) fn unpark(&self) {
        self.parker.unpark();
    }

    pub(crate) fn sleep_until(&self, deadline: Nanos) {
        self.parker.park_until(deadline);
    }
}
