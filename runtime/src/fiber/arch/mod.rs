//! The instructions that differ between CPUs, behind one interface.
//!
//! The switch is inline assembly that declares every register clobbered, so the compiler saves only those that are
//! live. It jumps rather than calls or returns, which keeps the CPU's return predictor consistent, and it pushes nothing,
//! which keeps the enclosing function's unwind information valid until its last few instructions. In order, it:
//!
//! 1. changes the thread pointer, and copies malloc's words to the next thread-local block;
//! 2. saves the floating-point control state, and loads the next context's if that differs;
//! 3. exchanges the registers and the stack pointer, and marks the next context as running and no longer pending;
//! 4. publishes the old stack pointer, and jumps.
//!
//! An idle fiber is a context saved at the start of the trampoline: a loop that calls an entry, then switches.

/// Expands to `$asm!`, with the offsets of a context's fields as named operands after `$template`.
macro_rules! with_context_layout {
    ($asm:ident; $($template:expr),+; $($operands:tt)*) => {
        std::arch::$asm!(
            $($template),+,
            sp = const std::mem::offset_of!(SwitchContext, stack_pointer),
            pc = const std::mem::offset_of!(SwitchContext, resume_at),
            registers = const std::mem::offset_of!(SwitchContext, registers),
            tp = const std::mem::offset_of!(SwitchContext, thread_pointer),
            malloc = const std::mem::offset_of!(SwitchContext, malloc_words),
            float = const std::mem::offset_of!(SwitchContext, float_control),
            tls_switch = const std::mem::offset_of!(SwitchContext, tls_switch),
            resume_pending = const std::mem::offset_of!(SwitchContext, resume_pending),
            by_instruction = const TlsSwitch::Instruction as u8,
            $($operands)*
        )
    };
}

mod context;

cfg_select! {
    target_arch = "x86_64" => {
        mod x86_64;
        pub(super) use x86_64::*;
    }
    target_arch = "aarch64" => {
        mod aarch64;
        pub(super) use aarch64::*;
    }
}

pub(super) use context::{DEFAULT_FLOAT_CONTROL, TlsSwitch};
pub(crate) use context::{Entry, Resume, SwitchContext};

const VALGRIND_IS_RUNNING: usize = 0x1001;
/// Without these, valgrind interprets a switch between adjacent stacks as one huge frame.
pub(super) const VALGRIND_STACK_REGISTER: usize = 0x1501;
pub(super) const VALGRIND_STACK_DEREGISTER: usize = 0x1502;

pub(super) fn is_valgrind_running() -> bool {
    send_valgrind_request(VALGRIND_IS_RUNNING, 0, 0) != 0
}
