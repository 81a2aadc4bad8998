//! Keeping every worker out of the runtime, so that tasks and queues can be read.
//!
//! **Invariant:** while a [`StopTheWorld`] lives, each worker is outside a section, inactive, or asleep at a safepoint.
//!
//! Tasks that compute or block keep running, so a stop waits only for runtime code. A worker sees it on entering a
//! section (see `ownership`), or on waking:
//!
//! | Worker, waking | Initiator |
//! |---|---|
//! | store `ACTIVE` | set `stopped_at` |
//! | full fence | full fence |
//! | load `stopped_at`, and sleep again if it is set | wait until the worker is not `ACTIVE` |

use super::state::{WORKERS, Worker};
use crate::fiber::UnwindRegisters;
use crate::sys::atomic::{AtomicU32, AtomicU64, Ordering::*, fence};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::thread::Tid;
use crate::sys::{futex, membarrier};
use crate::util::backoff::Backoff;
use std::sync::atomic::AtomicI32;

/// The values of `Worker::safepoint_state`. Any other is the address of a sleeping worker's [`UnwindRegisters`].
const INACTIVE: usize = 0;
const ACTIVE: usize = 1;

pub(crate) static WORLD: World =
    World { stopped_at: AtomicU64::new(0), initiator: AtomicI32::new(0), resume_epoch: AtomicU32::new(0) };

pub(crate) struct World {
    /// When the stop began, or 0. The thread that sets it is the initiator.
    stopped_at: AtomicU64,
    initiator: AtomicI32,
    /// Counts the stops that have ended. Workers sleep on it.
    resume_epoch: AtomicU32,
}

impl World {
    /// Runs `schedule`, outside of which a worker accesses neither tasks nor queues.
    pub(crate) fn run_while_active(&self, worker: &Worker, schedule: impl FnOnce()) {
        self.become_active(worker, INACTIVE);
        schedule();
        worker.safepoint_state.store(INACTIVE, Release);
    }

    /// Runs `sleep`, which accesses neither tasks nor queues, inside a section. An initiator may read the stack meanwhile.
    #[inline(never)]
    pub(crate) fn sleep_at_safepoint(&self, worker: &Worker, sleep: impl FnOnce()) {
        let registers = UnwindRegisters::capture();
        let sleeping = (&raw const registers).expose_provenance();
        worker.safepoint_state.store(sleeping, Release);
        sleep();
        self.become_active(worker, sleeping);
    }

    /// For a worker that has entered a section and acknowledged its requests.
    #[inline]
    pub(crate) fn poll_safepoint(&self, worker: &Worker) {
        if self.is_stopped() {
            self.sleep_at_safepoint(worker, || {});
        }
    }

    fn become_active(&self, worker: &Worker, inactive_state: usize) {
        loop {
            let epoch = self.resume_epoch.load(Acquire);
            worker.safepoint_state.store(ACTIVE, Relaxed);
            fence(SeqCst);
            if !self.is_stopped() {
                return;
            }
            worker.safepoint_state.store(inactive_state, Release);
            futex::wait(&self.resume_epoch, epoch, NEVER);
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped_at.load(Acquire) != 0
    }

    /// During a stop: whether it began before `cutoff` and its initiator is asleep, possibly on a lock.
    pub(crate) fn is_initiator_stalled(&self, cutoff: Nanos) -> Option<bool> {
        let stopped_at = Some(self.stopped_at.load(Relaxed)).filter(|&time| time != 0)?;
        Some(stopped_at <= cutoff && Tid(self.initiator.load(Relaxed)).is_asleep() != Some(false))
    }
}

/// Its holder enters no section, and has a `NoPreemptGuard` if it is a task.
pub(crate) struct StopTheWorld {
    /// By worker index: the registers of a task that sleeps at a safepoint.
    registers: Vec<Option<UnwindRegisters>>,
}

impl StopTheWorld {
    /// Call outside a section. `None` if a worker is still in one at `deadline`, or if `membarrier` is refused.
    pub(crate) fn begin(deadline: Nanos) -> Option<StopTheWorld> {
        poll_until(deadline, || WORLD.stopped_at.compare_exchange(0, clock::now().max(1), SeqCst, Relaxed).ok())?;
        WORLD.initiator.store(Tid::current().0, Relaxed);
        let mut stop = StopTheWorld { registers: Vec::new() };
        fence(SeqCst);
        // A worker that is created later starts inactive.
        let worker_count = WORKERS.len();
        WORKERS.iter().take(worker_count).for_each(|worker| worker.ownership.force_slow_path());
        if !membarrier::heavy_fence() {
            return None;
        }
        for worker in WORKERS.iter().take(worker_count) {
            stop.registers.push(poll_until(deadline, || match worker.safepoint_state.load(Acquire) {
                INACTIVE => Some(None),
                ACTIVE => (!worker.ownership.load_section().is_inside()).then_some(None),
                // SAFETY: the worker stays in `sleep_at_safepoint` until the stop ends.
                sleeping => Some(Some(unsafe { *std::ptr::with_exposed_provenance::<UnwindRegisters>(sleeping) })),
            })?);
        }
        Some(stop)
    }

    /// Valid until the stop ends.
    pub(crate) fn get_registers(&self, worker: &Worker) -> Option<UnwindRegisters> {
        *self.registers.get(worker.index)?
    }
}

impl Drop for StopTheWorld {
    fn drop(&mut self) {
        WORKERS.iter().for_each(|worker| worker.ownership.allow_fast_path());
        WORLD.stopped_at.store(0, Release);
        WORLD.resume_epoch.fetch_add(1, Release);
        futex::wake(&WORLD.resume_epoch);
    }
}

fn poll_until<T>(deadline: Nanos, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut backoff = Backoff::new();
    loop {
        match attempt() {
            None if clock::now() < deadline => backoff.pause(),
            outcome => return outcome,
        }
    }
}
