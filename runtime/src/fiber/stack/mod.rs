//! Stack memory, its guards, and the release of its unused pages.

mod candidates;
pub(super) mod guard;
mod guard_budget;
pub(super) mod overflow;
pub(super) mod permanent_guard;
pub(super) mod reclaim;
mod resume;
pub(super) mod slab;

use std::ops::Range;

use nix::errno::Errno;

pub(super) use resume::ResumeState;

use super::arch::SwitchContext;
use crate::sys::memory;
use crate::sys::signal::fault;
use resume::Flag;
use slab::Slot;

/// An upper bound on the frames of one of the runtime's signal handlers, in an unoptimized build.
const SIGNAL_HANDLER_FRAMES_SIZE: usize = 6 << 10;

/// The bytes that lie between a stack's requested size and its guard, so that the runtime's signals never overflow it.
///
/// Three handlers can nest there: preemption, which unblocks signals to switch, that of `signal::notify`, and preemption
/// again. The reserve costs only address space until a signal arrives on a full stack.
pub(super) fn get_signal_reserve_size() -> usize {
    (3 * (fault::signal_frame_size() + SIGNAL_HANDLER_FRAMES_SIZE)).next_multiple_of(memory::page_size())
}

/// Checks and resizes the guards, and releases unused pages. Call this once a second, on a thread that may block.
pub(crate) fn maintain_stacks() {
    permanent_guard::verify();
    guard_budget::refresh();
    reclaim::release_idle_stack_pages();
}

/// The memory that a fiber's frames may use.
pub(crate) struct Stack {
    pub(super) slot: Slot,
    pub(super) top: usize,
    pub(super) size: usize,
}

impl Stack {
    /// The usable bytes: the requested size, rounded up to pages.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The addresses that the task may use: at least [`size`](Self::size) bytes.
    pub(super) fn bounds(&self) -> Range<usize> {
        self.frames().start + get_signal_reserve_size()..self.top
    }

    /// The addresses from the guard to the first frame, including the signal reserve.
    #[inline]
    pub(crate) fn frames(&self) -> Range<usize> {
        self.slot.usable().start..self.top
    }

    /// The state of a fiber that has not run. Call it once, and [`unregister`](Self::unregister) at the end.
    pub(super) fn create_resume_state(&self, context: SwitchContext) -> ResumeState {
        let state = ResumeState::new(context);
        if !self.slot.has_permanent_guard() {
            state.set(Flag::GuardAbsent);
            guard_budget::add_stack();
        }
        state
    }

    /// Ensures that the stack has its guard and keeps its pages until it has run and is saved again.
    ///
    /// # Safety
    /// `state` is stored at [`top`](Self::top), and stays there until [`unregister`](Self::unregister) has returned.
    #[inline(always)]
    pub(super) unsafe fn prepare_resume(&self, state: &ResumeState) {
        if state.announce_resume() {
            // SAFETY: the two functions have the same contract.
            unsafe { self.handle_flags(state) }
        }
    }

    /// # Safety
    /// As for [`prepare_resume`](Self::prepare_resume).
    #[cold]
    unsafe fn handle_flags(&self, state: &ResumeState) {
        // The caller may be another task, whose `errno` a switch must preserve.
        let errno = Errno::last_raw();
        state.complete_fence();
        if state.has_any(&[Flag::GuardAbsent, Flag::GuardCold]) {
            // SAFETY: `unregister` is called before `state` is moved or freed.
            unsafe { guard::restore(state, &self.slot) };
        }
        if state.has(Flag::PagesCold) {
            // SAFETY: `state` is directly above the frames, and `unregister` is called before it is moved or freed.
            unsafe { reclaim::register(state, &self.slot) };
        }
        Errno::set_raw(errno);
    }

    /// Ends every other thread's access to `state`, for a stack that will never run again.
    pub(super) fn unregister(&self, state: &ResumeState) {
        if !self.slot.has_permanent_guard() {
            guard::unregister(state);
            guard_budget::remove_stack();
        }
        reclaim::unregister(&self.slot);
    }
}
