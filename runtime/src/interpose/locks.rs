//! Hooks that count the C library's locks which the caller holds.
//!
//! glibc waits for these locks with raw system calls, so each waiter blocks a thread. If the holder parked, its waiters
//! could take every thread, and it would never resume.

use super::symbols::original;
use super::task_state::TaskState;
use libc::{FILE, c_int, c_void, clockid_t, pthread_mutex_t, pthread_once_t, pthread_rwlock_t, timespec};
use std::mem::DropGuard;

fn count_lock() {
    TaskState::update(|state| state.lock_count = state.lock_count.saturating_add(1));
}

/// A program may unlock what another thread has locked.
fn count_unlock() {
    TaskState::update(|state| state.lock_count = state.lock_count.saturating_sub(1));
}

/// Runs `call`, which holds a lock while it calls back into the program, and which an exception may unwind.
fn run_locked<R>(call: impl FnOnce() -> R) -> Option<R> {
    count_lock();
    let _unlock = DropGuard::new((), |()| count_unlock());
    Some(call())
}

/// Defines hooks for functions that return 0 or `EOWNERDEAD` when they have taken their lock.
macro_rules! define_lock_hooks {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        pub(super) unsafe fn $name($($parameter: $type),*) -> Option<c_int> {
            // SAFETY: the original gets the caller's arguments.
            let status = unsafe { original::$name($($parameter),*) };
            if status == 0 || status == libc::EOWNERDEAD {
                count_lock();
            }
            Some(status)
        }
    )*};
}

define_lock_hooks! {
    pthread_mutex_lock(lock: *mut pthread_mutex_t);
    pthread_mutex_trylock(lock: *mut pthread_mutex_t);
    pthread_mutex_timedlock(lock: *mut pthread_mutex_t, time: *const timespec);
    pthread_mutex_clocklock(lock: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec);
    pthread_rwlock_rdlock(lock: *mut pthread_rwlock_t);
    pthread_rwlock_tryrdlock(lock: *mut pthread_rwlock_t);
    pthread_rwlock_timedrdlock(lock: *mut pthread_rwlock_t, time: *const timespec);
    pthread_rwlock_clockrdlock(lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec);
    pthread_rwlock_wrlock(lock: *mut pthread_rwlock_t);
    pthread_rwlock_trywrlock(lock: *mut pthread_rwlock_t);
    pthread_rwlock_timedwrlock(lock: *mut pthread_rwlock_t, time: *const timespec);
    pthread_rwlock_clockwrlock(lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec);
    ftrylockfile(file: *mut FILE);
}

pub(super) unsafe fn pthread_mutex_unlock(lock: *mut pthread_mutex_t) -> Option<c_int> {
    // SAFETY: the original gets the caller's argument.
    let status = unsafe { original::pthread_mutex_unlock(lock) };
    // An error-checking mutex fails if the caller does not hold it.
    if status == 0 {
        count_unlock();
    }
    Some(status)
}

pub(super) unsafe fn pthread_rwlock_unlock(_lock: *mut pthread_rwlock_t) -> Option<c_int> {
    count_unlock();
    None
}

pub(super) unsafe fn flockfile(_file: *mut FILE) -> Option<()> {
    count_lock();
    None
}

pub(super) unsafe fn funlockfile(_file: *mut FILE) -> Option<()> {
    count_unlock();
    None
}

pub(super) unsafe fn pthread_once(once: *mut pthread_once_t, callback: *const c_void) -> Option<c_int> {
    // SAFETY: the original gets the caller's arguments.
    run_locked(|| unsafe { original::pthread_once(once, callback) })
}

pub(super) unsafe fn dl_iterate_phdr(callback: *const c_void, data: *mut c_void) -> Option<c_int> {
    // SAFETY: the original gets the caller's arguments.
    run_locked(|| unsafe { original::dl_iterate_phdr(callback, data) })
}

pub(super) unsafe fn dlclose(library: *mut c_void) -> Option<c_int> {
    // SAFETY: the original gets the caller's argument.
    run_locked(|| unsafe { original::dlclose(library) })
}
