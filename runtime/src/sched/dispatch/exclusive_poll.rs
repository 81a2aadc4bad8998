//! The only running P, while it gets single network events in quick succession.
//!
//! It will poll again in a moment. If other workers polled too, one connection would move between CPUs, and every packet
//! would wake the poller. This is only a hint: if that P stalls, the monitor's next scan starts a poller.

use crate::sched::proc::{IDLE, PROCS, Proc};
use crate::sys::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use crate::sys::clock::Nanos;
use crate::tuning::EXCLUSIVE_POLL_DURATION;

pub(crate) static EXCLUSIVE_POLL: ExclusivePoll =
    ExclusivePoll { proc: AtomicUsize::new(0), shard: AtomicUsize::new(0), expires_at: AtomicU64::new(0) };

#[repr(align(128))]
pub(crate) struct ExclusivePoll {
    proc: AtomicUsize,
    shard: AtomicUsize,
    expires_at: AtomicU64,
}

impl ExclusivePoll {
    /// For `proc`, which has just got one event from `shard`. Does nothing while other Ps run tasks.
    pub(crate) fn try_claim(&self, proc: &Proc, shard: usize, now: Nanos) {
        if IDLE.count_busy_procs() <= 1 + IDLE.count_searching_workers() {
            self.proc.store(proc.index(), Relaxed);
            self.shard.store(shard, Relaxed);
            self.expires_at.store(now + EXCLUSIVE_POLL_DURATION, Relaxed);
        }
    }

    /// The claimed shard, unless there is none or the claim is that of the P with index `own_proc`.
    pub(crate) fn find_foreign_claim(&self, own_proc: Option<usize>, now: Nanos) -> Option<usize> {
        let proc = self.proc.load(Relaxed);
        let is_claimed = now < self.expires_at.load(Relaxed) && Some(proc) != own_proc && !PROCS.get(proc).is_idle();
        is_claimed.then(|| self.shard.load(Relaxed))
    }
}
