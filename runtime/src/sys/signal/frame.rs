//! The frame that the kernel pushes for a signal handler, and returning through it on another thread.
//!
//! The frame holds every register, so most of it is valid on any thread. These parts belong to the thread:
//!
//! | Part | Treatment |
//! |---|---|
//! | The signal mask and the protection keys | Must equal the [`ThreadState`] that all workers start with |
//! | The alternate stack | Replaced with that of the new thread |
//! | The size of the XSAVE area, which AMX enlarges for each thread | The process must have no permission for AMX. If it gets that while a frame is suspended, the area is made valid for both sizes |

use super::action::get_kernel_mask;
use crate::sys::syscall;
use libc::{c_void, ucontext_t};
use nix::sys::signal::{SigSet, Signal};
use std::mem::offset_of;
use std::ptr;

pub(crate) use arch::{find_saved_registers, find_unsupported_feature};

/// The registers that an unwinder needs.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    pub(crate) program_counter: usize,
    pub(crate) stack_pointer: usize,
    pub(crate) frame_pointer: usize,
    /// Zero on x86-64.
    pub(crate) link: usize,
}

impl Registers {
    /// Replaces each field, which is an address, with the word there. The address of an absent link register is 0.
    pub(crate) fn load(self, read_word: impl Fn(usize) -> Option<usize>) -> Option<Registers> {
        Some(Registers {
            program_counter: read_word(self.program_counter)?,
            stack_pointer: read_word(self.stack_pointer)?,
            frame_pointer: read_word(self.frame_pointer)?,
            link: read_word(self.link).unwrap_or(0),
        })
    }
}

/// What a task can change on its thread, and the return from a handler would overwrite.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadState {
    signal_mask: u64,
    protection_keys: Option<u32>,
}

impl ThreadState {
    /// The state of the calling thread. Call it outside a handler.
    pub(crate) fn read() -> ThreadState {
        let signal_mask = replace_mask(u64::MAX);
        replace_mask(signal_mask);
        ThreadState { signal_mask, protection_keys: arch::read_protection_keys() }
    }
}

/// The frame of the running handler. It is a pointer, since libc's `ucontext_t` is larger than the kernel's.
pub(crate) struct SignalFrame(*mut ucontext_t);

impl SignalFrame {
    /// # Safety
    /// `context` is the kernel's argument to the calling handler, which drops the result before it returns.
    pub(super) unsafe fn new(context: *mut c_void) -> SignalFrame {
        SignalFrame(context.cast())
    }

    /// The registers of the interrupted code.
    pub(crate) fn get_registers(&self) -> Registers {
        // SAFETY: the frame is valid, and only this handler accesses it.
        arch::get_registers(unsafe { &(*self.0).uc_mcontext })
    }

    /// Whether the interrupted code is at the system call that returns to `resume_at`, or has just returned from it.
    pub(crate) fn is_at_system_call(&self, resume_at: usize) -> bool {
        [resume_at - arch::SYSTEM_CALL_SIZE, resume_at].contains(&self.get_registers().program_counter)
    }

    /// Whether the handler could return on any thread that has `initial_state`.
    pub(crate) fn is_portable(&self, initial_state: ThreadState) -> bool {
        // SAFETY: the frame is valid, and the kernel's mask is the first word of `uc_sigmask`.
        let signal_mask = unsafe { (&raw const (*self.0).uc_sigmask).cast::<u64>().read() };
        // SAFETY: the frame is valid, and the second call is made only on one that has the magic number.
        signal_mask == initial_state.signal_mask
            && unsafe { arch::find_magic(self.0).read() == arch::MAGIC }
            && unsafe { arch::are_registers_portable(self.0, initial_state.protection_keys) }
    }

    /// Whether the interrupted code may be in another handler: the stack below `stack_top` has a frame for this thread that
    /// is not marked as finished. One that an application's handler has left in unused memory also counts.
    ///
    /// # Safety
    /// The memory from the interrupted stack pointer to `stack_top` is mapped.
    pub(crate) unsafe fn may_be_nested(&self, stack_top: usize) -> bool {
        /// `uc_flags`, `uc_link` and the address of the alternate stack.
        const HEADER_SIZE: usize = offset_of!(ucontext_t, uc_stack) + size_of::<usize>();

        // SAFETY: the frame is valid.
        let magic_offset = unsafe { arch::find_magic(self.0) }.addr() - self.0.addr();
        let mut start = (self.get_registers().stack_pointer + magic_offset).next_multiple_of(size_of::<u32>());
        // The stack may be uninitialized, or written through a borrow, so only C code reads it.
        while start < stack_top {
            let word_count = (stack_top - start) / size_of::<u32>();
            // SAFETY: the range is mapped.
            let found = unsafe { libc::wmemchr(ptr::with_exposed_provenance(start), arch::MAGIC as _, word_count) };
            if found.is_null() {
                break;
            }
            // SAFETY: the search began `magic_offset` bytes into the mapped range.
            if unsafe { libc::memcmp(found.byte_sub(magic_offset).cast(), self.0.cast(), HEADER_SIZE) } == 0 {
                return true;
            }
            start = found.addr() + size_of::<u32>();
        }
        false
    }

    /// Runs `switch` with the thread in `initial_state`, as if the handler had returned. `switch` may return on another
    /// thread, on which the handler can then return.
    ///
    /// # Safety
    /// The frame [is portable](Self::is_portable), and the preemption handler does nothing while `switch` runs. `scratch` is
    /// the page-aligned start of space for a signal frame, which nothing uses from the end of `switch` to the handler's.
    pub(crate) unsafe fn run_migrating<R>(
        &self,
        initial_state: ThreadState,
        scratch: usize,
        switch: impl FnOnce() -> R,
    ) -> R {
        // The kernel starts each handler with the default keys.
        if let Some(keys) = initial_state.protection_keys {
            arch::write_protection_keys(keys);
        }
        replace_mask(initial_state.signal_mask);
        let result = switch();
        replace_mask(get_kernel_mask(create_handler_mask().as_ref()));
        // SAFETY: the kernel writes a `stack_t` to the frame, which only this handler accesses.
        _ = unsafe { syscall::call(libc::SYS_sigaltstack, [0, (&raw mut (*self.0).uc_stack).expose_provenance()]) };
        if arch::has_amx_permission() {
            // SAFETY: the frame is portable, and `scratch` is free until the handler has returned.
            unsafe { arch::enlarge_register_area(self.0, scratch) };
        }
        result
    }

    /// Replaces the link register of the interrupted code.
    ///
    /// # Safety
    /// That code is sound with `address` there.
    pub(crate) unsafe fn set_link_register(&self, address: usize) {
        cfg_select! {
            // SAFETY: the frame is valid, and only this handler accesses it.
            target_arch = "aarch64" => unsafe { (*self.0).uc_mcontext.regs[30] = address as u64 },
            _ => unreachable!("no link register for {address:#x}"),
        }
    }
}

impl Drop for SignalFrame {
    /// Marks the frame as finished, in a field that the kernel sets to null and never reads.
    fn drop(&mut self) {
        // SAFETY: the frame is valid, and only this handler accesses it.
        unsafe { (*self.0).uc_link = ptr::dangling_mut() };
    }
}

/// A thread that sleeps in the handler leaves the application's signals to threads that can handle them.
pub(super) fn create_handler_mask() -> SigSet {
    let mut mask = SigSet::all();
    mask.remove(Signal::SIGSEGV);
    mask
}

/// Sets the calling thread's signal mask, and returns the previous one.
pub(super) fn replace_mask(mask: u64) -> u64 {
    let mut previous = 0_u64;
    let (new, old) = (ptr::from_ref(&mask).expose_provenance(), ptr::from_mut(&mut previous).expose_provenance());
    // SAFETY: both pointers are valid for a mask of the size given.
    _ = unsafe { syscall::call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, new, old, size_of::<u64>()]) };
    previous
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::Registers;
    use crate::sys::syscall;
    use std::arch::{asm, x86_64::__cpuid_count};
    use std::ptr;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

    pub(super) const SYSTEM_CALL_SIZE: usize = 2;
    /// `FP_XSTATE_MAGIC1`, which every frame with an XSAVE area contains.
    pub(super) const MAGIC: u32 = 0x4650_5853;

    /// Offsets in the XSAVE area: the magic number, the size, and the features that are not in their initial state.
    const MAGIC_OFFSET: usize = 464;
    const SIZE_OFFSET: usize = 480;
    const USED_FEATURES_OFFSET: usize = 512;
    const PKRU_FEATURE: u32 = 9;
    const AMX_TILE_FEATURE: u32 = 18;
    /// `FP_XSTATE_MAGIC2`, which follows the area.
    const END_MAGIC: u32 = 0x4650_5845;

    /// Set by `read_protection_keys`, since `cpuid` is slow in a virtual machine.
    static PKRU_OFFSET: AtomicUsize = AtomicUsize::new(0);
    /// Set by `find_unsupported_feature`.
    static CPU_HAS_AMX: AtomicBool = AtomicBool::new(false);

    /// Call before any frame is examined. Returns a feature of the CPU that makes every frame unportable.
    pub(crate) fn find_unsupported_feature() -> Option<&'static str> {
        CPU_HAS_AMX
            .store(__cpuid_count(0, 0).eax >= 0xd && __cpuid_count(0xd, 0).eax & 1 << AMX_TILE_FEATURE != 0, Relaxed);
        None
    }

    pub(super) fn has_amx_permission() -> bool {
        const ARCH_GET_XCOMP_PERM: usize = 0x1022;
        if !CPU_HAS_AMX.load(Relaxed) {
            return false;
        }
        let mut features = 0_u64;
        // SAFETY: the kernel writes one `u64`. One that lacks the call has no AMX support either.
        _ = unsafe {
            syscall::call(libc::SYS_arch_prctl, [ARCH_GET_XCOMP_PERM, (&raw mut features).expose_provenance()])
        };
        features & 1 << AMX_TILE_FEATURE != 0
    }

    /// Moves the XSAVE area to `scratch`, with a second end marker at the largest size. Some kernels look for the marker at
    /// the size of the returning thread, and without it reset every vector register's upper half.
    ///
    /// # Safety
    /// `context` is a signal frame with an XSAVE area. `scratch` is aligned to 64 bytes, has space for any signal frame, and
    /// is not otherwise used until the handler has returned.
    pub(super) unsafe fn enlarge_register_area(context: *mut libc::ucontext_t, scratch: usize) {
        let (copy, largest_size) =
            (ptr::with_exposed_provenance_mut::<u8>(scratch), __cpuid_count(0xd, 0).ebx as usize);
        // SAFETY: the area and its marker fit in `scratch` at either size.
        unsafe {
            let area = (*context).uc_mcontext.fpregs.cast::<u8>();
            let size = area.add(SIZE_OFFSET).cast::<u32>().read() as usize;
            copy.copy_from_nonoverlapping(area, size + size_of::<u32>());
            copy.add(largest_size).cast::<u32>().write(END_MAGIC);
            (*context).uc_mcontext.fpregs = copy.cast();
        }
    }

    pub(super) fn get_registers(context: &libc::mcontext_t) -> Registers {
        let [program_counter, stack_pointer, frame_pointer] =
            [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|register| context.gregs[register as usize] as usize);
        Registers { program_counter, stack_pointer, frame_pointer, link: 0 }
    }

    /// If a handler that returns with this `stack_pointer` has a signal frame there: the addresses of its registers.
    pub(crate) fn find_saved_registers(
        stack_pointer: usize,
        read_word: impl Fn(usize) -> Option<usize>,
    ) -> Option<Registers> {
        let registers = stack_pointer + std::mem::offset_of!(libc::ucontext_t, uc_mcontext.gregs);
        let area = read_word(stack_pointer + std::mem::offset_of!(libc::ucontext_t, uc_mcontext.fpregs))?;
        let [program_counter, stack_pointer, frame_pointer] =
            [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|register| registers + 8 * register as usize);
        let is_frame = read_word(area.checked_add(MAGIC_OFFSET)?)? as u32 == MAGIC;
        is_frame.then_some(Registers { program_counter, stack_pointer, frame_pointer, link: 0 })
    }

    /// # Safety
    /// `context` is a signal frame.
    pub(super) unsafe fn find_magic(context: *const libc::ucontext_t) -> *const u32 {
        // SAFETY: every frame points to a floating-point area of at least 512 bytes.
        unsafe { (*context).uc_mcontext.fpregs.byte_add(MAGIC_OFFSET).cast() }
    }

    /// # Safety
    /// `context` is a signal frame with an XSAVE area.
    pub(super) unsafe fn are_registers_portable(context: *const libc::ucontext_t, initial_keys: Option<u32>) -> bool {
        // SAFETY: the XSAVE area has each of these offsets, and that of every feature that is used.
        let read = |offset: usize| unsafe { (*context).uc_mcontext.fpregs.byte_add(offset).cast::<u32>().read() };
        let keys =
            if read(USED_FEATURES_OFFSET) & 1 << PKRU_FEATURE != 0 { read(PKRU_OFFSET.load(Relaxed)) } else { 0 };
        !has_amx_permission() && initial_keys.is_none_or(|initial| initial == keys)
    }

    /// `None` if the kernel has not enabled protection keys.
    pub(super) fn read_protection_keys() -> Option<u32> {
        const OSPKE: u32 = 1 << 4;
        if __cpuid_count(0, 0).eax < 0xd || __cpuid_count(7, 0).ecx & OSPKE == 0 {
            return None;
        }
        PKRU_OFFSET.store(__cpuid_count(0xd, PKRU_FEATURE).ebx as usize, Relaxed);
        let keys;
        // SAFETY: the kernel has enabled the instruction, which only reads a register.
        unsafe { asm!("rdpkru", in("ecx") 0, out("eax") keys, out("edx") _, options(nostack, nomem, preserves_flags)) };
        Some(keys)
    }

    /// `keys` is from [`read_protection_keys`].
    pub(super) fn write_protection_keys(keys: u32) {
        // SAFETY: the kernel has enabled the instruction, and the interrupted code ran with these keys.
        unsafe { asm!("wrpkru", in("eax") keys, in("ecx") 0, in("edx") 0, options(nostack, preserves_flags)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::Registers;
    use std::mem::offset_of;

    pub(super) const SYSTEM_CALL_SIZE: usize = 4;
    /// `FPSIMD_MAGIC`, which starts the first record of every frame.
    pub(super) const MAGIC: u32 = 0x4650_8001;
    const RECORDS_OFFSET: usize =
        (offset_of!(libc::ucontext_t, uc_mcontext.pstate) + size_of::<u64>()).next_multiple_of(16);

    pub(super) fn get_registers(context: &libc::mcontext_t) -> Registers {
        let [program_counter, stack_pointer, frame_pointer, link] =
            [context.pc, context.sp, context.regs[29], context.regs[30]].map(|value| value as usize);
        Registers { program_counter, stack_pointer, frame_pointer, link }
    }

    /// If a handler that returns with this `stack_pointer` has a signal frame there: the addresses of its registers.
    pub(crate) fn find_saved_registers(
        stack_pointer: usize,
        read_word: impl Fn(usize) -> Option<usize>,
    ) -> Option<Registers> {
        let context = stack_pointer + size_of::<libc::siginfo_t>();
        // The stack pointer and the program counter follow the 31 general registers.
        let [program_counter, stack_pointer, frame_pointer, link] =
            [32, 31, 29, 30].map(|index| context + offset_of!(libc::ucontext_t, uc_mcontext.regs) + 8 * index);
        let is_frame = read_word(context + RECORDS_OFFSET)? as u32 == MAGIC;
        is_frame.then_some(Registers { program_counter, stack_pointer, frame_pointer, link })
    }

    /// # Safety
    /// `context` is a signal frame.
    pub(super) unsafe fn find_magic(context: *const libc::ucontext_t) -> *const u32 {
        // SAFETY: the records follow the general registers.
        unsafe { context.byte_add(RECORDS_OFFSET).cast() }
    }

    /// The kernel resets the permission overlay register for a handler, and nothing here restores it.
    pub(crate) fn find_unsupported_feature() -> Option<&'static str> {
        const HWCAP2_POE: libc::c_ulong = 1 << 63;
        // SAFETY: `getauxval` has no preconditions.
        (unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_POE != 0).then_some("the CPU has permission overlays")
    }

    // The rest concerns only x86-64.

    pub(super) unsafe fn are_registers_portable(_context: *const libc::ucontext_t, _initial_keys: Option<u32>) -> bool {
        true
    }

    pub(super) fn has_amx_permission() -> bool {
        false
    }

    pub(super) unsafe fn enlarge_register_area(_context: *mut libc::ucontext_t, _scratch: usize) {}

    pub(super) fn read_protection_keys() -> Option<u32> {
        None
    }

    pub(super) fn write_protection_keys(_keys: u32) {}
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::sys::signal::action::Action;

    #[test]
    fn enlarged_register_area_restores_vector_registers() {
        #[repr(align(64))]
        struct Scratch([u8; 1 << 15]);
        static mut SCRATCH: Scratch = Scratch([0; _]);
        unsafe extern "C" fn handle(_signal: libc::c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
            // SAFETY: the CPU has AVX and so XSAVE. Only this handler uses `SCRATCH`, and the old area is dead afterwards.
            unsafe {
                let old_area = (*context.cast::<ucontext_t>()).uc_mcontext.fpregs;
                arch::enlarge_register_area(context.cast(), (&raw mut SCRATCH.0).expose_provenance());
                old_area.write_bytes(0, 1);
            }
        }
        if !is_x86_feature_detected!("avx") {
            return support::skip("the CPU has no AVX");
        }
        support::run_in_child_process(|| {
            let mut values = [1_u64, 2, 3, 4];
            // SAFETY: the handler is sound for this one signal, and the code accesses only `values` and its registers.
            unsafe {
                Action::new(handle, 0).install(libc::SIGUSR1).unwrap();
                std::arch::asm!("vmovdqu ymm7, [{0}]", "syscall", "vmovdqu [{0}], ymm7", in(reg) values.as_mut_ptr(),
                    inout("rax") libc::SYS_tkill => _, in("rdi") libc::gettid(), in("rsi") libc::SIGUSR1,
                    out("rcx") _, out("r11") _, out("xmm7") _);
            }
            assert_eq!(values, [1, 2, 3, 4]);
        });
    }
}
