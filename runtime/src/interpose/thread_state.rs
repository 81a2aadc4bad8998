//! Hooks for calls that change the caller's OS thread. If the task then parked, it would lose the change, and other
//! tasks would inherit it.

use super::symbols::original;
use super::task_state::TaskState;
use crate::sched;
use libc::{c_char, c_int, c_long, c_void, cpu_set_t, gid_t, pid_t, pthread_t, sigset_t, uid_t};
use std::mem::MaybeUninit;

/// The kernel ignores these in a mask, and glibc removes its two reserved signals.
const UNBLOCKABLE_SIGNALS: u64 = 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1) | 1 << 31 | 1 << 32;

/// Keeps the calling task from parking in a hook until it ends, and declines the call.
fn stop_parking<T>() -> Option<T> {
    TaskState::update(|state| state.depends_on_thread = true);
    None
}

macro_rules! define_thread_hooks {
    ($($name:ident($($type:ty),*) -> $result:ty;)*) => {$(
        pub(super) unsafe fn $name($(_: $type),*) -> Option<$result> {
            stop_parking()
        }
    )*};
}

define_thread_hooks! {
    sched_setaffinity(pid_t, usize, *const cpu_set_t) -> c_int;
    pthread_setaffinity_np(pthread_t, usize, *const cpu_set_t) -> c_int;
    setns(c_int, c_int) -> c_int;
    unshare(c_int) -> c_int;
    setfsuid(uid_t) -> c_int;
    setfsgid(gid_t) -> c_int;
    // These run constructors under the loader's lock. They choose the search path by their return address, so the hook
    // must decline, and cannot observe the return.
    dlopen(*const c_char, c_int) -> *mut c_void;
    dlmopen(c_long, *const c_char, c_int) -> *mut c_void;
    // The child shares the caller's stack and thread-locals, so to a hook it is the task.
    vfork() -> pid_t;
}

/// The same calls, made through `syscall`.
#[inline]
pub(super) fn observe_system_call(number: c_long, second_argument: usize) -> Option<c_long> {
    use libc::{SYS_rt_sigprocmask, SYS_sched_setaffinity, SYS_setfsgid, SYS_setfsuid, SYS_setns, SYS_unshare};
    #[allow(non_upper_case_globals)]
    match number {
        SYS_sched_setaffinity | SYS_setns | SYS_unshare | SYS_setfsuid | SYS_setfsgid => stop_parking(),
        SYS_rt_sigprocmask if second_argument != 0 => stop_parking(),
        _ => None,
    }
}

pub(super) unsafe fn pthread_sigmask(how: c_int, set: *const sigset_t, old_set: *mut sigset_t) -> Option<c_int> {
    // SAFETY: `pthread_sigmask` requires valid pointers.
    unsafe { change_signal_mask(original::pthread_sigmask, how, set, old_set) }
}

pub(super) unsafe fn sigprocmask(how: c_int, set: *const sigset_t, old_set: *mut sigset_t) -> Option<c_int> {
    // SAFETY: `sigprocmask` requires valid pointers.
    unsafe { change_signal_mask(original::sigprocmask, how, set, old_set) }
}

/// Calls `original`, and records whether the mask now differs from the one that the task found.
///
/// # Safety
/// The pointers are null or valid.
unsafe fn change_signal_mask(
    original: unsafe fn(c_int, *const sigset_t, *mut sigset_t) -> c_int,
    how: c_int,
    set: *const sigset_t,
    old_set: *mut sigset_t,
) -> Option<c_int> {
    // The return from a handler restores the mask.
    if set.is_null() || sched::with_current_task(|_| ()).is_none() || TaskState::get().signal_handler_depth != 0 {
        return None;
    }
    let mut own_old_set = MaybeUninit::<sigset_t>::uninit();
    let old_set = if old_set.is_null() { own_old_set.as_mut_ptr() } else { old_set };
    // SAFETY: `set` is valid, and its first word is the kernel's mask. It is read first, because it may be `old_set`.
    let requested_mask = unsafe { set.cast::<u64>().read() } & !UNBLOCKABLE_SIGNALS;
    // SAFETY: both pointers are valid.
    let status = unsafe { original(how, set, old_set) };
    if status != 0 {
        return Some(status);
    }
    // SAFETY: the call has written the first word of `old_set`.
    let old_mask = unsafe { old_set.cast::<u64>().read() } & !UNBLOCKABLE_SIGNALS;
    let new_mask = match how {
        libc::SIG_BLOCK => old_mask | requested_mask,
        libc::SIG_UNBLOCK => old_mask & !requested_mask,
        _ => requested_mask,
    };
    TaskState::update(|state| {
        let original_mask = state.original_signal_mask.unwrap_or(old_mask);
        state.original_signal_mask = (new_mask != original_mask).then_some(original_mask);
    });
    Some(0)
}
