//! A thread that a test starts belongs to it: its output is captured, and its tasks are the test's.

use super::original::define_original;
use crate::sched;
use crate::sys::syscall::BypassGuard;
use crate::sys::thread::Tid;
use crate::task::TestContext;
use libc::{c_int, c_void, pthread_attr_t, pthread_t};
use std::cell::OnceCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Cancellation and `pthread_exit` unwind through it.
type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

// `fiber/glibc` declares the alias `__pthread_create` weak, so in one object file with it that name would link nothing.
define_original! {
    pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, routine: extern "C" fn(*mut c_void) -> *mut c_void, argument: *mut c_void) -> c_int
        = "__pthread_create_2_1"
}

/// The threads that the harness has started for tests of any kind, and that have not exited.
static HARNESS_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

#[cfg(feature = "test-util")]
pub(super) fn count_harness_threads() -> usize {
    HARNESS_THREAD_COUNT.load(Relaxed)
}

/// A thread's entry in the test that started it or, without a `test`, among the harness's threads.
struct ThreadMembership {
    test: Option<&'static TestContext>,
    id: Option<Tid>,
}

impl ThreadMembership {
    /// For a thread that the caller is about to start. The runtime's own threads have none.
    fn create() -> Option<ThreadMembership> {
        if BypassGuard::is_active() || sched::confirm_caller_in_runtime() {
            return None;
        }
        let test = TestContext::get_current();
        match test {
            Some(test) => {
                test.update_state(|state| state.thread_count += 1);
                test.activity.notify(|observer| observer.record_outside_work());
            }
            None if Tid::current().0 == Tid::main().0 => _ = HARNESS_THREAD_COUNT.fetch_add(1, Relaxed),
            None => return None,
        }
        Some(ThreadMembership { test, id: None })
    }

    /// Call on the new thread.
    fn attach(&mut self) {
        if let Some(test) = self.test {
            let id = *self.id.insert(Tid::current());
            test.attach_thread();
            test.update_state(|state| state.thread_ids.push(id));
        }
    }
}

impl Drop for ThreadMembership {
    fn drop(&mut self) {
        let Some(test) = self.test else {
            HARNESS_THREAD_COUNT.fetch_sub(1, Relaxed);
            return;
        };
        test.update_state(|state| {
            state.thread_count -= 1;
            state.thread_ids.retain(|id| Some(id.0) != self.id.map(|id| id.0));
        });
    }
}

struct ThreadStart {
    membership: ThreadMembership,
    routine: Routine,
    argument: *mut c_void,
}

/// The target of the test binary's `pthread_create`.
///
/// # Safety
/// As for the libc function.
pub unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let create = |routine: Routine, argument: *mut c_void| {
        // SAFETY: the two ABIs differ only in unwinding, which libc allows. Each routine below gets its own argument.
        unsafe {
            let routine = std::mem::transmute::<Routine, extern "C" fn(*mut c_void) -> *mut c_void>(routine);
            call_original(thread, attributes, routine, argument)
        }
    };
    let Some(membership) = ThreadMembership::create() else { return create(routine, argument) };
    let start = Box::into_raw(Box::new(ThreadStart { membership, routine, argument }));
    let errno = create(run_thread, start.cast());
    if errno != 0 {
        // SAFETY: no thread has received the box.
        drop(unsafe { Box::from_raw(start) });
    }
    errno
}

/// # Safety
/// `start` is a boxed [`ThreadStart`] that the caller gives up.
unsafe extern "C-unwind" fn run_thread(start: *mut c_void) -> *mut c_void {
    thread_local!(static MEMBERSHIP: OnceCell<ThreadMembership> = const { OnceCell::new() });
    // SAFETY: `start` is that box.
    let ThreadStart { mut membership, routine, argument } = *unsafe { Box::from_raw(start.cast()) };
    membership.attach();
    MEMBERSHIP.with(|cell| _ = cell.set(membership));
    // SAFETY: the caller of `pthread_create` passed the two together.
    unsafe { routine(argument) }
}
