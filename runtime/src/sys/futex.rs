//! Private futexes, by raw system calls. Every function is async-signal-safe and leaves `errno` unchanged.

use super::atomic::AtomicU32;
use super::clock::{self, Nanos};
use super::syscall;
use libc::{FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAKE, SYS_futex};
use nix::errno::Errno;
use nix::sys::time::TimeSpec;
use std::ptr;

const WAIT: usize = (FUTEX_WAIT | FUTEX_PRIVATE_FLAG) as usize;
const WAKE: usize = (FUTEX_WAKE | FUTEX_PRIVATE_FLAG) as usize;
const COMPARE_AND_REQUEUE: usize = (FUTEX_CMP_REQUEUE | FUTEX_PRIVATE_FLAG) as usize;

/// Blocks the thread while `word` holds `expected`, until `deadline` at most. May return spuriously.
pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Nanos) {
    let timeout = clock::until(deadline).map(TimeSpec::from_duration);
    let timeout = timeout.as_ref().map_or(0, |timeout| ptr::from_ref(timeout.as_ref()).expose_provenance());
    // SAFETY: the kernel only reads the word and the timeout, and both outlive the call.
    _ = unsafe {
        syscall::call(SYS_futex, [ptr::from_ref(word).expose_provenance(), WAIT, expected as usize, timeout])
    };
}

/// Wakes every thread that waits on `word`, which may have been freed.
pub(crate) fn wake(word: *const AtomicU32) {
    wake_at_most(word, i32::MAX);
}

/// As [`wake`], for at most `thread_count` threads.
pub(crate) fn wake_at_most(word: *const AtomicU32, thread_count: i32) {
    // SAFETY: the address is only a key. If it was reused, its new waiters wake spuriously, which futexes allow.
    _ = unsafe { syscall::call(SYS_futex, [word.addr(), WAKE, thread_count as usize]) };
}

/// Whether the word at `address` is mapped and differs from `expected`.
pub(crate) fn has_changed(address: usize, expected: u32) -> bool {
    // SAFETY: a requeue of 0 waiters only compares the word, and fails with `EFAULT` if it is not mapped.
    let result = unsafe { syscall::call(SYS_futex, [address, COMPARE_AND_REQUEUE, 0, 0, address, expected as usize]) };
    result == Err(Errno::EAGAIN)
}
