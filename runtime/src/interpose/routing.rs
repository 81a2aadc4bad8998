//! Decides whether a hook's caller may park, and parks it.
//!
//! A caller may park if all of these hold:
//!
//! | Condition | Known from |
//! |---|---|
//! | It is an unpinned task, on its own stack and outside runtime code | `sched::can_suspend_caller` |
//! | It is not in the allocator or in another hook | [`BypassGuard`] |
//! | It is not in a signal handler, holds no C library lock, and has not changed its thread | [`TaskState`] |
//! | Parking is enabled, and the process is not a forked child | `activation::is_enabled` |

use super::activation;
use super::interrupt::{Restart, SignalSnapshot};
use super::task_state::TaskState;
use crate::sched::{self, CriticalSection};
use crate::sys::clock::Nanos;
use crate::sys::syscall::BypassGuard;
use crate::task::{WaitReason, Waiter};
use nix::errno::Errno;
use std::cell::Cell;
use std::mem::DropGuard;

/// Proof that the caller may park, for the duration of one libc call.
pub(super) struct ParkableTask {
    /// `None` if signals do not interrupt this task.
    signals: Option<SignalSnapshot>,
    /// A call that parks several times counts once.
    has_parked: Cell<bool>,
}

/// How a hook's caller can wake tasks.
pub(super) enum WakeMode {
    /// In a [`CriticalSection`]. Entering one may move a task to another thread.
    Direct,
    /// In a [`CriticalSection`] inside `sched::with_thread_tls`, because the task must stay on its thread.
    AsThread,
    /// Only through the service thread, because the caller may hold a lock of the runtime or of the allocator.
    Deferred,
}

#[inline]
fn may_park() -> bool {
    sched::can_suspend_caller()
        && !BypassGuard::is_active()
        && TaskState::get().allows_parking()
        && activation::is_enabled()
}

/// Runs `body` if the caller may park, and returns the result of the hook.
///
/// | `body` returns | The hook returns | `errno` |
/// |---|---|---|
/// | `None` | `None`: the original runs | unchanged |
/// | `Some(Ok(value))` | `value` | unchanged |
/// | `Some(Err(errno))` | -1 | `errno` |
#[inline]
pub(super) fn run_in_task<T: From<i8>>(body: impl FnOnce(&ParkableTask) -> Option<Result<T, Errno>>) -> Option<T> {
    if !may_park() {
        return None;
    }
    let result =
        run_as_runtime(|| body(&ParkableTask { signals: SignalSnapshot::take(), has_parked: Cell::new(false) }))?;
    Some(to_c_result(result))
}

/// As [`run_in_task`], but it also runs `body` for an external thread, and for a task that must stay on its thread. Their
/// waits block the thread, and no signal interrupts them.
pub(super) fn run_in_task_or_thread<T: From<i8>>(
    body: impl FnOnce(&ParkableTask) -> Option<Result<T, Errno>>,
) -> Option<T> {
    match get_wake_mode()? {
        WakeMode::Direct => run_in_task(body),
        WakeMode::AsThread => {
            let thread = ParkableTask { signals: None, has_parked: Cell::new(false) };
            sched::with_thread_tls(|| run_as_runtime(|| body(&thread))).map(to_c_result)
        }
        WakeMode::Deferred => None,
    }
}

/// As [`run_in_task`], for a timed wait of a task in virtual time that may not park. `body` gets the table for futex waits.
#[cfg(feature = "test-util")]
pub(super) fn run_in_virtual_time<T: From<i8>>(
    body: impl FnOnce(&ParkableTask, &crate::park::address::AddressTable) -> Option<Result<T, Errno>>,
) -> Option<T> {
    // It does not count as a parked call.
    let task = ParkableTask { signals: None, has_parked: Cell::new(true) };
    super::virtual_waits::run_pinned(|table| run_as_runtime(|| body(&task, table))).map(to_c_result)
}

/// Runs `body` with the hooks bypassed, and restores `errno` afterwards.
#[inline]
pub(super) fn run_as_runtime<R>(body: impl FnOnce() -> R) -> R {
    let _bypass = BypassGuard::new();
    let _errno = DropGuard::new(Errno::last_raw(), Errno::set_raw);
    body()
}

/// Reports an error as libc does.
#[inline]
pub(super) fn to_c_result<T: From<i8>>(result: Result<T, Errno>) -> T {
    result.unwrap_or_else(|errno| {
        errno.set();
        T::from(-1)
    })
}

/// `None` if the process has no tasks that a hook has parked. Async-signal-safe.
#[inline]
pub(super) fn get_wake_mode() -> Option<WakeMode> {
    if may_park() {
        Some(WakeMode::Direct)
    } else if !activation::is_enabled() {
        None
    } else if BypassGuard::is_active() || TaskState::get().signal_handler_depth != 0 || sched::is_caller_in_runtime() {
        Some(WakeMode::Deferred)
    } else {
        Some(WakeMode::AsThread)
    }
}

impl ParkableTask {
    /// As `CriticalSection::waiter`, for [`ParkableTask::park`].
    #[inline]
    pub(super) fn create_waiter(&self, section: &CriticalSection, source_count: usize, deadline: Nanos) -> Waiter {
        section.waiter(source_count + usize::from(self.signals.is_some()), deadline)
    }

    /// As `CriticalSection::park`, but the outcome may also be [`INTERRUPTED`](super::interrupt::INTERRUPTED), which
    /// stands for `EINTR`.
    ///
    /// # Safety
    /// `waiter` is from [`ParkableTask::create_waiter`] with this `deadline`, and is parked on once. The caller holds no
    /// spin lock, and afterwards removes the waiter from every list but the one that claimed it.
    #[inline]
    pub(super) unsafe fn park(
        &self,
        section: &mut CriticalSection,
        waiter: &Waiter,
        reason: WaitReason,
        deadline: Nanos,
        restart: Restart,
    ) -> usize {
        if !self.has_parked.replace(true) {
            section.count_parked_call();
        }
        // SAFETY: this function's contract includes that of `CriticalSection::park`.
        let park = |section: &mut CriticalSection| unsafe { section.park(waiter, reason, deadline, None) };
        match self.signals {
            // SAFETY: `create_waiter` counted the signals as a source.
            Some(signals) => unsafe { signals.park_interruptibly(section, waiter, restart, park) },
            None => park(section),
        }
    }
}
