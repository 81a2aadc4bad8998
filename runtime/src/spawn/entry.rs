//! Entering the runtime from `main` or a test.

use super::builder::Builder;
use super::control::lock_os_thread;
use super::joinable::JoinHandle;
use crate::sched::{self, CriticalSection};
use crate::task::TaskMeta;
use crate::{config, fiber};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::process::{ExitCode, Termination};
use std::sync::mpsc;
use std::thread;

const MAIN_STACK_SIZE: usize = 8 << 20;

/// Runs `f` as a task with a stack of 8 MiB, and waits for it. A panic passes to the caller.
///
/// This is what [`#[runtime::main]`](macro@crate::main) calls. The task's thread-locals are dropped before it
/// returns, unless they are its worker thread's (`owntls=0`). Tasks that `f` spawned keep running.
///
/// ```
/// let mut total = 0;
/// runtime::run(|| total += runtime::spawn(|| 42).join().unwrap());
/// assert_eq!(total, 42);
/// ```
#[track_caller]
pub fn run<F, T>(f: F) -> T
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    run_main_task(f).unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// What `#[runtime::main]` expands to.
#[track_caller]
pub fn main<R: Termination>(max_procs: Option<usize>, body: impl FnOnce() -> R + Send) -> ExitCode {
    apply_max_procs(max_procs);
    let (body, thread_exit) = ThreadExit::wrap(|| body().report());
    let result = run_main_task(body);
    thread_exit.wait();
    result.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Starts the function of a `#[runtime::test]`.
#[track_caller]
pub(crate) fn spawn_test_task(
    body: impl FnOnce() -> ExitCode + Send + 'static,
) -> (JoinHandle<thread::Result<ExitCode>>, ThreadExit) {
    let (body, thread_exit) = ThreadExit::wrap(body);
    // SAFETY: `body` borrows nothing.
    (unsafe { spawn_main_task(body) }, thread_exit)
}

/// Applies an attribute's `max_procs`, unless the environment sets the P count.
pub(crate) fn apply_max_procs(max_procs: Option<usize>) {
    if let (Some(count), None) = (max_procs, config::get().max_procs) {
        sched::start();
        sched::set_proc_count(count);
    }
}

#[track_caller]
fn run_main_task<T: Send>(f: impl FnOnce() -> T + Send) -> thread::Result<T> {
    // SAFETY: the task is joined before this returns, and joining does not unwind.
    unsafe { spawn_main_task(f) }.join().flatten()
}

/// # Safety
/// What `f` and `T` borrow outlives the task and its result.
#[track_caller]
unsafe fn spawn_main_task<T: Send>(f: impl FnOnce() -> T + Send) -> JoinHandle<thread::Result<T>> {
    let body = || {
        let result = panic::catch_unwind(AssertUnwindSafe(f));
        if fiber::owns_tls() {
            CriticalSection::enter().retire_fiber_after_task();
            // SAFETY: the fiber is retired next. No user code runs before that: `result` goes to the handle, which is
            // joined or leaked.
            unsafe { fiber::run_tls_destructors() };
        }
        result
    };
    // SAFETY: the borrows of `f` and `T` outlive the task and its result.
    let task = unsafe { Builder::new().name(TaskMeta::MAIN_NAME).stack_size(MAIN_STACK_SIZE).spawn_unchecked(body) };
    task.expect("cannot start the main task")
}

/// The end of the thread-local destructors of a task that uses its worker's thread-locals.
pub(crate) struct ThreadExit(mpsc::Receiver<()>);

impl ThreadExit {
    fn wrap<T>(f: impl FnOnce() -> T + Send) -> (impl FnOnce() -> T + Send, ThreadExit) {
        let (sender, receiver) = mpsc::channel();
        let body = move || {
            if !fiber::owns_tls() {
                exit_thread_after_task(sender);
            }
            f()
        };
        (body, ThreadExit(receiver))
    }

    /// Call once the task has ended.
    pub(crate) fn wait(self) {
        _ = self.0.recv();
    }
}

/// For a task that uses its worker's thread-locals, whose destructors run only when that thread exits. Destructors run in
/// reverse order of first use, so `sender` is dropped after every thread-local that the task initializes from here on.
fn exit_thread_after_task(sender: mpsc::Sender<()>) {
    thread_local!(static SENDER: Cell<Option<mpsc::Sender<()>>> = const { Cell::new(None) });
    SENDER.set(Some(sender));
    std::mem::forget(lock_os_thread());
}
