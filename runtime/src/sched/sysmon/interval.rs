//! The monitor's loop, and how long it sleeps between two scans.

use super::enabled_procs::EnabledProcs;
use super::scan::Scanner;
use crate::sched::dispatch::SYSMON;
use crate::sched::instrument::publish_time;
use crate::sched::proc::{IDLE, PROCS, get_enabled_proc_count};
use crate::sched::worker::WORLD;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock;
use crate::sys::thread;
use crate::task::PREEMPTED;
use crate::tuning::{MIN_SCAN_INTERVAL, SCAN_INTERVAL};

pub(crate) fn run_monitor(mut scanner: Scanner, mut enabled_procs: EnabledProcs) {
    thread::request_low_wakeup_latency();
    let mut interval = SCAN_INTERVAL;
    loop {
        let update_deadline = enabled_procs.update(clock::now());
        let now = clock::now();
        publish_time(now);
        let max_interval = scanner.scan_procs(now);
        if SYSMON.is_fast_scan_requested.swap(false, Relaxed) {
            interval = MIN_SCAN_INTERVAL;
        }
        let can_steal = IDLE.has_idle_proc() && !PROCS.are_all_idle();
        interval = interval.min(if can_steal { SCAN_INTERVAL / 2 } else { SCAN_INTERVAL });
        let mut deadline = update_deadline.min(now + interval.min(max_interval));
        interval += interval / 2;
        // Without a poller, each scan asks for one. There can be none while the only P is paused.
        let lacks_poller = || !IDLE.has_poller() && get_enabled_proc_count() > 0;
        let is_idle =
            || PROCS.are_all_idle() && !WORLD.is_stopped() && !lacks_poller() && PREEMPTED.count_blocked() == 0;
        if get_enabled_proc_count() == 0 && is_idle() {
            // No worker can take a P meanwhile, and each scan would use quota. A resize unparks the monitor.
            deadline = update_deadline;
        }
        SYSMON.park_if_idle(is_idle, update_deadline);
        SYSMON.sleep_until(deadline);
    }
}
