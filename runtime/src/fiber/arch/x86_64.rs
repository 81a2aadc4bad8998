//! x86-64: the thread pointer is the base of `fs`.

use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::arch::{asm, naked_asm};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::context::{Entry, SwitchContext, TlsSwitch};

const ARCH_SET_FS: usize = 0x1002;

/// Whether the CPU has `r16` to `r31`. Inline assembly cannot declare them clobbered, and no `cfg` says if a build uses them.
pub(in crate::fiber) static HAS_APX: AtomicBool = AtomicBool::new(false);

/// Call before the first switch.
pub(crate) fn detect_cpu_features() {
    const APX_F: u32 = 1 << 21;
    HAS_APX.store(__cpuid(0).eax >= 7 && __cpuid_count(7, 1).edx & APX_F != 0, Relaxed);
}

/// Switches from the context in `rsi` to the one in `rdx`; the former will resume at the label `$resume`.
/// Passes `rdi` and `r12` through. The order is the fastest measured: instructions after `wrfsbase` overlap with it.
#[rustfmt::skip]
macro_rules! switch_to_rdx {
    ($resume:literal) => {
        concat!(
            "
            mov r9, [rdx + {tp}]
            test r9, r9
            jz 3f
            mov r8, [rsi + {tp}]
            movsxd rax, dword ptr [rsi + {malloc}]
            movsxd rcx, dword ptr [rsi + {malloc} + 4]
            mov r10, [r8 + rax]
            mov r11, [r8 + rcx]
            cmp byte ptr [rdx + {tls_switch}], {by_instruction}
            jne 7f
            wrfsbase r9
            mov [r9 + rax], r10
            mov [r9 + rcx], r11
        3:
            lea r8, [rip + ", $resume, "]
            mov [rsi + {pc}], r8
            mov [rsi + {registers}], rbx
            mov [rsi + {registers} + 8], rbp
            mov r8, rsp
            mov r10, [rdx + {sp}]
            mov qword ptr [rdx + {sp}], 0
            mov byte ptr [rdx + {resume_pending}], 0
            fnstcw [rsi + {float} + 4]
            stmxcsr [rsi + {float}]
            mov eax, [rsi + {float}]
            xor eax, [rdx + {float}]
            test eax, -64 // The low bits of MXCSR record exceptions, and no call preserves them.
            jnz 6f
            movzx ecx, word ptr [rsi + {float} + 4]
            cmp cx, [rdx + {float} + 4]
            jne 6f
        4:
            mov rbx, [rdx + {registers}]
            mov rbp, [rdx + {registers} + 8]
            mov rsp, r10
            mov [rsi + {sp}], r8
            jmp [rdx + {pc}]
        6:
            ldmxcsr [rdx + {float}]
            fldcw [rdx + {float} + 4]
            jmp 4b
        7:
            mov [r9 + rax], r10
            mov [r9 + rcx], r11
            mov r8, rdi
            mov r10, rsi
            mov eax, {arch_prctl}
            mov edi, {set_fs}
            mov rsi, r9
            syscall
            mov rdi, r8
            mov rsi, r10
            jmp 3b
            "
        )
    };
}

/// # Safety
/// As for [`crate::fiber::switch`].
#[inline(always)]
pub(crate) unsafe fn switch(from: &SwitchContext, to: &SwitchContext, entry: Entry, arg: *const ()) -> *const () {
    /// # Safety
    /// As for [`switch`].
    #[cold]
    #[inline(never)]
    unsafe fn switch_in_call(from: &SwitchContext, to: &SwitchContext, entry: Entry, arg: *const ()) -> *const () {
        // SAFETY: no value is live across the switch here, and a call clobbers the registers of APX.
        unsafe { switch_inline(from, to, entry, arg) }
    }

    // SAFETY: the contracts are the same.
    unsafe {
        if HAS_APX.load(Relaxed) { switch_in_call(from, to, entry, arg) } else { switch_inline(from, to, entry, arg) }
    }
}

/// # Safety
/// As for [`switch`], and the calling function keeps no value in the registers of APX.
#[inline(always)]
unsafe fn switch_inline(from: &SwitchContext, to: &SwitchContext, entry: Entry, mut arg: *const ()) -> *const () {
    // SAFETY: the switch that comes back restores `rbx`, `rbp`, `rsp` and the thread pointer; the rest is clobbered.
    unsafe {
        with_context_layout!(asm; switch_to_rdx!("2f"), "2:";
            arch_prctl = const libc::SYS_arch_prctl, set_fs = const ARCH_SET_FS,
            inout("rdi") arg, in("rsi") from, in("rdx") to, inout("r12") entry => _,
            out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
        );
    }
    arg
}

/// The root of every fiber's stack. Entered with the argument in `rdi`, the entry in `r12`, the fiber's context in
/// `rbx` and zero in `rbp`. Unwinders stop at the undefined return address, and frame-pointer walkers at the zero.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn trampoline() {
    with_context_layout!(naked_asm;
        ".cfi_startproc",
        ".cfi_undefined rip",
        "2:",
        "call r12",
        "mov rdi, rdx",
        "mov rdx, rax",
        "mov rsi, rbx",
        switch_to_rdx!("2b"),
        ".cfi_endproc";
        arch_prctl = const libc::SYS_arch_prctl, set_fs = const ARCH_SET_FS,
    )
}

/// Calls `f(arg)` from a frame whose unwind information names `saved` as its caller. It is out of line, so that no value is live
/// in the registers of APX.
///
/// # Safety
/// `saved` stays saved, and `f` is safe to call with `arg` and does not unwind.
#[inline(never)]
pub(crate) unsafe fn call_as_if_from(saved: &SwitchContext, f: unsafe extern "C" fn(*mut ()), arg: *mut ()) {
    #[unsafe(naked)]
    unsafe extern "C" fn splice() {
        naked_asm!(
            ".cfi_startproc",
            ".cfi_def_cfa r12, 0",
            ".cfi_register rip, r13",
            ".cfi_register rbx, r14",
            ".cfi_register rbp, r15",
            "push rax",
            "call rsi",
            "pop rax",
            "ret",
            ".cfi_endproc",
        )
    }

    let [rbx, rbp] = saved.registers.get();
    // SAFETY: `splice` is an ordinary, aligned call of `f`.
    unsafe {
        asm!("call rax", in("rax") splice, in("rdi") arg, in("rsi") f, in("r12") saved.stack_pointer.load(Relaxed),
            in("r13") saved.resume_at.get(), in("r14") rbx, in("r15") rbp, clobber_abi("C"));
    }
}

/// The stack pointer, the program counter, and the two registers that a context saves.
#[inline(always)]
pub(crate) fn read_unwind_registers() -> [usize; 4] {
    let (stack, counter, base, frame);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("mov rax, rsp", "lea rcx, [rip]", "mov rdx, rbx", "mov rsi, rbp",
            out("rax") stack, out("rcx") counter, out("rdx") base, out("rsi") frame, options(preserves_flags));
    }
    [stack, counter, base, frame]
}

#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI makes the first word at the thread pointer hold that pointer.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// # Safety
/// `pointer` belongs to a block that no other thread is using, and the calling function uses no thread-local.
#[inline(always)]
pub(crate) unsafe fn set_thread_pointer(pointer: usize, method: TlsSwitch) {
    // SAFETY: no other thread uses the block, and the calling function keeps no thread-local's address.
    unsafe {
        if method == TlsSwitch::Instruction {
            asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags));
        } else {
            asm!("syscall", inout("rax") libc::SYS_arch_prctl => _, in("rdi") ARCH_SET_FS, in("rsi") pointer,
                out("rcx") _, out("r11") _, options(nostack));
        }
    }
}

/// The registers of an interrupted context that hold the result of a system call that has just returned, and its second
/// and third arguments.
pub(crate) fn get_syscall_registers(context: &mut libc::mcontext_t) -> (&mut i64, [i64; 2]) {
    let arguments = [libc::REG_RSI, libc::REG_RDX].map(|register| context.gregs[register as usize]);
    (&mut context.gregs[libc::REG_RAX as usize], arguments)
}

/// Whether the kernel allows `wrfsbase`.
pub(crate) fn can_write_thread_pointer() -> bool {
    const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

pub(crate) fn has_shadow_stack() -> bool {
    let mut pointer = 0_usize;
    // SAFETY: without a shadow stack, and on older CPUs, the instruction does nothing.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nostack, nomem, preserves_flags)) };
    pointer != 0
}

/// Makes a valgrind client request. Does nothing, and returns zero, on a real CPU.
pub(crate) fn send_valgrind_request(request: usize, first: usize, second: usize) -> usize {
    let mut result = 0;
    // SAFETY: the rotations add up to 128 bits, and the exchange is of a register with itself.
    unsafe {
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &[request, first, second, 0, 0, 0], inout("rdx") result, options(nostack));
    }
    result
}
