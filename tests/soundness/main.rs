//! Safe code stays safe in a task, whichever thread runs it and however many tasks there are.
//!
//! `builds/` holds the cases that need a build of their own. `.ci/platforms` runs them, and runs these on other platforms.

mod compat;
mod footprint;
mod force_migration;
mod guards;
mod libraries;
mod migration;
mod process;
mod sandbox;
mod spans;
mod stacks;

use force_migration::{get_kernel_tid, migrate, owns_tls, run_in_tasks};
use runtime::chan;
use runtime::sync::WaitGroup;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Where the system supports them, these select guard regions, `userfaultfd` and `mprotect`.
const GUARD_SETTINGS: [&str; 3] = ["guardregions=1", "guardregions=0", "guardregions=0,userfaultfd=0"];

/// `count`, or as many as are quick to start if each takes a thread.
fn scale_task_count(count: usize) -> usize {
    if owns_tls() { count } else { count.min(100) }
}

/// Serializes the tests that need a gigabyte.
fn lock_high_memory_tests() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether glibc identifies the caller as the OS thread that runs it. A thread's CPU clock id encodes its tid.
fn is_os_thread() -> bool {
    let mut clock = 0;
    // SAFETY: the thread is alive, and `clock` is writable.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !(clock >> 3) == get_kernel_tid()
}

/// Tasks that are all alive at once, and so have a fiber each.
struct ParkedTasks {
    release_sender: chan::Sender<()>,
    finished: WaitGroup,
}

impl ParkedTasks {
    /// Returns when each task has called the function that `body` is given, which parks it.
    fn spawn(count: usize, body: impl Fn(usize, &dyn Fn()) + Send + Sync + 'static) -> ParkedTasks {
        let (release_sender, released) = chan::bounded(0);
        let (arrived, finished) = (WaitGroup::new(), WaitGroup::new());
        arrived.add(count);
        let shared = Arc::new((body, arrived.clone(), released));
        for index in 0..count {
            let shared = shared.clone();
            finished.go(move || {
                let (body, arrived, released) = &*shared;
                body(index, &|| {
                    arrived.done();
                    released.recv().unwrap_err();
                });
            });
        }
        arrived.wait();
        ParkedTasks { release_sender, finished }
    }

    /// Unparks the tasks, and waits until they have finished.
    fn release(self) {
        drop(self.release_sender);
        self.finished.wait();
    }
}

/// Recurses through about `bytes` of stack.
#[inline(never)]
fn consume_stack(bytes: usize) {
    let frame = std::hint::black_box([1_u8; 1024]);
    if bytes > frame.len() {
        consume_stack(bytes - frame.len());
    }
    std::hint::black_box(&frame);
}

/// The range that `pthread_getattr_np` gives for the caller's stack, checked to contain the caller's frame.
fn get_stack_bounds() -> std::ops::Range<usize> {
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the first call initialises the attributes.
    unsafe {
        let mut attributes = std::mem::zeroed();
        assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
        libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
        libc::pthread_attr_destroy(&mut attributes);
    }
    let bounds = start.addr()..start.addr() + size;
    assert!(bounds.contains(&(&raw const size).addr()), "the caller is outside {bounds:x?}");
    bounds
}
