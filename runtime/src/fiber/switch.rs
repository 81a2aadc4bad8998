//! Switching between stacks and between thread-local blocks.
//!
//! The compiler treats the thread pointer as a constant, and may read it at any point of a function. That holds here:
//! the pointer changes only inside one block of assembly, and is the same again when that block ends.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::arch::{self, Entry, SwitchContext, TlsSwitch};
use super::glibc;

impl SwitchContext {
    /// The context of a fiber without frames, which will be stored at `address`. It is saved in the trampoline.
    pub(super) fn idle(stack_top: usize, address: *const SwitchContext, thread_pointer: usize) -> SwitchContext {
        let context = SwitchContext::new();
        context.stack_pointer.store(stack_top, Relaxed);
        context.resume_at.set(arch::trampoline as *const () as usize);
        context.registers.set([address as usize, 0]);
        context.set_thread_pointer(thread_pointer);
        context
    }

    /// Makes this the running context of the calling OS thread's own stack. No other thread may be using it.
    pub(crate) fn adopt_thread(&self) {
        self.stack_pointer.store(0, Relaxed);
        self.set_thread_pointer(arch::thread_pointer());
    }

    fn set_thread_pointer(&self, thread_pointer: usize) {
        if let Some(glibc) = glibc::get() {
            self.thread_pointer.set(thread_pointer);
            self.malloc_words.set(glibc.malloc_words());
            let by_instruction = arch::can_write_thread_pointer();
            self.tls_switch.set(if by_instruction { TlsSwitch::Instruction } else { TlsSwitch::SystemCall });
        }
    }
}

/// Saves the running stack in `from` and resumes `to`, whose own `switch` call returns `arg`.
///
/// If `to` is an idle fiber, it calls `entry(arg)` instead. When that returns, the fiber becomes idle again and the
/// [`Resume`](super::Resume) takes effect.
///
/// # Safety
/// `from` is the running context. `to` is saved, the caller has the sole right to resume it, and its guard is ensured, by
/// `prepare_start` if it is idle. If it has frames it last ran on this thread, unless it is a fiber that owns its thread-locals. `entry` returns a context
/// with frames that meets these conditions.
#[inline(always)]
pub(crate) unsafe fn switch(from: &SwitchContext, to: &SwitchContext, entry: Entry, arg: *const ()) -> *const () {
    debug_assert!(to.is_saved() && !from.is_saved());
    // SAFETY: the caller alone resumes `to`. An idle fiber resumes in the trampoline, which calls the entry.
    unsafe { arch::switch(from, to, entry, arg) }
}

/// Runs `f` on the current stack, but with the thread-locals and the identity of the OS thread.
///
/// # Safety
/// `running` is the running context, `scheduler` is the context that this thread adopted, and `f` does not switch.
pub(crate) unsafe fn with_thread_tls<R>(
    running: &SwitchContext,
    scheduler: &SwitchContext,
    f: impl FnOnce() -> R,
) -> R {
    // Neither function may be inlined: that keeps every thread-local address on its own side of the change.
    #[inline(never)]
    unsafe fn call_with_moved_tls<R>(
        running: &SwitchContext,
        scheduler: &SwitchContext,
        f: impl FnOnce() -> R,
    ) -> thread::Result<R> {
        // SAFETY: `scheduler` is saved, so its thread-locals are free, and nothing unwinds between the two calls.
        unsafe {
            move_tls(running, scheduler);
            let result = call_catching_panic(f);
            move_tls(scheduler, running);
            result
        }
    }

    // std counts panics in a thread-local, so a panic must end on the thread pointer where it began.
    #[inline(never)]
    fn call_catching_panic<R>(f: impl FnOnce() -> R) -> thread::Result<R> {
        panic::catch_unwind(AssertUnwindSafe(f))
    }

    // Comparing with the live thread pointer also covers a nested call.
    if scheduler.tls_switch.get() == TlsSwitch::Never || arch::thread_pointer() == scheduler.thread_pointer() {
        return f();
    }
    // SAFETY: `scheduler` is saved while this thread runs `running`, and `f` does not switch.
    unsafe { call_with_moved_tls(running, scheduler, f) }.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// The part of the switch that concerns thread-locals.
///
/// # Safety
/// The thread pointer is that of `from`, no other thread uses the block of `to`, and the caller uses no thread-local.
#[inline(always)]
unsafe fn move_tls(from: &SwitchContext, to: &SwitchContext) {
    // SAFETY: only this thread uses the two blocks, and the offsets lie within any block.
    unsafe {
        for offset in to.malloc_words.get() {
            let word =
                |context: &SwitchContext| context.thread_pointer().wrapping_add_signed(offset as isize) as *mut usize;
            *word(to) = *word(from);
        }
        arch::set_thread_pointer(to.thread_pointer(), to.tls_switch.get());
    }
}
