//! Decides which thread queues a stackless task.
//!
//! `BUSY` is set while the task is queued or polled, and permanently once it has ended. The thread that sets it gets the task's only
//! `Runnable`. A wake that finds it set leaves `WOKEN`, which the polling thread clears before a poll and checks after it, so
//! every wake is followed by a poll. Every change is an `AcqRel` operation on one word, which carries both the future and
//! what its wakers wrote.

use crate::sys::atomic::{AtomicU8, Ordering::*};

const IDLE: u8 = 0;
const BUSY: u8 = 1;
const WOKEN: u8 = 2;

pub(super) struct WakeState(AtomicU8);

impl WakeState {
    /// For a task that is queued.
    pub(super) fn new() -> WakeState {
        WakeState(AtomicU8::new(BUSY))
    }

    /// Returns whether the caller must queue the task.
    pub(super) fn wake(&self) -> bool {
        self.0.fetch_or(BUSY | WOKEN, AcqRel) == IDLE
    }

    pub(super) fn begin_poll(&self) {
        self.0.swap(BUSY, AcqRel);
    }

    /// Returns false if the task has been woken during the poll, and the caller must queue the task.
    pub(super) fn transition_to_idle(&self) -> bool {
        self.0.compare_exchange(BUSY, IDLE, AcqRel, Acquire).is_ok()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.0.load(Acquire) == IDLE
    }
}
