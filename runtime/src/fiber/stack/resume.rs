//! The handshake between a thread that resumes a fiber and a thread that modifies the fiber's saved stack.
//!
//! Two *modifiers* use it, each with its own flag and lock: guard eviction, and the release of unused pages.
//!
//! Invariant: no modifier changes a stack between [`ResumeState::announce_resume`] and the end of the run that follows.
//!
//! | Resumer | Modifier |
//! |---|---|
//! | sets `resume_pending` | sets its flag, under its lock |
//! | light fence | heavy fence, one for many fibers |
//! | if a flag is set, clears it under that flag's lock | under its lock, proceeds if [`ResumeState::may_modify`] |
//!
//! The fences make at least one side observe the other's store. If the resumer observes the flag, the lock orders the
//! two. Otherwise the modifier observes `resume_pending`, then a zero stack pointer, and then the next saved state.

use std::ops::Deref;

use crate::fiber::arch::SwitchContext;
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::sys::atomic::{AtomicU8, AtomicU32, fence};
use crate::sys::membarrier;

/// Work that the resumer of a fiber must do first.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Flag {
    /// The stack has no `mprotect` guard, and needs one.
    GuardAbsent = 1,
    /// The `mprotect` guard may be evicted.
    GuardCold = 2,
    /// The pages below the stack pointer may be released, or have been.
    PagesCold = 4,
    /// `membarrier` is unavailable, so the light fence is insufficient. Never cleared.
    NeedsFullFence = 8,
    /// No pages may be released. It needs no work: the fiber itself sets and clears it while it runs.
    KeepsPages = 16,
}

/// The start of a fiber's header, which lies directly above its frames.
#[repr(C)]
pub(in crate::fiber) struct ResumeState {
    pub(in crate::fiber) context: SwitchContext,
    flags: AtomicU8,
    /// The index in the guard table, unless the guard is absent. The table's lock protects it.
    pub(super) guard_index: AtomicU32,
}

impl ResumeState {
    /// The state of a new fiber, whose first resumer registers it with the modifiers.
    pub(super) fn new(context: SwitchContext) -> ResumeState {
        let fence_flag = if membarrier::is_asymmetric() { 0 } else { Flag::NeedsFullFence as u8 };
        let flags = AtomicU8::new(Flag::PagesCold as u8 | fence_flag);
        ResumeState { context, flags, guard_index: AtomicU32::new(0) }
    }

    /// Returns whether any flag is set. If so, call [`complete_fence`](Self::complete_fence) before testing which.
    #[inline(always)]
    pub(super) fn announce_resume(&self) -> bool {
        self.context.resume_pending.store(true, Relaxed);
        membarrier::light_fence();
        self.flags.load(Relaxed) != 0
    }

    pub(super) fn complete_fence(&self) {
        if self.has(Flag::NeedsFullFence) {
            fence(SeqCst);
        }
    }

    /// Call this under the lock of `flag`, after a heavy fence that followed the setting of `flag`.
    pub(super) fn may_modify(&self, flag: Flag) -> bool {
        self.has(flag) && !self.context.is_in_use()
    }

    /// For the running fiber: while it is saved within `suspend`, none of its pages are released.
    pub(in crate::fiber) fn run_keeping_pages<R>(&self, suspend: impl FnOnce() -> R) -> R {
        self.set(Flag::KeepsPages);
        let result = suspend();
        self.clear(Flag::KeepsPages);
        result
    }

    /// Whether any of `flags` is set, by a single load.
    pub(super) fn has_any(&self, flags: &[Flag]) -> bool {
        let bits = self.flags.load(Relaxed);
        flags.iter().any(|&flag| bits & flag as u8 != 0)
    }

    pub(super) fn has(&self, flag: Flag) -> bool {
        self.has_any(&[flag])
    }

    /// Returns whether `flag` was clear.
    pub(super) fn set(&self, flag: Flag) -> bool {
        self.flags.fetch_or(flag as u8, Relaxed) & flag as u8 == 0
    }

    pub(super) fn clear(&self, flag: Flag) {
        self.flags.fetch_and(!(flag as u8), Relaxed);
    }
}

/// A modifier's reference to a fiber.
pub(super) struct ResumeStateRef(*const ResumeState);

// SAFETY: `ResumeState` is `Sync`.
unsafe impl Send for ResumeStateRef {}

impl ResumeStateRef {
    /// # Safety
    /// The result is dropped before `state` is moved or freed.
    pub(super) unsafe fn new(state: &ResumeState) -> ResumeStateRef {
        ResumeStateRef(state)
    }
}

impl Deref for ResumeStateRef {
    type Target = ResumeState;

    fn deref(&self) -> &ResumeState {
        // SAFETY: `new` requires the state to outlive this reference.
        unsafe { &*self.0 }
    }
}
