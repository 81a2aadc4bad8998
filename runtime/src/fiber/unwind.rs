//! Reading the stack of a suspended task.
//!
//! Finding the return addresses is too slow for every one of many tasks, so a [`StackSignature`] recognizes an equal stack by
//! comparing a few words.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use super::Fiber;
use super::arch::{self, SwitchContext};
use crate::sys::memory;
use crate::sys::signal::frame::Registers;

/// Callers beyond this many are omitted.
pub(super) const MAX_FRAME_COUNT: usize = 96;
const WORD: usize = size_of::<usize>();

/// The calls that a task is in.
#[derive(Default)]
pub(crate) struct Trace {
    /// An address within each frame's current instruction, innermost first.
    pub(crate) addresses: Vec<usize>,
    /// Whether the stack was searched without knowing which function the task is in.
    pub(crate) is_inferred: bool,
    /// Whether the unwinding failed before the outermost frame.
    pub(crate) is_truncated: bool,
}

/// The registers that an unwinder starts from.
#[derive(Clone, Copy)]
pub(crate) struct UnwindRegisters {
    pub(super) stack_pointer: usize,
    pub(super) resume_at: usize,
    pub(super) registers: [usize; 2],
}

impl UnwindRegisters {
    /// Valid until the calling function returns.
    #[inline(always)]
    pub(crate) fn capture() -> UnwindRegisters {
        let [stack_pointer, resume_at, base, frame] = arch::read_unwind_registers();
        UnwindRegisters { stack_pointer, resume_at, registers: [base, frame] }
    }

    /// `None` if `context` is running.
    pub(super) fn read_saved(context: &SwitchContext) -> Option<UnwindRegisters> {
        context.is_saved().then(|| UnwindRegisters {
            stack_pointer: context.stack_pointer.load(Relaxed),
            resume_at: context.resume_at.get(),
            registers: context.registers.get(),
        })
    }

    /// # Safety
    /// The frames that these registers refer to stay unchanged during the call.
    unsafe fn inspect(self, f: &mut dyn FnMut()) {
        let context = SwitchContext::new();
        context.stack_pointer.store(self.stack_pointer, Relaxed);
        context.resume_at.set(self.resume_at);
        context.registers.set(self.registers);
        // SAFETY: the frames stay unchanged, and no other code can resume this local context.
        unsafe { inspect(&context, f) }
    }
}

impl From<UnwindRegisters> for Registers {
    fn from(UnwindRegisters { stack_pointer, resume_at, registers: [_, frame_pointer] }: UnwindRegisters) -> Registers {
        Registers { program_counter: resume_at, stack_pointer, frame_pointer, link: 0 }
    }
}

/// The frames of a task that stays suspended for `'a`.
pub(crate) struct Frames<'a> {
    innermost: UnwindRegisters,
    top: usize,
    suspended: PhantomData<&'a ()>,
}

impl<T> Fiber<T> {
    /// The frames from the saved context or, if the fiber is running, from `registers_if_running`.
    ///
    /// # Safety
    /// The fiber has frames, and none of those in the result returns while the result lives. If the fiber is running,
    /// `registers_if_running` was captured on it.
    pub(crate) unsafe fn frames(&self, registers_if_running: Option<UnwindRegisters>) -> Option<Frames<'_>> {
        // A task may have moved to a stack that it allocated.
        let innermost = UnwindRegisters::read_saved(self.context())
            .or(registers_if_running)
            .filter(|registers| self.stack.frames().contains(&registers.stack_pointer))?;
        Some(Frames { innermost, top: self.stack.top, suspended: PhantomData })
    }
}

impl Frames<'_> {
    /// The bytes in use. Equal call chains have equal depths.
    pub(crate) fn depth(&self) -> usize {
        self.top - self.innermost.stack_pointer
    }

    /// The word that lies `offset` bytes above the stack pointer, which is less than the depth.
    #[inline(always)]
    fn read_word(&self, offset: usize) -> usize {
        // SAFETY: the word lies within the frames.
        unsafe { memory::read_word(self.innermost.stack_pointer + offset) }
    }

    /// Unwinds the stack. `None` if not even one caller can be found.
    pub(crate) fn read(&self) -> Option<(StackSignature, Trace)> {
        let (start, mut callers) = (self.innermost.stack_pointer, Vec::new());
        let mut is_past_boundary = false;
        let mut visit = |frame: &backtrace::Frame| {
            let (address, stack_pointer) = (frame.ip().addr(), frame.sp().addr());
            if is_past_boundary {
                callers.push((address, stack_pointer.wrapping_sub(start)));
            }
            is_past_boundary |= address == self.innermost.resume_at;
            callers.len() < MAX_FRAME_COUNT
        };
        // SAFETY: the frames stay unchanged for the lifetime of `self`. The unwinder that the crate calls is thread-safe; the
        // crate's own lock is held while symbols are read, which may take indefinitely.
        unsafe { self.innermost.inspect(&mut || backtrace::trace_unsynchronized(&mut visit)) };

        // Each return address lies in the callee's frame. One that is signed is not found, and ends the chain.
        let (mut returns, mut last_frame) = (Vec::new(), 0..0);
        for (address, end) in callers.into_iter().take_while(|&(_, end)| end <= self.depth()) {
            let mut frame = last_frame.end / WORD..end / WORD;
            let Some(slot) = frame.rfind(|slot| self.read_word(slot * WORD) == address) else { break };
            returns.push((slot * WORD, address));
            last_frame = last_frame.end..end;
        }
        let (resume_at, calls) =
            (self.innermost.resume_at, returns.iter().map(|&(_, address)| address.wrapping_sub(1)));
        let trace = Trace { addresses: [resume_at - 1].into_iter().chain(calls).collect(), ..Trace::default() };
        (!returns.is_empty()).then_some((StackSignature { depth: self.depth(), resume_at, returns }, trace))
    }
}

/// The call chain of a stack.
pub(crate) struct StackSignature {
    depth: usize,
    resume_at: usize,
    /// Each return address, after its offset from the stack pointer.
    returns: Vec<(usize, usize)>,
}

impl StackSignature {
    pub(crate) fn matches(&self, frames: &Frames<'_>) -> bool {
        self.depth == frames.depth()
            && self.resume_at == frames.innermost.resume_at
            && self.returns.iter().all(|&(offset, address)| frames.read_word(offset) == address)
    }
}

/// Calls `f` so that a backtrace taken inside it continues into the frames of `saved`, instead of the caller's.
///
/// Only the unwind tables are redirected. `f` runs on the caller's stack with the caller's thread-locals, so the saved
/// stack is not written to and needs neither free space nor a guard. A panic in `f` aborts.
///
/// # Safety
/// `saved` is saved and has frames, and no thread resumes it during the call.
pub(super) unsafe fn inspect(saved: &SwitchContext, mut f: &mut dyn FnMut()) {
    unsafe extern "C" fn call(f: *mut ()) {
        // SAFETY: this is the pointer passed below.
        unsafe { (*f.cast::<&mut dyn FnMut()>())() }
    }

    debug_assert!(saved.is_saved());
    // SAFETY: `saved` stays saved during the call, and `call` cannot unwind.
    unsafe { arch::call_as_if_from(saved, call, (&raw mut f).cast()) }
}
