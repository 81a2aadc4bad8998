//! Hooks that record a change of a descriptor, and then decline. They run for every caller, so they take no lock.
//!
//! **A call never continues on another file.** A close ends the number's generation before the kernel can reuse it, and
//! then wakes the waiters if `HAS_WAITED` was set. A call sets that flag, in the same word, only in its own generation,
//! and compares the generation before each attempt. It fails with `EBADF`, where the kernel would keep the old file.

use super::flags::{DEFERS_CHECKS, HAS_WAITED, NEEDS_WAKE, USES_WATCHER};
use super::query;
use crate::driver::fd_table::{self, FdEntry};
use crate::interpose::activation;
use crate::interpose::routing::{self, WakeMode};
use crate::interpose::symbols::original;
use crate::interpose::task_state::TaskState;
use crate::sched::{self, CriticalSection};
use libc::{c_int, c_uint, c_ulong, c_void, epoll_event, socklen_t};
use nix::errno::Errno;
use std::sync::atomic::{AtomicBool, Ordering::*};

/// Whether an entry has `NEEDS_WAKE`. It is set after that flag.
static HAS_DEFERRED_WAKES: AtomicBool = AtomicBool::new(false);
static HAS_SET_LOW_WATER_MARK: AtomicBool = AtomicBool::new(false);
static HAS_EPOLL_WITH_ONE_SHOT_EVENTS: AtomicBool = AtomicBool::new(false);

/// Whether an epoll instance has been given [such a file](query::has_one_shot_events). Polling the instance polls the file,
/// and a duplicate cannot be told from another instance, so from then on no `epoll_wait` parks.
#[inline]
pub(super) fn has_epoll_with_one_shot_events() -> bool {
    HAS_EPOLL_WITH_ONE_SHOT_EVENTS.load(SeqCst)
}

/// Deletes every registration of the hooks, once. The woken calls register again, except for `epoll_wait`.
#[cold]
fn stop_parking_in_epoll_wait() {
    if HAS_EPOLL_WITH_ONE_SHOT_EVENTS.swap(true, SeqCst) || !activation::is_enabled() {
        return;
    }
    for (fd, entry) in fd_table::iterate_entries().filter(|(_, entry)| entry.load_state().has_any(HAS_WAITED)) {
        routing::run_as_runtime(|| entry.deregister(fd));
        wake_waiters(entry);
    }
}

/// Whether a blocking receive on `fd` waits for more than one byte, which one with `MSG_DONTWAIT` does not.
#[inline]
pub(super) fn has_low_water_mark(fd: c_int) -> bool {
    HAS_SET_LOW_WATER_MARK.load(Relaxed) && query::get_integer_option(fd, libc::SO_RCVLOWAT) > Some(1)
}

fn wake_waiters(entry: &FdEntry) {
    let wake = || routing::run_as_runtime(|| CriticalSection::enter().wake_all(entry.source.notify_all()));
    match routing::get_wake_mode() {
        Some(WakeMode::Direct) => wake(),
        Some(WakeMode::AsThread) => sched::with_thread_tls(wake),
        Some(WakeMode::Deferred) => {
            while !entry.set_flags(entry.load_state().generation(), NEEDS_WAKE) {}
            HAS_DEFERRED_WAKES.store(true, Release);
            sched::wake_service_thread();
        }
        None => {}
    }
}

pub(in crate::interpose) fn deliver_deferred_wakes() {
    if HAS_DEFERRED_WAKES.swap(false, Acquire) {
        for (_, entry) in fd_table::iterate_entries().filter(|(_, entry)| entry.load_state().has_any(NEEDS_WAKE)) {
            entry.clear_flags(NEEDS_WAKE);
            CriticalSection::enter().wake_all(entry.source.notify_all());
        }
    }
}

#[inline]
fn end_generation(entry: &FdEntry) {
    // The child of a `vfork` shares this memory, and closes its own descriptors. That of a raw `clone` has no mark.
    let needs_process_check = entry.load_state().has_any(HAS_WAITED) || TaskState::get().depends_on_thread;
    if needs_process_check && !activation::is_original_process_id() {
        return;
    }
    if entry.end_generation().has_any(HAS_WAITED | NEEDS_WAKE) {
        wake_waiters(entry);
    }
}

pub(in crate::interpose) unsafe fn close(fd: c_int) -> Option<c_int> {
    end_generation(fd_table::find_entry(fd)?);
    None
}

pub(in crate::interpose) unsafe fn close_range(first: c_uint, last: c_uint, flags: c_int) -> Option<c_int> {
    // The flags mark the descriptors for `exec`, or close them in a private table.
    if flags == 0 {
        let entries = fd_table::iterate_entries().filter(|&(fd, _)| (first..=last).contains(&fd.cast_unsigned()));
        entries.for_each(|(_, entry)| end_generation(entry));
    }
    None
}

pub(in crate::interpose) unsafe fn dup2(old_fd: c_int, new_fd: c_int) -> Option<c_int> {
    let entry = fd_table::find_entry(new_fd)?;
    if old_fd != new_fd && query::get_status_flags(old_fd).is_ok() {
        end_generation(entry);
    }
    None
}

pub(in crate::interpose) unsafe fn dup3(old_fd: c_int, new_fd: c_int, flags: c_int) -> Option<c_int> {
    // SAFETY: the hook has no safety conditions.
    if flags & !libc::O_CLOEXEC == 0 { unsafe { dup2(old_fd, new_fd) } } else { None }
}

fn require_checks(fd: c_int) -> Option<c_int> {
    fd_table::find_entry(fd)?.clear_flags(DEFERS_CHECKS[0] | DEFERS_CHECKS[1]);
    None
}

pub(in crate::interpose) unsafe fn fcntl(fd: c_int, command: c_int, _argument: usize) -> Option<c_int> {
    if command == libc::F_SETFL { require_checks(fd) } else { None }
}

pub(in crate::interpose) use fcntl as fcntl64;

pub(in crate::interpose) unsafe fn ioctl(fd: c_int, request: c_ulong, _argument: usize) -> Option<c_int> {
    if request as u32 == libc::FIONBIO as u32 { require_checks(fd) } else { None }
}

pub(in crate::interpose) unsafe fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    _value: *const c_void,
    _size: socklen_t,
) -> Option<c_int> {
    match (level, name) {
        (libc::SOL_SOCKET, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO) => return require_checks(fd),
        (libc::SOL_SOCKET, libc::SO_RCVLOWAT) => HAS_SET_LOW_WATER_MARK.store(true, Relaxed),
        _ => {}
    }
    None
}

/// The netpoller's registration of `epoll_fd` counts against the kernel's limits on nesting. If the program's own
/// registration then fails, the netpoller's is deleted, and the original runs again.
pub(in crate::interpose) unsafe fn epoll_ctl(
    epoll_fd: c_int,
    operation: c_int,
    fd: c_int,
    event: *mut epoll_event,
) -> Option<c_int> {
    if matches!(operation, libc::EPOLL_CTL_ADD | libc::EPOLL_CTL_MOD)
        // SAFETY: for these operations `event` is null or valid.
        && let Some(&epoll_event { events, .. }) = unsafe { event.as_ref() }
        && routing::run_as_runtime(|| query::has_one_shot_events(fd, events as libc::c_short))
    {
        stop_parking_in_epoll_wait();
    }
    let entry = fd_table::find_entry(epoll_fd)?;
    if operation != libc::EPOLL_CTL_ADD || entry.load_state().shard().is_none() || !activation::is_enabled() {
        return None;
    }
    let result = routing::run_as_runtime(|| {
        // SAFETY: the arguments are unchanged.
        let result = Errno::result(unsafe { original::epoll_ctl(epoll_fd, operation, fd, event) });
        if !matches!(result, Err(Errno::EINVAL | Errno::ELOOP)) {
            return Some(result);
        }
        entry.set_flags(entry.load_state().generation(), USES_WATCHER);
        entry.deregister(epoll_fd);
        None
    });
    if result.is_none() {
        wake_waiters(entry);
    }
    result.map(routing::to_c_result)
}
