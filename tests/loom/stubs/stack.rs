//! A stack around the shipped `ResumeState`. It replaces the switch's assembly, and the callers in `fiber/stack/`.
//!
//! The page-release sweep and the guard evictor use the handshake in the same way, so one flag represents both.

#[allow(unused, reason = "the callers are replaced")]
#[path = "../../../runtime/src/fiber/stack/resume.rs"]
mod resume;

use super::arch::SwitchContext;
use crate::harness::Data;
use crate::sys::atomic::Ordering::{Relaxed, Release};
use crate::util::spin_lock::SpinLock;
use resume::{Flag, ResumeState};

const FLAG: Flag = Flag::PagesCold;

pub(crate) struct SharedStack {
    state: ResumeState,
    flag_lock: SpinLock<()>,
    /// Each run and each modification writes it.
    access_count: Data,
}

impl SharedStack {
    /// A stack that has run once, and so has a clear flag.
    pub(crate) fn new() -> SharedStack {
        let state = ResumeState::new(SwitchContext::new());
        let stack = SharedStack { state, flag_lock: SpinLock::new(()), access_count: Data::new(0) };
        stack.run_fiber();
        stack
    }

    /// `Stack::prepare_resume`, the switch to the fiber, and the switch away.
    pub(crate) fn run_fiber(&self) {
        if self.state.announce_resume() {
            self.state.complete_fence();
            if self.state.has(FLAG) {
                let _guard = self.flag_lock.lock();
                self.state.clear(FLAG);
            }
        }
        let context = &self.state.context;
        context.stack_pointer.store(0, Relaxed);
        context.resume_pending.store(false, Release);
        self.access_count.increment();
        context.stack_pointer.store(1, Release);
    }

    pub(crate) fn mark_cold(&self) {
        let _guard = self.flag_lock.lock();
        self.state.set(FLAG);
    }

    /// Returns whether the handshake allowed the modification.
    pub(crate) fn try_modify(&self) -> bool {
        let _guard = self.flag_lock.lock();
        let may_modify = self.state.may_modify(FLAG);
        if may_modify {
            self.access_count.increment();
        }
        may_modify
    }
}
