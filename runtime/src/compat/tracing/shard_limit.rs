//! Bounds the number of threads that hold a shard of `tracing-subscriber`'s span storage.
//!
//! A thread takes a shard when it first creates or closes a span, and returns it when it exits. There are 4,096. The first
//! [`MAX_OWNER_COUNT`] live threads use their own. Any further thread delegates each call to a short-lived helper thread.

use crate::sched::{uses_fiber_tls, with_thread_tls};
use std::cell::OnceCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::{mem, panic, thread};

/// The two limits leave some shards for threads that are exiting, and for other users of `sharded-slab`.
const MAX_OWNER_COUNT: usize = 3584;
const MAX_HELPER_COUNT: usize = 256;

static OWNER_COUNT: AtomicUsize = AtomicUsize::new(0);
static HELPER_COUNT: Mutex<usize> = Mutex::new(0);
static HELPER_EXITED: Condvar = Condvar::new();

thread_local! {
    static PERMIT: OnceCell<Permit> = const { OnceCell::new() };
}

/// A thread's right to a shard, until the thread exits.
enum Permit {
    Owner,
    Helper,
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Permit::Owner = self {
            OWNER_COUNT.fetch_sub(1, Relaxed);
        }
    }
}

/// Whether the caller may take a shard for its current thread-locals. A fiber never may.
pub(super) fn try_acquire_shard() -> bool {
    if uses_fiber_tls() {
        return false;
    }
    let try_acquire = |permit: &OnceCell<Permit>| {
        if permit.get().is_some() {
            return true;
        }
        let increment = |count: usize| (count < MAX_OWNER_COUNT).then_some(count + 1);
        let is_acquired = OWNER_COUNT.try_update(Relaxed, Relaxed, increment).is_ok();
        if is_acquired {
            permit.get_or_init(|| Permit::Owner);
        }
        is_acquired
    };
    // A thread that has dropped its permit is exiting, and returns its shard next.
    PERMIT.try_with(try_acquire).unwrap_or(true)
}

/// Runs `f` with thread-locals that may hold a shard: those of the OS thread, or of a helper thread.
pub(super) fn run_with_shard<R: Send>(f: impl Fn() -> R + Sync) -> R {
    with_thread_tls(|| if try_acquire_shard() { f() } else { run_on_helper_thread(&f) })
}

#[cold]
fn run_on_helper_thread<R: Send>(f: &(impl Fn() -> R + Sync)) -> R {
    let lock_count = || HELPER_COUNT.lock().unwrap_or_else(PoisonError::into_inner);
    *HELPER_EXITED
        .wait_while(lock_count(), |count| *count == MAX_HELPER_COUNT)
        .unwrap_or_else(PoisonError::into_inner) += 1;
    let _decrement = mem::DropGuard::new((), |()| {
        *lock_count() -= 1;
        HELPER_EXITED.notify_one();
    });
    let run_helper = || {
        PERMIT.with(|permit| _ = permit.set(Permit::Helper));
        f()
    };
    thread::scope(|scope| match thread::Builder::new().name("runtime-spans".into()).spawn_scoped(scope, run_helper) {
        // Joining waits for the thread-local destructors, which return the shard.
        Ok(helper) => helper.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
        // The system has no thread to spare, but a shard may be free.
        Err(_) => f(),
    })
}
