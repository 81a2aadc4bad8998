//! Keeps `setuid` and the related calls working on fibers.
//!
//! glibc flags the control block of every thread but the caller, and signals each flagged thread. The handler makes the
//! system call and clears its own flag. When no flag is left, the caller makes the system call. Fibers break that twice:
//!
//! - On a fiber the handler would clear the wrong flag, so the wrapper runs it on the OS thread's own thread pointer.
//! - A fiber that is the caller signals its own OS thread, which would make the system call twice. `setuid` is not
//!   idempotent, so the wrapper makes that `tgkill` return `ESRCH` instead, and glibc skips the thread.

use std::ffi::{c_int, c_void};
use std::iter;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicUsize};

use super::layout::{Layout, find_control_field, get_field};
use super::symbols::Unsupported;
use crate::fiber::arch::{self, TlsSwitch};
use crate::sys::signal::action::Action;
use crate::sys::thread::Tid;

const SIGSETXID: c_int = 33;
/// The bit of a control block's `cancelhandling` field that is set until its thread has handled the signal.
const SETXID_FLAG: i32 = 1 << 6;

struct GlibcHandler {
    action: Action,
    /// The offset of `cancelhandling` from a thread pointer.
    flags_offset: isize,
}

static GLIBC_HANDLER: OnceLock<GlibcHandler> = OnceLock::new();

/// glibc installs its handler when it creates the first thread, so one must have been created.
pub(super) fn wrap_handler(layout: &Layout) -> Result<(), Unsupported> {
    let flags_offset = find_control_field(&layout.control, c"_thread_db_pthread_cancelhandling", size_of::<i32>(), 1)?;
    let action = Action::get(SIGSETXID).ok().filter(Action::has_handler).ok_or("glibc has no handler for setuid")?;
    GLIBC_HANDLER.get_or_init(|| GlibcHandler { action, flags_offset });
    // The full mask keeps other handlers from running while the thread pointer is replaced.
    // SAFETY: `handle_signal` is async-signal-safe, and calls only glibc's handler for this signal.
    let result = unsafe { action.with_handler(handle_signal).with_full_mask().install(SIGSETXID) };
    result.map(drop).map_err(|error| format!("glibc's handler for setuid cannot be wrapped: {error}"))
}

/// Uses no thread-local, since it changes the thread pointer.
unsafe extern "C" fn handle_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(glibc) = GLIBC_HANDLER.get() else { return };
    let (tid, interrupted_pointer) = (Tid::current().0, arch::thread_pointer());
    let Some(record) = iterate_records().find(|record| record.tid.load(Acquire) == tid) else {
        // SAFETY: these are the kernel's arguments.
        return unsafe { glibc.action.call(signal, info, context) };
    };
    let own_pointer = record.thread_pointer.load(Relaxed);
    let is_flagged = |thread_pointer: usize| {
        // SAFETY: both control blocks are live while this thread runs, and glibc accesses the field atomically.
        let flags = unsafe { AtomicI32::from_ptr(get_field(thread_pointer, glibc.flags_offset)) };
        flags.load(Relaxed) & SETXID_FLAG != 0
    };
    // Every fiber is in glibc's thread list, so the only one without the flag is the caller.
    if is_flagged(own_pointer) && !is_flagged(interrupted_pointer) {
        // SAFETY: the kernel passes an `SA_SIGINFO` handler a context that only this handler accesses.
        return fail_own_tgkill(unsafe { &mut *context.cast() }, tid);
    }
    // SAFETY: no other thread uses this thread's own block, and these are the kernel's arguments.
    unsafe {
        arch::set_thread_pointer(own_pointer, TlsSwitch::SystemCall);
        glibc.action.call(signal, info, context);
        arch::set_thread_pointer(interrupted_pointer, TlsSwitch::SystemCall);
    }
}

/// Makes the `tgkill` with which the thread `tid` has just signaled itself return `ESRCH`.
fn fail_own_tgkill(context: &mut libc::ucontext_t, tid: libc::pid_t) {
    let (result, arguments) = arch::get_syscall_registers(&mut context.uc_mcontext);
    if *result == 0 && arguments.map(|argument| argument as c_int) == [tid, SIGSETXID] {
        *result = (-libc::ESRCH) as _;
        return;
    }
    // The kernel delivered another signal first, so `context` is in that signal's handler. Keep this signal pending until
    // that handler has returned to the `tgkill`. libc's `sigaddset` rejects its reserved signals.
    // SAFETY: a `sigset_t` starts with the `u64` that the kernel restores, and `tgkill` takes no pointer.
    unsafe {
        *(&raw mut context.uc_sigmask).cast::<u64>() |= 1 << (SIGSETXID - 1);
        libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, SIGSETXID);
    }
}

/// One OS thread's own thread pointer. Records are reused and never freed, so a handler can read them without a lock.
struct Record {
    /// [`FREE`], [`CLAIMED`], or the id of the only thread that reads `thread_pointer`.
    tid: AtomicI32,
    thread_pointer: AtomicUsize,
    next: OnceLock<&'static Record>,
}

const FREE: libc::pid_t = 0;
const CLAIMED: libc::pid_t = -1;

impl Record {
    const fn new() -> Record {
        Record { tid: AtomicI32::new(FREE), thread_pointer: AtomicUsize::new(0), next: OnceLock::new() }
    }

    fn try_claim(&self) -> bool {
        self.tid.try_update(Acquire, Relaxed, |tid| (tid == FREE).then_some(CLAIMED)).is_ok()
    }
}

static FIRST_RECORD: Record = Record::new();

fn iterate_records() -> impl Iterator<Item = &'static Record> {
    iter::successors(Some(&FIRST_RECORD), |record| record.next.get().copied())
}

/// Until it is dropped, the handler knows the thread pointer of the thread that created it.
pub(in crate::fiber) struct ThreadPointerRecord(&'static Record);

impl ThreadPointerRecord {
    /// Call this on the thread's own stack.
    pub(in crate::fiber) fn register() -> ThreadPointerRecord {
        let mut record = &FIRST_RECORD;
        while !record.try_claim() {
            record = record.next.get_or_init(|| Box::leak(Box::new(Record::new())));
        }
        record.thread_pointer.store(arch::thread_pointer(), Relaxed);
        record.tid.store(Tid::current().0, Release);
        ThreadPointerRecord(record)
    }
}

impl Drop for ThreadPointerRecord {
    fn drop(&mut self) {
        self.0.tid.store(FREE, Release);
    }
}
