//! Signalling a thread that sleeps in a futex wait, without causing `EINTR`. Nothing here allocates.
//!
//! The kernel restarts an untimed wait after the handler. But a thread that left its wait before the signal arrived could be
//! in a call that is not restarted. So the thread is first *captured*:
//!
//! 1. Read its CPU time, and from `/proc` the wait that it sleeps in.
//! 2. Requeue that futex's waiters to a private word, where only the interrupter wakes them.
//! 3. Read both again. If they are unchanged, the thread slept throughout, so it was requeued. Signal it.
//! 4. Wake the private word. To the waiters that is a spurious wakeup, which futexes allow.

use super::cpu_timer;
use crate::sys::atomic::AtomicU32;
use crate::sys::thread::Tid;
use crate::sys::{futex, syscall};
use libc::{FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAIT_BITSET, c_int, siginfo_t};
use std::ptr;

static CAPTURE_WORD: AtomicU32 = AtomicU32::new(0);

/// An untimed wait on a private futex.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(C)]
pub(crate) struct FutexWait {
    pub(crate) address: usize,
    /// The address after the system call's instruction.
    pub(crate) resume_at: usize,
    pub(crate) expected: u32,
}

/// The part of a `siginfo_t` that the kernel passes on.
#[repr(C)]
struct SignalInfo {
    signal: c_int,
    errno: c_int,
    code: c_int,
    /// Tells this from a signal that the application has queued.
    marker: usize,
    wait: FutexWait,
}

fn get_marker() -> usize {
    (&raw const CAPTURE_WORD).addr()
}

impl FutexWait {
    /// The wait that a signal from [`FutexInterrupter`] carries.
    pub(super) fn decode(info: &siginfo_t) -> Option<FutexWait> {
        // SAFETY: a `siginfo_t` is larger, as aligned, and initialized, and every field is an integer.
        let info = unsafe { &*ptr::from_ref(info).cast::<SignalInfo>() };
        (info.code == libc::SI_QUEUE && info.marker == get_marker()).then_some(info.wait)
    }

    fn read(thread: Tid) -> Option<FutexWait> {
        let mut buffer = [0; 192];
        FutexWait::parse(str::from_utf8(thread.read_proc_file("syscall", &mut buffer)?).ok()?)
    }

    /// `line` has the call's number, its six arguments, the stack pointer and the program counter.
    fn parse(line: &str) -> Option<FutexWait> {
        let mut fields = line.split_ascii_whitespace();
        let number: libc::c_long = fields.next()?.parse().ok()?;
        let mut values = [0; 8];
        for value in &mut values {
            *value = usize::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok()?;
        }
        let [address, operation, expected, timeout, .., resume_at] = values;
        let is_private_wait = [FUTEX_WAIT, FUTEX_WAIT_BITSET]
            .map(|wait| wait | FUTEX_PRIVATE_FLAG)
            .contains(&(operation as c_int & !FUTEX_CLOCK_REALTIME));
        let wait = FutexWait { address, resume_at, expected: expected as u32 };
        (number == libc::SYS_futex && is_private_wait && timeout == 0).then_some(wait)
    }
}

/// Holds the captured waiters until it is dropped. At most one exists at a time.
#[derive(Default)]
pub(crate) struct FutexInterrupter(());

impl FutexInterrupter {
    /// Sends the preemption signal to `thread` if that sleeps in a [`FutexWait`], and returns whether it did.
    pub(crate) fn try_interrupt(&self, thread: Tid) -> bool {
        let (Some(signal), Some(wait)) = (cpu_timer::signal(), self.capture(thread)) else { return false };
        let info = SignalInfo { signal, errno: 0, code: libc::SI_QUEUE, marker: get_marker(), wait };
        let (process, info) = (std::process::id() as usize, ptr::from_ref(&info).expose_provenance());
        // SAFETY: for `SI_QUEUE` the kernel reads only the 48 bytes of `info`.
        unsafe { syscall::call(libc::SYS_rt_tgsigqueueinfo, [process, thread.0 as usize, signal as usize, info]) }
            .is_ok()
    }

    fn capture(&self, thread: Tid) -> Option<FutexWait> {
        let (cpu_time, wait) = (thread.cpu_time()?, FutexWait::read(thread)?);
        let requeue = (FUTEX_REQUEUE | FUTEX_PRIVATE_FLAG) as usize;
        // SAFETY: both addresses are only keys.
        unsafe { syscall::call(libc::SYS_futex, [wait.address, requeue, 0, i32::MAX as usize, get_marker()]) }.ok()?;
        (FutexWait::read(thread)? == wait && thread.cpu_time()? == cpu_time).then_some(wait)
    }
}

impl Drop for FutexInterrupter {
    fn drop(&mut self) {
        futex::wake(&CAPTURE_WORD);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_untimed_private_waits_are_recognized() {
        let parse = |number: libc::c_long, operation: &str, timeout: &str| {
            FutexWait::parse(&format!("{number} 0x1000 {operation} 0x2 {timeout} 0x0 0x0 0x7000 0x4002\n"))
        };
        let expected = Some(FutexWait { address: 0x1000, resume_at: 0x4002, expected: 2 });
        assert_eq!(["0x80", "0x89", "0x189"].map(|operation| parse(libc::SYS_futex, operation, "0x0")), [expected; 3]);
        assert_eq!(["0x0", "0x9", "0x86"].map(|operation| parse(libc::SYS_futex, operation, "0x0")), [None; 3]);
        assert_eq!([parse(libc::SYS_futex, "0x80", "0x7f00"), parse(libc::SYS_read, "0x80", "0x0")], [None; 2]);
        assert_eq!(["running\n", "-1 0x7000 0x4002\n", ""].map(FutexWait::parse), [None; 3]);
    }
}
