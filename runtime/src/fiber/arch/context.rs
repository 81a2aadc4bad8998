//! The saved state of a stack: everything that the switch reads and writes.
//!
//! A context is either *saved* or *running*, and its stack pointer is zero while it is running. The switch stores the
//! stack pointer last, with release ordering, when it is already on the next stack and the next thread pointer. So a
//! thread that observes [`SwitchContext::is_saved`] may resume the context at once, even if a signal interrupts the switch.

use std::cell::Cell;

use crate::sys::atomic::Ordering::Acquire;
use crate::sys::atomic::{AtomicBool, AtomicUsize};

cfg_select! {
    target_arch = "x86_64" => {
        /// The two halves of MXCSR, then the x87 control word.
        pub(crate) type FloatControl = [u16; 3];
        pub(crate) const DEFAULT_FLOAT_CONTROL: FloatControl = [0x1f80, 0, 0x037f];
    }
    target_arch = "aarch64" => {
        /// The defined half of FPCR.
        pub(crate) type FloatControl = u32;
        pub(crate) const DEFAULT_FLOAT_CONTROL: FloatControl = 0;
    }
}

/// How the switch sets the thread pointer.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(crate) enum TlsSwitch {
    /// It does not: fibers use their thread's thread-locals.
    Never,
    Instruction,
    SystemCall,
}

/// The saved registers and the thread pointer of a stack, in one cache line.
#[repr(C)]
pub(crate) struct SwitchContext {
    pub(in crate::fiber) stack_pointer: AtomicUsize,
    pub(in crate::fiber) resume_at: Cell<usize>,
    /// The two registers that inline assembly cannot declare clobbered: the base pointer, then the frame pointer.
    pub(in crate::fiber) registers: Cell<[usize; 2]>,
    /// Zero if fibers use their thread's thread-locals.
    pub(in crate::fiber) thread_pointer: Cell<usize>,
    /// The offsets from the thread pointer of the words that stay with the OS thread: malloc's cache and arena.
    pub(in crate::fiber) malloc_words: Cell<[i32; 2]>,
    pub(in crate::fiber) float_control: Cell<FloatControl>,
    pub(in crate::fiber) tls_switch: Cell<TlsSwitch>,
    /// Set by the thread that is about to resume this context. The switch clears it after zeroing `stack_pointer`.
    pub(in crate::fiber) resume_pending: AtomicBool,
    /// The address of the context that this one last resumed. Only a prefetch hint.
    pub(in crate::fiber) successor: Cell<usize>,
}

// SAFETY: the cells are accessed only by the thread that runs the context or has the sole right to resume it, and that
// right passes through `stack_pointer` with release and acquire ordering.
unsafe impl Sync for SwitchContext {}

/// The context to resume when an [`Entry`] has returned, and the value that its `switch` call returns.
#[repr(C)]
pub(crate) struct Resume {
    pub(crate) to: *const SwitchContext,
    pub(crate) arg: *const (),
}

/// The outermost function on a fiber.
pub(crate) type Entry = unsafe extern "C" fn(arg: *const ()) -> Resume;

impl SwitchContext {
    pub(crate) const fn new() -> SwitchContext {
        SwitchContext {
            stack_pointer: AtomicUsize::new(0),
            resume_at: Cell::new(0),
            registers: Cell::new([0; 2]),
            thread_pointer: Cell::new(0),
            malloc_words: Cell::new([0; 2]),
            float_control: Cell::new(DEFAULT_FLOAT_CONTROL),
            tls_switch: Cell::new(TlsSwitch::Never),
            resume_pending: AtomicBool::new(false),
            successor: Cell::new(0),
        }
    }

    /// False from the switch to this context until the switch away has left its stack and its thread-locals.
    #[inline(always)]
    pub(crate) fn is_saved(&self) -> bool {
        self.stack_pointer.load(Acquire) != 0
    }

    /// Whether the context is running or about to be resumed. The loads mirror the order of the switch's stores.
    pub(in crate::fiber) fn is_in_use(&self) -> bool {
        self.resume_pending.load(Acquire) || !self.is_saved()
    }

    pub(in crate::fiber) fn thread_pointer(&self) -> usize {
        self.thread_pointer.get()
    }
}
