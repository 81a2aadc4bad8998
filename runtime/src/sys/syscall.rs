//! System calls that bypass libc, and therefore the hooks of `park_blocking_calls!`.
//!
//! Every function here is async-signal-safe and leaves `errno` unchanged.

use libc::c_long;
use nix::errno::Errno;
use nix::sys::time::TimeSpec;
use std::arch::asm;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use std::time::Duration;

/// The kernel returns an error as a value in `-MAX_ERRNO..0`.
const MAX_ERRNO: isize = 4095;

/// Makes system call `number`. Omitted arguments are 0.
///
/// # Safety
/// `arguments` are valid for that system call. Pass a pointer with `expose_provenance`.
#[inline(always)]
pub(crate) unsafe fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize, Errno> {
    let mut registers = [0; 6];
    registers[..N].copy_from_slice(&arguments);
    let result: isize;
    // SAFETY: the operands follow the kernel's calling convention, and the arguments are valid for `number`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") registers[0], in("rsi") registers[1], in("rdx") registers[2],
            in("r10") registers[3], in("r8") registers[4], in("r9") registers[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") registers[0] => result,
            in("x1") registers[1], in("x2") registers[2], in("x3") registers[3],
            in("x4") registers[4], in("x5") registers[5],
            options(nostack, preserves_flags),
        );
    }
    if (-MAX_ERRNO..0).contains(&result) { Err(Errno::from_raw(-result as i32)) } else { Ok(result as usize) }
}

/// `sched_yield` for the OS thread.
pub(crate) fn yield_thread() {
    // SAFETY: the call takes no argument.
    _ = unsafe { call(libc::SYS_sched_yield, []) };
}

/// Blocks the OS thread for at least `duration`.
pub(crate) fn sleep_thread(duration: Duration) {
    let mut remaining = *TimeSpec::from_duration(duration).as_ref();
    let address = ptr::from_mut(&mut remaining).expose_provenance();
    // SAFETY: `remaining` is valid for the kernel to read and to write.
    while unsafe { call(libc::SYS_nanosleep, [address, address]) } == Err(Errno::EINTR) {}
}

thread_local! {
    static BYPASS_DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// While one exists, the caller's libc calls block its OS thread, as without `park_blocking_calls!`. Use it around
/// calls into code that cannot use [`call`]. Guards nest.
pub(crate) struct BypassGuard(PhantomData<*const ()>);

impl BypassGuard {
    #[inline(always)]
    pub(crate) fn new() -> BypassGuard {
        BYPASS_DEPTH.set(BYPASS_DEPTH.get() + 1);
        // The compiler assumes that `malloc` reads no thread-local, and that no signal handler does.
        compiler_fence(SeqCst);
        BypassGuard(PhantomData)
    }

    #[inline(always)]
    pub(crate) fn is_active() -> bool {
        BYPASS_DEPTH.get() != 0
    }
}

impl Drop for BypassGuard {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        BYPASS_DEPTH.set(BYPASS_DEPTH.get() - 1);
    }
}
