//! The pauses that a model has chosen.

use crate::cpu_limit::CpuLimit;
use crate::harness::StaticCell;
use crate::sys::clock::{self, MILLISECOND, Nanos};

/// The last P is paused at this many of the monitor's next scans.
pub(crate) static PAUSED_SCAN_COUNT: StaticCell<usize> = StaticCell::new(0);

pub(crate) fn configure(_limit: Option<&CpuLimit>) -> bool {
    false
}

#[derive(Default)]
pub(crate) struct Pacer(());

impl Pacer {
    pub(crate) fn update(&mut self, _count_busy_procs: impl FnOnce() -> usize) -> Option<Nanos> {
        PAUSED_SCAN_COUNT.set(PAUSED_SCAN_COUNT.get().checked_sub(1)?);
        Some(clock::now() + MILLISECOND)
    }
}
