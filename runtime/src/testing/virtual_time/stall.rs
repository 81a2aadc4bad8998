//! Finding a deadlock in virtual time while the rest of the process is busy.

use super::outside;
use super::timeline::Timeline;
use crate::interpose::virtual_waits;
use crate::sys::clock::{self, MILLISECOND, Nanos};
use crate::testing::threads;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How long something outside the test has to wake one of its tasks.
const STALL_TIMEOUT: Nanos = 500 * MILLISECOND;

/// The tests in virtual time whose tasks all wait, with no timer left.
static STALLED_TEST_COUNT: AtomicUsize = AtomicUsize::new(0);

pub(in crate::testing) struct StallDetector {
    timeline: &'static Timeline,
    /// The version at which the test has stalled, and the real time at which that was first seen.
    stall: Option<(u64, Nanos)>,
}

impl StallDetector {
    /// How often to call [`StallDetector::detect_deadlock`].
    pub(in crate::testing) const INTERVAL: Nanos = 5 * MILLISECOND;

    pub(in crate::testing) fn new(timeline: &'static Timeline) -> StallDetector {
        StallDetector { timeline, stall: None }
    }

    pub(in crate::testing) fn detect_deadlock(&mut self) -> bool {
        virtual_waits::wake_changed_futexes();
        let (timeline, now) = (self.timeline, clock::now());
        let version = timeline.get_stalled_version().filter(|_| !timeline.may_wait_for_thread_or_child());
        let may_wait_for_other_test =
            timeline.may_wait_for_lock() && threads::count_harness_threads() > STALLED_TEST_COUNT.load(Relaxed);
        let unchanged_stall = self.stall.filter(|&(known, _)| Some(known) == version && !may_wait_for_other_test);
        self.set_stall(unchanged_stall.or(version.map(|version| (version, now))));
        if self.stall.is_none_or(|(_, since)| now < since + STALL_TIMEOUT) {
            return false;
        }
        // The poller may have had no CPU in that time.
        if timeline.may_wait_for_io() && (outside::has_delayed_tcp_data() || !outside::deliver_ready_io()) {
            return false;
        }
        timeline.get_stalled_version() == version
    }

    fn set_stall(&mut self, stall: Option<(u64, Nanos)>) {
        match (std::mem::replace(&mut self.stall, stall), stall) {
            (None, Some(_)) => _ = STALLED_TEST_COUNT.fetch_add(1, Relaxed),
            (Some(_), None) => _ = STALLED_TEST_COUNT.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for StallDetector {
    fn drop(&mut self) {
        self.set_stall(None);
    }
}
