//! The path from a libc symbol to its hook, and on to the original.
//!
//! ```text
//! symbol, in the program --jump--> entry::NAME --call--> dispatch::NAME --call--> hook
//!                                    '--jump, if the hook declines--> original
//! ```

use super::activation;
use crate::sys::syscall::BypassGuard;
use std::{mem, slice};

/// The registers that [`enter`] saves. Every hooked function takes at most 7 integers or pointers.
#[repr(C)]
pub(super) struct CallFrame {
    /// The first is also the result.
    arguments: [usize; 7],
    return_address: usize,
}

/// The arguments of a call that have not been read.
pub(super) struct Arguments<'a>(slice::Iter<'a, usize>);

impl Arguments<'_> {
    /// # Safety
    /// The next argument is a `T`: an integer or a raw pointer.
    #[inline(always)]
    pub(super) unsafe fn read_next<T>(&mut self) -> T {
        const { assert!(size_of::<T>() <= size_of::<usize>() && cfg!(target_endian = "little")) };
        // SAFETY: a `T` is in the low bytes of its register.
        unsafe { mem::transmute_copy(self.0.next().expect("a hook has at most 7 parameters")) }
    }
}

impl CallFrame {
    /// Runs `hook`. Returns what [`enter`] expects: 0 if the frame holds the result, or else the original's address.
    #[inline(always)]
    pub(super) fn run_hook<T>(
        &mut self,
        hook: impl FnOnce(Arguments<'_>) -> Option<T>,
        get_original: impl FnOnce() -> usize,
    ) -> usize {
        const { assert!(size_of::<T>() <= size_of::<usize>()) };
        let _bypass = activation::is_in_malloc_library(self.return_address).then(BypassGuard::new);
        let Some(result) = hook(Arguments(self.arguments.iter())) else { return get_original() };
        // SAFETY: a `T` fits the word, and any bytes are a valid `usize`.
        unsafe { self.arguments.as_mut_ptr().cast::<T>().write(result) };
        0
    }
}

/// The body of a naked function that saves its arguments in a [`CallFrame`], and calls `$dispatch` with it.
#[cfg(target_arch = "x86_64")]
macro_rules! enter {
    ($dispatch:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            // The seventh argument is on the stack.
            "push qword ptr [rsp + 8]",
            ".cfi_adjust_cfa_offset 8",
            ".irp register, r9, r8, rcx, rdx, rsi, rdi",
            "push \\register",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "mov rdi, rsp",
            "call {dispatch}",
            "mov r11, rax",
            ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
            "pop \\register",
            ".cfi_adjust_cfa_offset -8",
            ".endr",
            "test r11, r11",
            "jz 2f",
            // A variadic function reads its number of vector arguments from `al`.
            "xor eax, eax",
            "jmp r11",
            "2:",
            "mov rax, rdi",
            "ret",
            ".cfi_endproc",
            dispatch = sym $dispatch,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! enter {
    ($dispatch:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "bti c",
            "stp x29, x30, [sp, -80]!",
            ".cfi_def_cfa_offset 80",
            ".cfi_offset x29, -80",
            ".cfi_offset x30, -72",
            "mov x29, sp",
            "stp x0, x1, [sp, 16]",
            "stp x2, x3, [sp, 32]",
            "stp x4, x5, [sp, 48]",
            "stp x6, x30, [sp, 64]",
            "add x0, sp, 16",
            "bl {dispatch}",
            "mov x16, x0",
            "ldp x0, x1, [sp, 16]",
            "ldp x2, x3, [sp, 32]",
            "ldp x4, x5, [sp, 48]",
            "ldr x6, [sp, 64]",
            "ldp x29, x30, [sp], 80",
            ".cfi_def_cfa_offset 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "cbz x16, 2f",
            "br x16",
            "2:",
            "ret",
            ".cfi_endproc",
            dispatch = sym $dispatch,
        )
    };
}

pub(super) use enter;

/// Defines the listed symbols in the calling crate.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_symbols {
    ($($module:ident::$name:ident $parameters:tt -> $result:ty = $static_original:tt;)*) => {
        $($crate::__define_symbol!($name = $crate::__private::entry::$name);)*
    };
}

/// Defines `$name` in the calling crate, which may do so repeatedly. It is weak, so that a sanitizer's definition takes
/// precedence; stable Rust has no attribute for that.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_symbol {
    ($name:ident = $entry:path) => {
        ::core::arch::global_asm!(
            ::core::concat!(".ifndef ", ::core::stringify!($name)),
            ::core::concat!(".pushsection .text.", ::core::stringify!($name), ", \"ax\""),
            ".balign 16",
            ::core::concat!(".weak ", ::core::stringify!($name)),
            ::core::concat!(".type ", ::core::stringify!($name), ", STT_FUNC"),
            ::core::concat!(::core::stringify!($name), ":"),
            ".cfi_startproc",
            #[cfg(target_arch = "x86_64")]
            "jmp {entry}",
            #[cfg(target_arch = "aarch64")]
            "bti c\nb {entry}",
            ".cfi_endproc",
            ::core::concat!(".size ", ::core::stringify!($name), ", . - ", ::core::stringify!($name)),
            ".popsection",
            ".endif",
            entry = sym $entry,
        );
    };
}
