//! What a running task can ask of the scheduler.

use crate::sched::{self, CriticalSection};
use std::marker::PhantomData;
use std::panic::Location;

/// Lets other runnable tasks run first, like Go's `runtime.Gosched`. On a plain thread, yields the thread.
#[inline(always)]
pub fn yield_now() {
    CriticalSection::enter().yield_now();
}

/// Runs `f` in place, declaring that it may block in the kernel.
///
/// Blocking is always allowed: the runtime notices within a few milliseconds, and gives the task's P to another
/// thread. Declaring it hands the P over at once if calls from the same source location have been sleeping, and for a new
/// location if other tasks are queued. So calls that return at once cost a few nanoseconds each. `f` may borrow, nest, panic and park.
///
/// ```
/// let text = runtime::blocking(|| std::fs::read_to_string("/proc/self/status"));
/// assert!(text.unwrap().contains("Threads"));
/// ```
#[inline]
#[track_caller]
pub fn blocking<T>(f: impl FnOnce() -> T) -> T {
    sched::run_blocking_call(Location::caller(), f)
}

/// Keeps the calling task on its OS thread, and other tasks off it, until the guard drops. Go's `LockOSThread`.
///
/// This is for state that the kernel keeps per thread, such as a namespace or the thread id: without the lock, a task can
/// change threads at any instruction, in C code too. Thread-locals need no lock, since they move with the task.
///
/// Locks nest. If the task ends with one leaked, its thread runs no other task, and exits once the child processes that
/// were created on it have been reaped. On a plain thread this does nothing.
pub fn lock_os_thread() -> ThreadLock {
    let section = CriticalSection::enter();
    section.pin_to_thread();
    ThreadLock { is_held: section.is_task(), not_send: PhantomData }
}

/// The guard that [`lock_os_thread`] returns.
#[derive(Debug)]
#[must_use = "the thread is unlocked when this drops"]
pub struct ThreadLock {
    is_held: bool,
    not_send: PhantomData<*const ()>,
}

impl Drop for ThreadLock {
    fn drop(&mut self) {
        if self.is_held {
            CriticalSection::enter().unpin_from_thread();
        }
    }
}
