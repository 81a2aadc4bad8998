//! Ending the process without losing buffered output, and without waiting indefinitely for a lock that a task holds.

use super::atomic::{AtomicU32, Ordering::Relaxed};
use super::clock::{self, Nanos, SECOND};
use super::futex;
use super::signal::action::{Action, Handler};
use super::thread::{RawThread, ThreadStack};
use libc::{c_int, c_uint, c_void, siginfo_t};
use nix::sys::signal::{SigSet, Signal};
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::Duration;

/// How long an exit waits for the lock of stdout, and for stdout to accept the buffer.
const FLUSH_TIMEOUT: Nanos = SECOND;
/// The limit on a whole exit, exit handlers and thread-local destructors included.
const EXIT_TIMEOUT_SECONDS: c_uint = 5;

/// Writes to stderr without std's lock. Allocates nothing.
struct RawStderr;

impl Write for RawStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(nix::unistd::write(io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes `text` to stderr without std's lock, which a parked task may hold.
pub(crate) fn write_stderr(text: &str) {
    _ = RawStderr.write_all(text.as_bytes());
}

/// Prints `runtime: {message}` with one `write`, so that concurrent lines do not mix.
pub(crate) fn warn(message: impl Display) {
    write_stderr(&format!("runtime: {message}\n"));
}

/// Prints `runtime: {message}`, flushes stdout and aborts.
#[cold]
pub(crate) fn fatal(message: impl Display) -> ! {
    warn(message);
    flush_and_abort()
}

/// As [`fatal`], for a fault handler: prints `message` as a line of its own, without a lock or an allocation.
/// Later callers wait for the first to abort, within a timeout, so that messages do not mix.
#[cold]
pub(crate) fn abort_with(message: fmt::Arguments<'_>) -> ! {
    static HAS_REPORTED: AtomicBool = AtomicBool::new(false);

    let _bypass = super::syscall::BypassGuard::new();
    if HAS_REPORTED.swap(true, Relaxed) {
        super::syscall::sleep_thread(Duration::from_secs(EXIT_TIMEOUT_SECONDS.into()));
        std::process::abort();
    }
    _ = RawStderr.write_fmt(format_args!("\n{message}\n"));
    flush_and_abort()
}

fn flush_and_abort() -> ! {
    extern "C" fn abort(_signal: c_int, _info: *mut siginfo_t, _context: *mut c_void) {
        std::process::abort()
    }
    // In a fault handler, creating the flushing thread can block on a lock of libc's that the interrupted code holds.
    arm_exit_timeout(abort);
    flush_stdout();
    std::process::abort()
}

/// Flushes stdout, and ensures that the process ends with `status` within `EXIT_TIMEOUT_SECONDS`.
pub(crate) fn prepare_exit(status: c_int) {
    static STATUS: AtomicI32 = AtomicI32::new(0);
    extern "C" fn exit(_signal: c_int, _info: *mut siginfo_t, _context: *mut c_void) {
        exit_immediately(STATUS.load(Relaxed))
    }
    STATUS.store(status, Relaxed);
    arm_exit_timeout(exit);
    flush_stdout();
}

/// Ends the process without flushing or running exit handlers. Async-signal-safe.
pub(crate) fn exit_immediately(status: c_int) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Registers `handler` to run when `main` returns or any thread calls `exit`. Handlers run in reverse order.
pub(crate) fn register_exit_handler(handler: extern "C" fn()) {
    // SAFETY: `handler` is a safe function.
    unsafe { libc::atexit(handler) };
}

/// Uses `SIGALRM`, which needs no thread or memory. The application loses that signal, but is about to end.
fn arm_exit_timeout(on_timeout: Handler) {
    // SAFETY: both handlers only end the process.
    _ = unsafe { Action::new(on_timeout, libc::SA_ONSTACK).install(libc::SIGALRM) };
    _ = SigSet::from(Signal::SIGALRM).thread_unblock();
    nix::unistd::alarm::set(EXIT_TIMEOUT_SECONDS);
}

/// std has no `try_lock` for stdout, so another thread takes the lock. That also keeps a fault handler from re-entering
/// an interrupted `print!`. If no thread can be created, the caller flushes, bounded by the exit timeout.
fn flush_stdout() {
    static FLUSH_COUNT: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" {
        #[link_name = "stdout"]
        static C_STDOUT: *mut libc::FILE;
    }
    extern "C" fn flush_buffers(_argument: *mut c_void) -> *mut c_void {
        // SAFETY: libc initializes this stream before any Rust code runs, and never frees it.
        unsafe { libc::fflush(C_STDOUT) };
        _ = io::stdout().flush();
        FLUSH_COUNT.fetch_add(1, Relaxed);
        futex::wake(&FLUSH_COUNT);
        ptr::null_mut()
    }

    let flush_count = FLUSH_COUNT.load(Relaxed);
    // SAFETY: `flush_buffers` ignores its argument, and can run on any thread.
    let thread = unsafe { RawThread::create(libc::pthread_create, ThreadStack::Libc, flush_buffers, ptr::null_mut()) };
    if thread.is_err() {
        flush_buffers(ptr::null_mut());
    }
    let deadline = clock::now() + FLUSH_TIMEOUT;
    while FLUSH_COUNT.load(Relaxed) == flush_count && clock::now() < deadline {
        futex::wait(&FLUSH_COUNT, flush_count, deadline);
    }
}
