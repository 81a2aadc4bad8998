//! Which P a worker owns, and how other threads take and grant one.
//!
//! **Invariant:** a worker uses its P only inside a critical section, and the P is retaken only outside one.
//!
//! Every runtime call enters a section and retakes are rare, so the monitor pays for the fence. Go's alternative, a
//! compare-and-swap around each system call, would have to surround all user code here.
//!
//! | Worker, entering | Monitor, retaking |
//! |---|---|
//! | store `section` = inside | set `RETAKE_REQUESTED` |
//! | light fence | heavy fence |
//! | load `state` | load `section` |
//!
//! At least one sees the other's write. A monitor that sees "inside" gives up. A worker that sees the request clears it,
//! and the monitor takes the P only by an exchange that finds it still set, so exactly one of them wins. Leaving a
//! section is a release and the monitor's load an acquire, which carries the P's contents to its next owner.
//!
//! A worker without a P takes an idle one, or waits for a [grant](ProcOwnership::grant_proc).

use crate::sys::atomic::{AtomicU32, AtomicU64, Ordering::*, fence};
use crate::sys::clock::NEVER;
use crate::sys::{futex, membarrier};

/// One more than the index of the owned P, or 0.
const PROC_MASK: u32 = 0xffff;
const RETAKE_REQUESTED: u32 = 1 << 16;
/// Since the last acknowledgement, the P was retaken or granted, or used while the world was stopped.
const PROC_CHANGED: u32 = 1 << 17;
const YIELD_REQUESTED: u32 = 1 << 18;
/// Every entry takes the slow path and its full fence: `membarrier` is unavailable, or the world is being stopped.
const FENCE_REQUIRED: u32 = 1 << 19;
/// The pinned task, which waits inside a section, is runnable.
const WOKEN: u32 = 1 << 20;
/// The task sleeps in the preemption handler, and accepts a grant.
const PREEMPTED: u32 = 1 << 21;
const SLOW_PATH_MASK: u32 = RETAKE_REQUESTED | PROC_CHANGED | YIELD_REQUESTED | FENCE_REQUIRED;

/// Whether a worker is in a section, and which observers have seen it there. Its next store clears their bits.
#[derive(Clone, Copy)]
pub(crate) struct SectionState(u64);

#[derive(Clone, Copy)]
pub(crate) enum ObservedBy {
    Monitor = 4,
    /// All thieves share this bit, so it is only a hint.
    Thief = 8,
}

impl SectionState {
    const OUTSIDE: u64 = 0;
    const INSIDE: u64 = 1;
    const IN_BLOCKING_CALL: u64 = 2;

    pub(crate) fn is_inside(self) -> bool {
        self.0 & Self::INSIDE != 0
    }

    pub(crate) fn is_in_blocking_call(self) -> bool {
        self.0 & Self::IN_BLOCKING_CALL != 0
    }

    /// Whether the worker has neither entered nor left a section since `observer` saw it.
    pub(crate) fn is_unchanged_since(self, observer: ObservedBy) -> bool {
        self.0 & observer as u64 != 0
    }
}

pub(crate) enum EnterResult {
    FastPath,
    /// Call [`ProcOwnership::acknowledge_requests`] before using the P.
    SlowPath,
    /// The worker is inside already: the allocator, for example, has called the runtime.
    Nested,
}

pub(crate) struct Acknowledgement {
    pub(crate) proc: Option<usize>,
    pub(crate) is_yield_requested: bool,
}

pub(crate) struct ProcOwnership {
    /// A [`SectionState`]. The worker stores only constants, so that a section lengthens no chain of dependent loads. It
    /// is a whole word, which CPUs forward from a store to a load faster than a byte.
    section: AtomicU64,
    state: AtomicU32,
}

fn decode_proc(state: u32) -> Option<usize> {
    ((state & PROC_MASK) as usize).checked_sub(1)
}

/// The worker's side.
impl ProcOwnership {
    /// Starts inside a section, with no P.
    pub(super) fn new() -> ProcOwnership {
        let state = if membarrier::is_asymmetric() { 0 } else { FENCE_REQUIRED };
        ProcOwnership { section: AtomicU64::new(SectionState::INSIDE), state: AtomicU32::new(state) }
    }

    #[inline(always)]
    pub(crate) fn is_in_own_section(&self) -> bool {
        SectionState(self.section.load(Relaxed)).is_inside()
    }

    #[inline(always)]
    pub(crate) fn enter(&self) -> EnterResult {
        if self.is_in_own_section() { EnterResult::Nested } else { self.enter_from_outside() }
    }

    #[inline(always)]
    pub(crate) fn enter_from_outside(&self) -> EnterResult {
        debug_assert!(!self.is_in_own_section());
        self.section.store(SectionState::INSIDE, Relaxed);
        membarrier::light_fence();
        if self.state.load(Relaxed) & SLOW_PATH_MASK == 0 { EnterResult::FastPath } else { EnterResult::SlowPath }
    }

    #[inline(always)]
    pub(crate) fn leave(&self) {
        self.leave_to(SectionState::OUTSIDE);
    }

    #[inline(always)]
    pub(crate) fn leave_for_blocking_call(&self) {
        self.leave_to(SectionState::IN_BLOCKING_CALL);
    }

    #[inline(always)]
    fn leave_to(&self, section: u64) {
        debug_assert!(self.is_in_own_section());
        self.section.store(section, Release);
        membarrier::light_fence();
    }

    /// Inside a section, clears every request, stops accepting a grant, and returns what the worker owns.
    pub(super) fn acknowledge_requests(&self) -> Acknowledgement {
        debug_assert!(self.is_in_own_section());
        fence(SeqCst);
        let mut state = self.state.load(Acquire);
        if state & !(PROC_MASK | FENCE_REQUIRED) != 0 {
            state = self.state.fetch_and(PROC_MASK | FENCE_REQUIRED, AcqRel);
        }
        Acknowledgement { proc: decode_proc(state), is_yield_requested: state & YIELD_REQUESTED != 0 }
    }

    pub(super) fn acquire_proc(&self, proc: usize) {
        let state = self.state.fetch_or(proc as u32 + 1, AcqRel);
        debug_assert!(state & (PROC_MASK | WOKEN | PREEMPTED) == 0 && self.is_in_own_section(), "state: {state:#x}");
    }

    /// Gives up the P, inside a section. Returns false, and keeps it, if the pinned task has been woken already.
    pub(super) fn try_release_proc(&self) -> bool {
        let release =
            |state: u32| if state & WOKEN != 0 { state & !WOKEN } else { state & FENCE_REQUIRED | PROC_CHANGED };
        let state = self.state.update(AcqRel, Acquire, release);
        debug_assert!(state & PROC_MASK != 0 && self.is_in_own_section(), "state: {state:#x}");
        state & WOKEN == 0
    }

    /// From the signal handler, outside a section: accepts a grant, and gives up the P, which it returns. An error means
    /// that the task has a P and was not asked to yield.
    pub(crate) fn try_preempt(&self) -> Result<Option<usize>, ()> {
        let preempt = |state: u32| {
            let may_preempt = state & PROC_MASK == 0 || state & YIELD_REQUESTED != 0;
            may_preempt.then_some(state & FENCE_REQUIRED | PROC_CHANGED | PREEMPTED)
        };
        self.state.try_update(AcqRel, Acquire, preempt).map(decode_proc).map_err(drop)
    }

    pub(crate) fn wait_for_grant(&self) {
        self.sleep_while(|state| state & PROC_MASK == 0);
    }

    /// After [`ProcOwnership::try_preempt`], sleeps until the task is resumed, with or without a P.
    pub(crate) fn wait_for_resume(&self) {
        self.sleep_while(|state| state & PREEMPTED != 0);
    }

    fn sleep_while(&self, condition: impl Fn(u32) -> bool) {
        while let state = self.state.load(Acquire)
            && condition(state)
        {
            futex::wait(&self.state, state, NEVER);
        }
    }
}

/// Other threads' side.
impl ProcOwnership {
    #[inline]
    pub(crate) fn load_section(&self) -> SectionState {
        SectionState(self.section.load(Acquire))
    }

    /// Sets the bit of `observer`, and returns the state from before.
    pub(crate) fn observe_section(&self, observer: ObservedBy) -> SectionState {
        SectionState(self.section.fetch_or(observer as u64, Relaxed))
    }

    #[inline]
    pub(crate) fn proc_index(&self) -> Option<usize> {
        decode_proc(self.state.load(Relaxed))
    }

    /// Marks the pinned task as runnable. Returns whether it needs a grant.
    pub(crate) fn mark_woken(&self) -> bool {
        self.state.fetch_or(WOKEN, AcqRel) & PROC_MASK == 0
    }

    /// Hands over `proc`, unless the worker no longer accepts a grant.
    pub(crate) fn grant_proc(&self, proc: usize) -> bool {
        self.update_and_wake(|state| {
            let is_accepted = state & PROC_MASK == 0 && state & (WOKEN | PREEMPTED) != 0;
            is_accepted.then_some(state & !(WOKEN | PREEMPTED) | PROC_CHANGED | (proc as u32 + 1))
        })
    }

    pub(crate) fn resume_without_proc(&self) {
        self.update_and_wake(|state| (state & PREEMPTED != 0).then_some(state & !PREEMPTED));
    }

    fn update_and_wake(&self, update: impl FnMut(u32) -> Option<u32>) -> bool {
        let is_updated = self.state.try_update(AcqRel, Acquire, update).is_ok();
        if is_updated {
            futex::wake(&self.state);
        }
        is_updated
    }

    /// Makes every entry after the next heavy fence take the slow path.
    pub(crate) fn force_slow_path(&self) {
        self.state.fetch_or(FENCE_REQUIRED, AcqRel);
    }

    /// Undoes [`ProcOwnership::force_slow_path`] after one more entry, which acquires what the caller wrote meanwhile.
    pub(super) fn allow_fast_path(&self) {
        if membarrier::is_asymmetric() {
            self.state.update(AcqRel, Acquire, |state| state & !FENCE_REQUIRED | PROC_CHANGED);
        }
    }

    pub(super) fn is_yield_requested(&self) -> bool {
        self.state.load(Acquire) & YIELD_REQUESTED != 0
    }

    pub(super) fn request_yield(&self) {
        self.state.fetch_or(YIELD_REQUESTED, AcqRel);
    }

    /// The first step of a retake. One heavy fence follows for any number of workers. Only the monitor retakes.
    pub(crate) fn request_retake(&self) {
        self.state.fetch_or(RETAKE_REQUESTED, AcqRel);
    }

    /// The last step: takes `proc` if the worker owns it, and has stayed outside a section since the monitor observed it.
    pub(crate) fn try_retake(&self, proc: usize) -> bool {
        let retake = |state: u32| {
            let flags = state & (FENCE_REQUIRED | YIELD_REQUESTED);
            (state & RETAKE_REQUESTED != 0 && decode_proc(state) == Some(proc)).then_some(flags | PROC_CHANGED)
        };
        let section = self.load_section();
        !section.is_inside()
            && section.is_unchanged_since(ObservedBy::Monitor)
            && self.state.try_update(AcqRel, Acquire, retake).is_ok()
    }
}
