//! AArch64: the thread pointer is `tpidr_el0`.

use std::arch::{asm, naked_asm};
use std::sync::atomic::Ordering::Relaxed;

use super::context::{Entry, SwitchContext, TlsSwitch};

/// Switches from the context in `x2` to the one in `x3`; the former will resume at the label `$resume`.
/// Passes `x0` and `x4` through. It jumps through `x17`, so that `bti c` is a valid landing pad.
#[rustfmt::skip]
macro_rules! switch_to_x3 {
    ($resume:literal) => {
        concat!(
            "
            ldrb w9, [x3, #{tls_switch}]
            cmp w9, #{by_instruction}
            b.ne 3f
            ldr x9, [x2, #{tp}]
            ldr x10, [x3, #{tp}]
            ldpsw x11, x12, [x3, #{malloc}]
            ldr x13, [x9, x11]
            ldr x14, [x9, x12]
            str x13, [x10, x11]
            str x14, [x10, x12]
            msr tpidr_el0, x10
        3:
            mrs x9, fpcr
            ldr w10, [x3, #{float}]
            str w9, [x2, #{float}]
            cmp w9, w10
            b.ne 6f
        4:
            adr x10, ", $resume, "
            str x10, [x2, #{pc}]
            stp x19, x29, [x2, #{registers}]
            mov x9, sp
            ldr x10, [x3, #{sp}]
            ldr x17, [x3, #{pc}]
            add x11, x3, #{resume_pending}
            add x12, x2, #{sp}
            ldp x19, x29, [x3, #{registers}]
            mov sp, x10
            str xzr, [x3, #{sp}]
            stlrb wzr, [x11]
            stlr x9, [x12]
            br x17
        6:
            msr fpcr, x10
            b 4b
            "
        )
    };
}

/// # Safety
/// As for [`crate::fiber::switch`].
#[inline(always)]
pub(crate) unsafe fn switch(from: &SwitchContext, to: &SwitchContext, entry: Entry, mut arg: *const ()) -> *const () {
    // SAFETY: the switch that comes back restores `x19`, `x29`, `sp` and the thread pointer; the rest is clobbered.
    unsafe {
        with_context_layout!(asm; switch_to_x3!("2f"), "2:", "bti c";
            inout("x0") arg, in("x2") from, in("x3") to, in("x4") entry,
            out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _, out("x25") _, out("x26") _,
            out("x27") _, out("x28") _, clobber_abi("C"),
        );
    }
    arg
}

/// The root of every fiber's stack. Entered with the argument in `x0`, the entry in `x4`, the fiber's context in
/// `x19` and zero in `x29`. Unwinders stop at the undefined return address, and frame-pointer walkers at the zero.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn trampoline() {
    with_context_layout!(naked_asm;
        ".cfi_startproc",
        ".cfi_undefined x30",
        "2:",
        "bti c",
        "blr x4",
        "mov x3, x0",
        "mov x0, x1",
        "mov x2, x19",
        switch_to_x3!("2b"),
        ".cfi_endproc";
    )
}

/// Calls `f(arg)` from a frame whose unwind information names `saved` as its caller.
///
/// # Safety
/// `saved` stays saved, and `f` is safe to call with `arg` and does not unwind.
pub(crate) unsafe fn call_as_if_from(saved: &SwitchContext, f: unsafe extern "C" fn(*mut ()), arg: *mut ()) {
    #[unsafe(naked)]
    unsafe extern "C" fn splice() {
        naked_asm!(
            ".cfi_startproc",
            ".cfi_def_cfa x20, 0",
            ".cfi_register x30, x21",
            ".cfi_register x19, x22",
            ".cfi_register x29, x23",
            "bti c",
            "str x30, [sp, #-16]!",
            "blr x1",
            "ldr x30, [sp], #16",
            "ret",
            ".cfi_endproc",
        )
    }

    let [x19, x29] = saved.registers.get();
    // SAFETY: `splice` is an ordinary, aligned call of `f`.
    unsafe {
        asm!("blr x2", in("x2") splice, in("x0") arg, in("x1") f, in("x20") saved.stack_pointer.load(Relaxed),
            in("x21") saved.resume_at.get(), in("x22") x19, in("x23") x29, clobber_abi("C"));
    }
}

/// The stack pointer, the program counter, and the two registers that a context saves.
#[inline(always)]
pub(crate) fn read_unwind_registers() -> [usize; 4] {
    let (stack, counter, base, frame);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("mov x0, sp", "adr x1, .", "mov x2, x19", "mov x3, x29",
            out("x0") stack, out("x1") counter, out("x2") base, out("x3") frame, options(preserves_flags));
    }
    [stack, counter, base, frame]
}

#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: this only reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// # Safety
/// `pointer` belongs to a block that no other thread is using, and the calling function uses no thread-local.
#[inline(always)]
pub(crate) unsafe fn set_thread_pointer(pointer: usize, _: TlsSwitch) {
    // SAFETY: no other thread uses the block, and the calling function keeps no thread-local's address.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags)) };
}

/// The registers of an interrupted context that hold the result of a system call that has just returned, and its second
/// and third arguments.
pub(crate) fn get_syscall_registers(context: &mut libc::mcontext_t) -> (&mut u64, [u64; 2]) {
    let arguments = [context.regs[1], context.regs[2]];
    (&mut context.regs[0], arguments)
}

pub(crate) fn can_write_thread_pointer() -> bool {
    true
}

/// Whether the guarded control stack is on.
pub(crate) fn has_shadow_stack() -> bool {
    let mut missing = 1_usize;
    // SAFETY: this is `chkfeat x16`, which clears the bits of enabled features and does nothing on older CPUs.
    unsafe { asm!("hint #40", inout("x16") missing, options(nostack, nomem, preserves_flags)) };
    missing == 0
}

/// Makes a valgrind client request. Does nothing, and returns zero, on a real CPU.
pub(crate) fn send_valgrind_request(request: usize, first: usize, second: usize) -> usize {
    let mut result = 0;
    // SAFETY: the rotations add up to 128 bits, and the `orr` is of a register with itself.
    unsafe {
        asm!("ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") &[request, first, second, 0, 0, 0], inout("x3") result, options(nostack, preserves_flags));
    }
    result
}
