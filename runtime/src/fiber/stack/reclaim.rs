//! Releases the pages below the stack pointer of each fiber that stays saved, whether its task is parked or it has none.
//!
//! A sweep visits the [candidates](super::candidates). It marks a saved fiber cold, and resuming the fiber clears the mark.
//! If the next sweep finds the mark, it releases the pages, and no sweep visits the fiber again until it has run.
//! [`resume`](super::resume) has the protocol. A sweep acts only on the marks of earlier sweeps, so it needs one fence.

use std::ops::{ControlFlow, Range};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use nix::time::ClockId;

use super::resume::{Flag, ResumeState, ResumeStateRef};
use super::slab::{self, Slab, Slot};
use crate::sys::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::sys::mutex::Mutex;
use crate::sys::{membarrier, memory};

/// The bytes of frames that every task is expected to touch.
pub(in crate::fiber) const SHALLOW_FRAMES_SIZE: usize = 1 << 10;
/// The minimum time from the end of a sweep to the start of the next, and so the minimum time that a fiber stays saved
/// before its pages are released. It is below 2 s so that jitter in a once-a-second caller does not make it 3 s.
const SWEEP_INTERVAL: Nanos = 3 * SECOND / 2;
/// The CPU time of one step, which limits a once-a-second caller to 5% of a CPU.
const STEP_CPU_TIME: Nanos = 50 * MILLISECOND;
/// The maximum duration of one step, for a caller that gets little CPU time.
const STEP_TIMEOUT: Nanos = 500 * MILLISECOND;

/// Runs one step of the sweep if one is due. Call this once a second, on a thread that may block.
pub(super) fn release_idle_stack_pages() {
    static STATE: Mutex<(Sweep, Nanos)> = Mutex::new((Sweep::new(), 0));

    let (sweep, due_at) = &mut *STATE.lock();
    if clock::now() >= *due_at && sweep.run_step().is_continue() {
        *due_at = clock::now() + SWEEP_INTERVAL;
    }
}

/// Clears the cold mark of the fiber in `slot`, and makes it a candidate. Waits for a release that is in progress.
///
/// # Safety
/// `state` lies in `slot`, directly above the frames. [`unregister`] is called for `slot` before `state` is moved or freed.
pub(super) unsafe fn register(state: &ResumeState, slot: &Slot) {
    let mut entry = slot.slab().candidates.lock(slot.index());
    // SAFETY: `unregister` drops the reference.
    entry.insert(unsafe { ResumeStateRef::new(state) });
    state.clear(Flag::PagesCold);
}

pub(super) fn unregister(slot: &Slot) {
    slot.slab().candidates.lock(slot.index()).remove();
}

/// The position of a sweep, which visits the slots in address order.
pub(in crate::fiber) struct Sweep {
    slab_address: usize,
    slot_index: usize,
    /// Whether a heavy fence has followed the marks of earlier sweeps.
    is_fenced: bool,
}

impl Sweep {
    pub(in crate::fiber) const fn new() -> Sweep {
        Sweep { slab_address: 0, slot_index: 0, is_fenced: false }
    }

    /// As [`run_until`](Self::run_until), for one step. The CPU clock costs a system call, so it is read once a slice.
    fn run_step(&mut self) -> ControlFlow<()> {
        const SLICE: Nanos = STEP_CPU_TIME / 10;
        let read_cpu_time = || clock::read(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap_or_else(clock::now);
        let deadline = clock::now() + STEP_TIMEOUT;
        let cpu_deadline = read_cpu_time() + STEP_CPU_TIME;
        while self.run_until(clock::now() + SLICE).is_break() {
            if clock::has_passed(deadline) || read_cpu_time() >= cpu_deadline {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    /// Breaks if `deadline` passes first. Otherwise the sweep has ended, and the next call starts another.
    pub(in crate::fiber) fn run_until(&mut self, deadline: Nanos) -> ControlFlow<()> {
        while let Some(slab) = slab::find_slab_from(self.slab_address) {
            if slab.pages.start != self.slab_address {
                self.slab_address = slab.pages.start;
                self.slot_index = 0;
            }
            while let Some(index) = slab.candidates.find_from(self.slot_index) {
                if !self.is_fenced {
                    self.is_fenced = membarrier::heavy_fence();
                }
                if !self.is_fenced {
                    // No mark can be acted on, so abandon the sweep.
                    *self = Sweep::new();
                    return ControlFlow::Continue(());
                }
                visit_slot(&slab, index);
                self.slot_index = index + 1;
                if clock::has_passed(deadline) {
                    return ControlFlow::Break(());
                }
            }
            self.slab_address = slab.pages.end;
            self.slot_index = 0;
        }
        *self = Sweep::new();
        ControlFlow::Continue(())
    }
}

fn visit_slot(slab: &Slab, index: usize) {
    let mut entry = slab.candidates.lock(index);
    let Some(state) = entry.get() else { return };
    if !state.may_modify(Flag::PagesCold) {
        if !state.context.is_in_use() {
            state.set(Flag::PagesCold);
        }
        return;
    }
    if state.has(Flag::KeepsPages) {
        return;
    }
    let frames = slab.get_usable_pages(index).start..ptr::from_ref::<ResumeState>(state).addr();
    let stack_pointer = state.context.stack_pointer.load(Relaxed);
    // A task may have switched to a stack that it allocated, and then the depth of its frames is unknown.
    if (frames.start..=frames.end).contains(&stack_pointer) {
        // SAFETY: the fiber cannot resume while the entry is locked. The switch is not `nostack`, so no red zone is live.
        unsafe { release_pages_below(frames, stack_pointer) };
    }
    entry.remove();
}

/// Keeps the pages that every task touches, and locked pages.
///
/// # Safety
/// `frames` is a fiber's stack, which holds no live data below `stack_pointer` and does not run during the call.
pub(in crate::fiber) unsafe fn release_pages_below(frames: Range<usize>, stack_pointer: usize) {
    let end = memory::align_down(stack_pointer.min(frames.end - SHALLOW_FRAMES_SIZE), memory::page_size());
    // SAFETY: these pages lie wholly below `stack_pointer`.
    _ = unsafe { memory::discard(frames.start..end) };
}
