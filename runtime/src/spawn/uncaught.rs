//! Panics that no task or thread can receive. They end the process with status 101, or fail the task's test.
//!
//! Unwinding runs destructors, and those can cause `main` to return: dropping a sender ends the receiver's loop. So the
//! panic must be known before the first destructor runs. A panic hook cannot tell whether the panic will be caught, can be
//! replaced, and is skipped by `resume_unwind`. The unwinder can: it first searches the stack for a handler, and asks each
//! frame's personality routine. [`call_in_boundary_frame`] has a routine of its own, which that search reaches exactly if
//! no inner frame catches the panic. The routine sets `PANICKED_PROCESS`, and an exit handler checks it.
//!
//! `Relaxed` suffices: whatever makes the exit depend on a destructor also orders the store before the load.

use crate::sched::{self, CriticalSection};
use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos, SECOND};
use crate::sys::{process, syscall};
use crate::task::TestContext;
use std::any::Any;
use std::arch::naked_asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub(crate) const PANIC_STATUS: c_int = 101;
/// How long an exit waits for a panicking task's hook and destructors, which may depend on the exiting thread.
pub(crate) const UNWIND_TIMEOUT: Nanos = 2 * SECOND;
/// How long an exit waits for the handler search of a panic whose hook has just returned.
pub(crate) const HANDLER_SEARCH_TIMEOUT: Nanos = 100 * MILLISECOND;

/// The id of the process if it has had an uncaught panic, or 0. A forked child inherits the value, but not the panic.
static PANICKED_PROCESS: AtomicU32 = AtomicU32::new(0);
/// Set by the first task that has finished unwinding.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// How many tasks are in the panic hook. Printing a backtrace there can take longer than the rest of `main`.
static RUNNING_HOOK_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The id of the last task that the panic hook named.
    static REPORTED_TASK: Cell<Option<u64>> = const { Cell::new(None) };
    /// Whether the caller is the task that set `IS_EXITING`.
    static IS_EXITING_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Runs `f`, and ends the process or fails the caller's test if it panics.
#[inline(always)]
pub(crate) fn or_exit<F: FnOnce()>(f: F) {
    unsafe extern "C-unwind" fn call_closure<F: FnOnce()>(closure: *mut c_void) {
        // SAFETY: `closure` points to an `F` that is neither used nor dropped elsewhere.
        unsafe { closure.cast::<F>().read()() }
    }

    let mut closure = ManuallyDrop::new(f);
    // SAFETY: `call_closure` is called once, with its own type of closure.
    let call = || unsafe { call_in_boundary_frame((&raw mut closure).cast(), call_closure::<F>) };
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(call)) {
        handle_uncaught_panic(payload);
    }
}

#[cold]
fn handle_uncaught_panic(payload: Box<dyn Any + Send>) {
    match TestContext::get_current() {
        Some(test) => test.fail(payload),
        None => exit_after_unwind(),
    }
}

/// Calls `function(argument)` in a frame whose personality routine is [`observe_unwind`].
///
/// # Safety
/// `function` is sound to call with `argument`.
#[unsafe(naked)]
unsafe extern "C-unwind" fn call_in_boundary_frame(
    argument: *mut c_void,
    function: unsafe extern "C-unwind" fn(*mut c_void),
) {
    // The encoding 0x1b is `DW_EH_PE_pcrel | DW_EH_PE_sdata4`.
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        "call rsi",
        "pop rbp",
        ".cfi_def_cfa_offset 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        personality = sym observe_unwind,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        "bti c",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        "blr x1",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        personality = sym observe_unwind,
    );
}

/// A personality routine of the Itanium exception ABI that handles nothing.
extern "C" fn observe_unwind(
    _version: c_int,
    actions: c_int,
    _exception_class: u64,
    _exception: *mut c_void,
    _context: *mut c_void,
) -> c_int {
    const UA_SEARCH_PHASE: c_int = 1;
    const URC_CONTINUE_UNWIND: c_int = 8;
    if actions & UA_SEARCH_PHASE == 0 {
        return URC_CONTINUE_UNWIND;
    }
    if let Some(test) = TestContext::get_current() {
        test.record_uncaught_panic();
    } else {
        PANICKED_PROCESS.store(std::process::id(), Relaxed);
        sched::with_current_task(|task| match REPORTED_TASK.get() {
            Some(id) if id == task.id => process::warn(format_args!("nothing joins task {id}, so the process exits")),
            _ => process::warn(format_args!("{task} panicked, and nothing joins it")),
        });
    }
    URC_CONTINUE_UNWIND
}

#[cold]
fn exit_after_unwind() -> ! {
    let is_first = !IS_EXITING.swap(true, Relaxed);
    if is_first {
        IS_EXITING_TASK.set(true);
        process::prepare_exit(PANIC_STATUS);
        std::process::exit(PANIC_STATUS);
    }
    loop {
        CriticalSection::enter().sleep_until(NEVER);
    }
}

/// The exit handler. Replaces the status if another task has an uncaught panic.
pub(crate) extern "C" fn check_for_uncaught_panic() {
    // A hook or a destructor that calls `exit` chooses the status itself.
    if IS_EXITING_TASK.get() || std::thread::panicking() {
        return;
    }
    let has_panicked = || PANICKED_PROCESS.load(Relaxed) == std::process::id();
    let deadline = clock::now() + UNWIND_TIMEOUT;
    if RUNNING_HOOK_COUNT.load(Relaxed) != 0 {
        wait_until(deadline, || has_panicked() || RUNNING_HOOK_COUNT.load(Relaxed) == 0);
        wait_until(clock::now() + HANDLER_SEARCH_TIMEOUT, has_panicked);
    }
    if has_panicked() {
        wait_until(deadline, || IS_EXITING.load(Relaxed));
        process::prepare_exit(PANIC_STATUS);
        process::exit_immediately(PANIC_STATUS);
    }
}

fn wait_until(deadline: Nanos, condition: impl Fn() -> bool) {
    while !condition() && clock::now() < deadline {
        syscall::sleep_thread(Duration::from_millis(1));
    }
}

/// Runs a panic hook. If the caller is a task, an exit or the end of its test waits until it is known whether its panic is caught.
pub(crate) fn run_panic_hook(hook: impl FnOnce()) {
    let task_count = usize::from(sched::with_current_task(|_| ()).is_some());
    let test = TestContext::get_current();
    let running_hook_count = test.map_or(&RUNNING_HOOK_COUNT, |test| &test.running_hook_count);
    running_hook_count.fetch_add(task_count, Relaxed);
    hook();
    if let Some(test) = test {
        // With `eprintln!`, which the harness captures.
        sched::with_current_task(|task| eprintln!("runtime: {task} of test `{}` panicked", test.name));
    }
    running_hook_count.fetch_sub(task_count, Relaxed);
}

/// For the default panic hook.
pub(crate) fn report_panicking_task() {
    if TestContext::get_current().is_some() {
        return;
    }
    REPORTED_TASK.set(sched::with_current_task(|task| {
        process::warn(format_args!("{task} panicked"));
        task.id
    }));
}
