//! Expiring timers, and sleeping as the poller until one is due or a descriptor is ready.
//!
//! The poller sleeps until [`POLL_UNTIL`]. A new earliest timer is published, fenced, and then compared with that time;
//! the poller raises that time, fences, and then reads the heaps. So it sees the timer or is interrupted for it.
//! Cancelling a timer does not raise the time, so a stream of timeouts that never expire interrupts the poller once.

use super::ready_batch::{add_to_ready_batch, count_ready_tasks};
use crate::driver::netpoll;
use crate::sched::proc::{IDLE, LocalProc, PROCS, ParkedOn, Proc};
use crate::sys::atomic::{AtomicU64, Ordering::*, fence};
use crate::sys::clock::{self, NEVER, Nanos};
use crossbeam_utils::CachePadded;
use std::cell::Cell;

/// When the poller will wake, or 0 if there is none.
static POLL_UNTIL: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));

thread_local! {
    static EXPIRING_PROC: Cell<Option<&'static LocalProc>> = const { Cell::new(None) };
}

/// For a timer callback: the P that runs it, and that gets its tasks and timers.
pub(crate) fn get_expiring_proc() -> Option<&'static LocalProc> {
    EXPIRING_PROC.get()
}

/// Adds the tasks that the due timers of `source` wake to the ready batch of `proc`, until that has `limit` tasks.
pub(super) fn expire_timers(proc: &'static LocalProc, source: &Proc, now: Nanos, limit: usize) {
    if source.timers.earliest() <= now {
        EXPIRING_PROC.set(Some(proc));
        source
            .timers
            .expire(now, limit.saturating_sub(count_ready_tasks(proc)), |wakeup| add_to_ready_batch(proc, wakeup));
        EXPIRING_PROC.set(None);
    }
}

/// Call after `deadline` has become the earliest timer of `proc`.
#[inline]
pub(crate) fn wake_poller_for_timer(proc: &Proc, deadline: Nanos) {
    PROCS.record_timer(proc);
    fence(SeqCst);
    if deadline < POLL_UNTIL.load(Relaxed) && deadline < POLL_UNTIL.fetch_min(deadline, Relaxed) {
        netpoll::poller().interrupt();
    }
}

/// Sleeps until the poller is notified, a timer is due or a descriptor is ready. The caller is then searching.
pub(crate) fn sleep_as_poller() {
    PROCS.prune_timer_mask();
    while !IDLE.is_notified(ParkedOn::Poller) {
        let now = clock::now();
        if POLL_UNTIL.load(Relaxed) <= now {
            POLL_UNTIL.store(NEVER, Relaxed);
            fence(SeqCst);
            match PROCS.find_earliest_timer() {
                earliest if earliest <= now => break,
                earliest => POLL_UNTIL.fetch_min(earliest, Relaxed),
            };
        }
        if netpoll::poller().wait(POLL_UNTIL.load(Relaxed)) {
            break;
        }
    }
    POLL_UNTIL.store(0, Relaxed);
    IDLE.transition_from_polling();
}
