//! `SysmonParker` alone. Its races span two scans, which is beyond the bounds of the models in `monitor`.

use crate::harness::check;
use crate::harness::threads::race;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::clock::NEVER;
use shipped::SYSMON;

#[expect(dead_code, clippy::duplicate_mod, reason = "the instance in `sched` is private")]
#[path = "../../../runtime/src/sched/dispatch/sysmon_parker.rs"]
mod shipped;

/// A monitor that stays parked while the P is busy is a deadlock. Its first call only records that no P was taken.
pub(super) fn monitor_sees_busy_proc_or_is_unparked() {
    check(4, || {
        let is_proc_idle = AtomicBool::new(true);
        let take_proc = || {
            is_proc_idle.store(false, Relaxed);
            SYSMON.record_activity();
        };
        race(take_proc, || (0..2).for_each(|_| SYSMON.park_if_idle(|| is_proc_idle.load(Relaxed), NEVER)));
    });
}
