//! Timed waits of a task in virtual time that the hooks do not park, as without `park_blocking_calls!`.
//!
//! The kernel cannot wait for a virtual deadline, and std and parking_lot repeat a wait until `Instant::now()` has passed
//! theirs. So the task waits on the test's clock, and keeps its thread as it would in the kernel. Wakes go to the kernel,
//! so the clock compares each futex word before it moves, and the test's supervisor does so periodically.

use super::task_state::TaskState;
use crate::park::address::{AddressTable, Sweep};
use crate::sched::{self, CriticalSection};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::futex;
use crate::sys::syscall::BypassGuard;
use crate::sys::virtual_clock::VirtualClock;
use std::cell::Cell;
use std::mem::DropGuard;
use std::sync::OnceLock;

const BUCKET_COUNT: usize = 16;

static TABLE: OnceLock<AddressTable> = OnceLock::new();

/// Call before a task uses a virtual clock.
pub(crate) fn init() {
    TABLE.get_or_init(|| AddressTable::new(BUCKET_COUNT));
}

/// Runs `body` with the caller pinned, if it is a task in virtual time that may call the runtime.
pub(super) fn run_pinned<R>(body: impl FnOnce(&AddressTable) -> Option<R>) -> Option<R> {
    VirtualClock::get_current()?;
    if BypassGuard::is_active() || TaskState::get().signal_handler_depth != 0 || sched::confirm_caller_in_runtime() {
        return None;
    }
    let table = TABLE.get()?;
    CriticalSection::enter().pin_to_thread();
    let _unpin = DropGuard::new((), |()| CriticalSection::enter().unpin_from_thread());
    body(table)
}

/// Adds 1 ns to `deadline` if that is the current virtual time, and the caller's previous futex wait had it too.
///
/// `Condvar::wait_timeout_while` repeats its wait until *more* than its timeout has elapsed, so the clock must move.
pub(super) fn extend_repeated_deadline(deadline: Nanos) -> Nanos {
    thread_local!(static PREVIOUS_DEADLINE: Cell<Nanos> = const { Cell::new(NEVER) });

    if VirtualClock::get_current().is_none() {
        return deadline;
    }
    let is_repeated = PREVIOUS_DEADLINE.replace(deadline) == deadline;
    if is_repeated && deadline == clock::get_timer_time() { deadline.saturating_add(1) } else { deadline }
}

/// Wakes the waiters whose futex word has changed.
pub(crate) fn wake_changed_futexes() {
    if let Some(table) = TABLE.get().filter(|table| !table.is_empty()) {
        let section = CriticalSection::enter();
        section.wake_all(table.sweep(Sweep::Full, futex::has_changed));
    }
}
