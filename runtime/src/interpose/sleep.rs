//! Hooks for sleeps and yields.

use super::interrupt::{INTERRUPTED, Restart};
use super::routing::{self, ParkableTask};
use super::timeout::{self, TimeoutKind};
use crate::sched::{self, CriticalSection};
use crate::sys::clock::{self, Nanos};
use crate::task::WaitReason;
use crate::util::adaptive_spin::SHARED_YIELD_BUDGET;
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, TIMER_ABSTIME, c_int, c_uint, clockid_t, timespec};
use nix::errno::Errno;
use std::time::Duration;

fn sleep_until(task: &ParkableTask, deadline: Nanos) -> Result<c_int, Errno> {
    let mut section = CriticalSection::enter();
    // The timer is the one source.
    let waiter = task.create_waiter(&section, 1, deadline);
    // SAFETY: the waiter joins no list.
    let outcome = unsafe { task.park(&mut section, &waiter, WaitReason::Sleep, deadline, Restart::Never) };
    if outcome == INTERRUPTED { Err(Errno::EINTR) } else { Ok(0) }
}

/// # Safety
/// The pointers are null or valid.
unsafe fn sleep_for(
    task: &ParkableTask,
    request: *const timespec,
    remaining: *mut timespec,
) -> Option<Result<c_int, Errno>> {
    // SAFETY: `request` is null or valid. The borrow ends before `remaining`, which may be equal, is written.
    let deadline = timeout::get_deadline(unsafe { request.as_ref() }?, TimeoutKind::Relative)?;
    let result = sleep_until(task, deadline);
    if result.is_err() && !remaining.is_null() {
        // SAFETY: `remaining` is valid.
        unsafe { remaining.write(timeout::get_remaining_time(deadline)) };
    }
    Some(result)
}

pub(super) unsafe fn nanosleep(request: *const timespec, remaining: *mut timespec) -> Option<c_int> {
    // SAFETY: `nanosleep` requires valid pointers.
    routing::run_in_task(|task| unsafe { sleep_for(task, request, remaining) })
}

pub(super) unsafe fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    request: *const timespec,
    remaining: *mut timespec,
) -> Option<c_int> {
    let sleep = |task: &ParkableTask| {
        let result = match (clock, flags) {
            // Setting the real-time clock does not affect a relative sleep.
            // SAFETY: `clock_nanosleep` requires valid pointers.
            (CLOCK_MONOTONIC | CLOCK_REALTIME, 0) => unsafe { sleep_for(task, request, remaining) }?,
            (CLOCK_MONOTONIC, TIMER_ABSTIME) => {
                // SAFETY: `clock_nanosleep` requires a valid `request`.
                let request = unsafe { request.as_ref() }?;
                sleep_until(task, timeout::get_deadline(request, TimeoutKind::Absolute)?)
            }
            _ => return None,
        };
        // This function returns its error number, and does not set `errno`.
        Some(Ok(result.unwrap_or_else(|errno| errno as c_int)))
    };
    let result = routing::run_in_task(sleep);
    #[cfg(feature = "test-util")]
    if result.is_none() && flags == TIMER_ABSTIME {
        return routing::run_in_virtual_time(|task, _| sleep(task));
    }
    result
}

pub(super) unsafe fn usleep(microseconds: c_uint) -> Option<c_int> {
    routing::run_in_task(|task| Some(sleep_until(task, clock::after(Duration::from_micros(microseconds.into())))))
}

pub(super) unsafe fn sleep(seconds: c_uint) -> Option<c_uint> {
    let mut time = timespec { tv_sec: seconds.into(), tv_nsec: 0 };
    let time_pointer = &raw mut time;
    // SAFETY: `time` is valid for reading and writing.
    let status = unsafe { nanosleep(time_pointer, time_pointer) }?;
    Some(if status == 0 { 0 } else { time.tv_sec as c_uint })
}

/// Libraries call this in spin loops. If the P has no other task, the loop waits for another thread, so the original runs.
pub(super) unsafe fn sched_yield() -> Option<c_int> {
    routing::run_in_task(|_| {
        let had_other_tasks = CriticalSection::enter().yield_from_spin_loop();
        if had_other_tasks && sched::get_proc_count() > 1 {
            // The system call is the loop's backoff: without it, at 2 Ps, `parking_lot_mutex` 2.5. On a CPU that another
            // thread uses, each would delay the P's tasks by a kernel time slice.
            SHARED_YIELD_BUDGET.yield_cpu();
        }
        had_other_tasks.then_some(Ok(0))
    })
}
