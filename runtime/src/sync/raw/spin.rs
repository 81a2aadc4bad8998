//! How a caller spins on a held lock before it parks: one policy for the mutex, readers and writers.

use crate::sched;
use crate::tuning::LOCK_PAUSE_COUNTS;
use std::hint::spin_loop;

/// Calls `try_acquire` with exponential backoff, and returns whether it succeeded. Stops when `should_continue` is false,
/// and does not spin if the holder cannot be running on another CPU. It makes only `busy_attempt_count` attempts if the caller's P
/// has other tasks, one of which may be the holder.
pub(super) fn spin_until(
    busy_attempt_count: usize,
    should_continue: impl Fn() -> bool,
    try_acquire: impl Fn() -> bool,
) -> bool {
    if sched::get_effective_parallelism().min(sched::get_enabled_proc_count()) <= 1 {
        return false;
    }
    for (attempt_count, pause_count) in LOCK_PAUSE_COUNTS.into_iter().enumerate() {
        if !should_continue() || (attempt_count == busy_attempt_count && sched::has_queued_tasks()) {
            return false;
        }
        for _ in 0..pause_count {
            spin_loop();
        }
        if try_acquire() {
            return true;
        }
    }
    false
}
