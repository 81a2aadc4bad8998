//! `EINTR` for parked calls.
//!
//! The kernel interrupts the call of the one thread that runs a signal's handler, and prefers the main thread. A parked
//! task has no thread, so a handled signal interrupts the parked call of the main task: the one that `runtime::run`
//! started. Other tasks are not interrupted, as the other threads of a program are not.
//!
//! **Invariant:** a wait ends if a signal was counted after its call began. The handler increments a count and wakes
//! the service thread. The service thread, and the task after it has enqueued, both compare the counts under the
//! queue's lock, so the later of the two sees the increment and the waiter.

use crate::sched::{self, CriticalSection};
use crate::task::{Node, TIMED_OUT, WaitList, Waiter, Wakeups};
use crate::util::spin_lock::SpinLock;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// The outcome of a wait that a signal ended.
pub(super) const INTERRUPTED: usize = TIMED_OUT - 1;

/// Indexed by [`Restart`]: how many signals would have interrupted such a call.
static SIGNAL_COUNTS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
/// One list for each parked main task. A test binary has several.
static WAITS: SpinLock<Vec<InterruptibleWait>> = SpinLock::new(Vec::new());

/// Whether the kernel restarts a call after a handler has run. signal(7) lists the calls.
#[derive(Clone, Copy)]
pub(super) enum Restart {
    /// Sleeps, `poll`, and calls with a timeout.
    Never,
    /// If the handler has `SA_RESTART`: `read`, `accept` and futex waits, without a timeout.
    IfRequested,
}

/// The signal counts at the start of a main task's call.
#[derive(Clone, Copy)]
pub(super) struct SignalSnapshot([u64; 2]);

struct InterruptibleWait {
    node_address: usize,
    waiter: WaitList<()>,
    restart: Restart,
    snapshot: SignalSnapshot,
}

impl SignalSnapshot {
    /// `None` unless the caller is a main task.
    #[inline]
    pub(super) fn take() -> Option<SignalSnapshot> {
        let is_main_task = sched::with_current_task(|task| task.is_main())?;
        is_main_task.then(|| SignalSnapshot(SIGNAL_COUNTS.each_ref().map(|count| count.load(Relaxed))))
    }

    fn is_interrupted(self, restart: Restart) -> bool {
        SIGNAL_COUNTS[restart as usize].load(Acquire) != self.0[restart as usize]
    }

    /// Runs `park`, during which a signal may claim `waiter` with [`INTERRUPTED`].
    ///
    /// # Safety
    /// `waiter` allows several wakers, and `park` parks on it.
    #[cold]
    pub(super) unsafe fn park_interruptibly(
        self,
        section: &mut CriticalSection,
        waiter: &Waiter,
        restart: Restart,
        park: impl FnOnce(&mut CriticalSection) -> usize,
    ) -> usize {
        let node = Node::new(());
        let node_address = (&raw const node).addr();
        let mut wait = InterruptibleWait { node_address, waiter: WaitList::new(), restart, snapshot: self };
        // SAFETY: `node` and `waiter` stay in place until the list has been dropped below.
        unsafe { wait.waiter.push_back(&node, waiter) };
        WAITS.lock().push(wait);
        deliver_interrupts(section);
        let outcome = park(section);
        WAITS.lock().retain(|wait| wait.node_address != node_address);
        outcome
    }
}

/// Called after a handler that was installed with `flags` has run. Async-signal-safe.
pub(super) fn record_signal(flags: libc::c_int) {
    SIGNAL_COUNTS[Restart::Never as usize].fetch_add(1, Release);
    if flags & libc::SA_RESTART == 0 {
        SIGNAL_COUNTS[Restart::IfRequested as usize].fetch_add(1, Release);
    }
    sched::wake_service_thread();
}

pub(super) fn deliver_interrupts(section: &CriticalSection) {
    let mut wakeups = Wakeups::default();
    for wait in WAITS.lock().iter_mut() {
        if wait.snapshot.is_interrupted(wait.restart)
            && let Some((_, wakeup)) = wait.waiter.claim_first(|()| INTERRUPTED)
        {
            wakeups.push(wakeup);
        }
    }
    section.wake_all(wakeups);
}
