//! Repeating the preemption signal at the moment when a task returns from libc's allocator.
//!
//! A task can spend nearly all of its time there, so that a timer would miss it again and again. The handler instead
//! replaces the call's return address with that of a trampoline. One such call is in progress at a time, since the allocator
//! calls no other library. While it is, a backtrace ends at the trampoline.

use crate::fiber::frame_table::ReturnSlot;
use crate::sys::signal::cpu_timer;
use crate::sys::signal::frame::SignalFrame;
use std::arch::naked_asm;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An unwinder looks up the instruction before a return address, so the trampoline is entered after a `nop`.
const NOP_SIZE: usize = if cfg!(target_arch = "x86_64") { 1 } else { 4 };

thread_local! {
    /// The return address that was replaced last.
    static RETURN_ADDRESS: AtomicUsize = const { AtomicUsize::new(0) };
}

/// Returns whether the call is hooked now.
///
/// # Safety
/// `frame` interrupted a call of libc's allocator, which keeps `return_address` in `slot`.
pub(super) unsafe fn install(frame: &SignalFrame, slot: ReturnSlot, return_address: usize) -> bool {
    let hook = (trampoline as *const ()).expose_provenance() + NOP_SIZE;
    if return_address == hook {
        return true;
    }
    // After a function's epilogue has loaded its link register, the slot on the stack is dead, and so is the hook. The next
    // one then overwrites `RETURN_ADDRESS`.
    match slot {
        // SAFETY: the call reads the slot only to return, and the trampoline continues at `return_address`.
        ReturnSlot::Stack(address) => unsafe { ptr::with_exposed_provenance_mut::<usize>(address).write(hook) },
        // SAFETY: as above, for a register.
        ReturnSlot::LinkRegister => unsafe { frame.set_link_register(hook) },
        ReturnSlot::Signed(_) => return false,
    }
    RETURN_ADDRESS.with(|saved| saved.store(return_address, Relaxed));
    true
}

/// Returns the address at which the task continues.
extern "C" fn handle_return() -> usize {
    let return_address = RETURN_ADDRESS.with(|saved| saved.load(Relaxed));
    cpu_timer::raise();
    return_address
}

/// Entered by a return, so the stack is aligned, and only the result and the callee-saved registers are live.
#[unsafe(naked)]
unsafe extern "C" fn trampoline() {
    cfg_select! {
        target_arch = "x86_64" => naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined rip",
            "nop",
            "push rax",
            "push rax",
            "call {handle_return}",
            "mov [rsp + 8], rax",
            "pop rax",
            "ret",
            ".cfi_endproc",
            handle_return = sym handle_return,
        ),
        target_arch = "aarch64" => naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined x30",
            "nop",
            "str x0, [sp, #-16]!",
            "bl {handle_return}",
            "mov x30, x0",
            "ldr x0, [sp], #16",
            "ret",
            ".cfi_endproc",
            handle_return = sym handle_return,
        ),
    }
}
