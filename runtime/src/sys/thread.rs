//! Creating threads, and reading a thread's state without allocating.

use super::clock::{self, Nanos};
use super::{priority, seccomp};
use std::ffi::{CStr, c_int, c_void};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

const MIN_STACK_SIZE: usize = 2 << 20;

/// A thread's start routine.
pub(crate) type StartRoutine = extern "C" fn(*mut c_void) -> *mut c_void;

/// The signature of `pthread_create`.
pub(crate) type PthreadCreate =
    unsafe extern "C" fn(*mut libc::pthread_t, *const libc::pthread_attr_t, StartRoutine, *mut c_void) -> c_int;

/// The owner of a new thread's stack.
pub(crate) enum ThreadStack {
    /// libc maps the stack, and frees it when the thread exits. The thread is detached.
    Libc,
    /// The caller provides the stack, and joins the thread before reusing it.
    Caller(Range<usize>),
}

/// A POSIX thread.
pub(crate) struct RawThread(libc::pthread_t);

impl RawThread {
    /// Calls `routine(argument)` on a new thread, which inherits the caller's signal mask.
    ///
    /// # Safety
    /// `pthread_create` is libc's function or an interposer of it. `routine` is sound to call with `argument` on another
    /// thread. A caller's stack is writable, and has no other use until the thread is joined.
    pub(crate) unsafe fn create(
        pthread_create: PthreadCreate,
        stack: ThreadStack,
        routine: StartRoutine,
        argument: *mut c_void,
    ) -> io::Result<RawThread> {
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let attributes = attributes.as_mut_ptr();
        // SAFETY: `attributes` is initialized first and destroyed last. The contract covers `stack` and `routine`.
        let errno = unsafe {
            libc::pthread_attr_init(attributes);
            let mut errno = if let ThreadStack::Caller(stack) = stack {
                libc::pthread_attr_setstack(attributes, stack.start as *mut c_void, stack.len())
            } else {
                // Not `pthread_detach`, which races with the thread's exit in glibc (bug 19951).
                libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
                // Static TLS is allocated from the stack, so never request less than the default size.
                let mut default_size = 0;
                libc::pthread_attr_getstacksize(attributes, &mut default_size);
                libc::pthread_attr_setstacksize(attributes, MIN_STACK_SIZE.max(default_size))
            };
            if errno == 0 {
                // A test binary's `pthread_create` then leaves the thread out of the caller's test.
                let _bypass = super::syscall::BypassGuard::new();
                errno = pthread_create(thread.as_mut_ptr(), attributes, routine, argument);
            }
            libc::pthread_attr_destroy(attributes);
            errno
        };
        if errno != 0 {
            return Err(io::Error::from_raw_os_error(errno));
        }
        // SAFETY: a successful `pthread_create` has written the handle.
        Ok(RawThread(unsafe { thread.assume_init() }))
    }

    /// Waits for the thread to exit.
    ///
    /// # Safety
    /// It was created with [`ThreadStack::Caller`].
    pub(crate) unsafe fn join(self) {
        // SAFETY: such a thread is joinable, and this consumes its only handle.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
    }
}

/// Starts a detached thread, on which a panic aborts. std's threads map a signal stack each, and abort if they cannot.
pub(crate) fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    type Start = (&'static CStr, Box<dyn FnOnce() + Send>);
    extern "C" fn run_thread(start: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` passed ownership of this box to the thread.
        let (name, body) = *unsafe { Box::from_raw(start.cast::<Start>()) };
        _ = nix::sys::prctl::set_name(name);
        body();
        ptr::null_mut()
    }

    let start = Box::into_raw(Box::<Start>::new((name, Box::new(body))));
    // SAFETY: `run_thread` expects a boxed `Start`, which is `Send` and `'static`.
    let result = unsafe { RawThread::create(libc::pthread_create, ThreadStack::Libc, run_thread, start.cast()) };
    if result.is_err() {
        // SAFETY: no thread received the box.
        drop(unsafe { Box::from_raw(start) });
    }
    result.map(drop)
}

/// How many threads the process has. `None` without `/proc`.
pub(crate) fn count() -> Option<usize> {
    let status = std::fs::read("/proc/self/status").ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Threads:"))?.trim().parse().ok()
}

/// Where a thread is.
pub(crate) enum KernelState {
    /// It runs, or waits for a CPU.
    Running,
    /// In a system call or a page fault, which it entered with these registers.
    Asleep { stack_pointer: usize, program_counter: usize },
}

/// A thread's id in the kernel.
#[derive(Clone, Copy)]
pub(crate) struct Tid(pub(crate) libc::pid_t);

impl Tid {
    pub(crate) fn current() -> Tid {
        Tid(nix::unistd::gettid().as_raw())
    }

    /// The process's first thread.
    pub(crate) fn main() -> Tid {
        Tid(nix::unistd::getpid().as_raw())
    }

    /// The kernel's encoding of "the scheduler's CPU clock of this thread".
    pub(crate) fn cpu_clock(self) -> libc::clockid_t {
        (!self.0 << 3) | 6
    }

    pub(crate) fn cpu_time(self) -> Option<Nanos> {
        clock::read(nix::time::ClockId::from_raw(self.cpu_clock()))
    }

    /// Whether the thread sleeps in the kernel, as opposed to running or waiting for a CPU. `None` without `/proc`.
    pub(crate) fn is_asleep(self) -> Option<bool> {
        // "TID (NAME) STATE ...": the name may hold anything, but is short, and only numbers follow it.
        let mut buffer = [0; 64];
        let stat = self.read_proc_file("stat", &mut buffer)?;
        let name_end = stat.iter().rposition(|&byte| byte == b')')?;
        Some(matches!(stat.get(name_end + 2)?, b'S' | b'D'))
    }

    /// `None` without `/proc`, and in a process that is not dumpable, unless it is root's.
    pub(crate) fn read_kernel_state(self) -> Option<KernelState> {
        let mut buffer = [0; 192];
        let line = str::from_utf8(self.read_proc_file("syscall", &mut buffer)?).ok()?;
        if line.starts_with("running") {
            return Some(KernelState::Running);
        }
        let mut fields = line.split_ascii_whitespace();
        let mut parse_last = || usize::from_str_radix(fields.next_back()?.strip_prefix("0x")?, 16).ok();
        Some(KernelState::Asleep { program_counter: parse_last()?, stack_pointer: parse_last()? })
    }

    /// False without `/proc`.
    pub(crate) fn is_signal_blocked(self, signal: c_int) -> bool {
        let mut buffer = [0; 4096];
        let mut lines = self.read_proc_file("status", &mut buffer).unwrap_or_default().split(|&byte| byte == b'\n');
        let mask =
            lines.find_map(|line| u64::from_str_radix(str::from_utf8(line.strip_prefix(b"SigBlk:\t")?).ok()?, 16).ok());
        mask.is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
    }

    /// The start of the file `name` in the thread's directory of `/proc`.
    pub(crate) fn read_proc_file<'a>(self, name: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        use nix::{fcntl::OFlag, sys::stat::Mode};
        let mut path = [0; 48];
        write!(&mut path[..], "/proc/self/task/{}/{name}", self.0).ok()?;
        let path = CStr::from_bytes_until_nul(&path).ok()?;
        let file = nix::fcntl::open(path, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let length = std::fs::File::from(file).read(buffer).ok()?;
        Some(&buffer[..length])
    }
}

/// Asks the kernel to wake the calling thread without timer slack, and to schedule it ahead of CPU-bound threads. Best effort.
pub(crate) fn request_low_wakeup_latency() {
    _ = nix::sys::prctl::set_timerslack(clock::MICROSECOND);
    if !seccomp::is_filtered()
        && let Ok(attributes) = priority::get_attributes(priority::CALLING_THREAD)
        && attributes.sched_policy == libc::SCHED_OTHER as u32
    {
        // Since Linux 6.12, a thread with a shorter time slice is scheduled sooner. Its CPU share is unchanged.
        _ = priority::set_attributes(&libc::sched_attr { sched_runtime: 100 * clock::MICROSECOND, ..attributes });
    }
}

/// Whether the calling thread runs under `SCHED_DEADLINE`.
pub(crate) fn has_deadline_policy() -> bool {
    // SAFETY: the call takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) };
    policy & !libc::SCHED_RESET_ON_FORK == libc::SCHED_DEADLINE
}

/// The calling thread's resource usage at one time.
#[derive(Clone, Copy)]
pub(crate) struct ThreadUsage {
    time: Nanos,
    cpu_time: Nanos,
    sleep_count: i64,
}

impl ThreadUsage {
    pub(crate) fn read() -> ThreadUsage {
        use nix::sys::resource::{UsageWho, getrusage};
        let sleep_count = getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.voluntary_context_switches());
        // The times that `getrusage` returns can be a kernel tick old.
        let cpu_time = clock::read(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0);
        ThreadUsage { time: clock::now(), cpu_time, sleep_count }
    }

    /// Whether the thread has slept since `earlier`, and was off its CPU for at least half of that time.
    pub(crate) fn has_mostly_slept_since(self, earlier: ThreadUsage) -> bool {
        self.sleep_count != earlier.sleep_count
            && 2 * self.cpu_time.saturating_sub(earlier.cpu_time) < self.time - earlier.time
    }
}

/// Whether a process that the calling thread created, or inherited from a thread that exited, has not been reaped.
pub(crate) fn has_child_processes() -> bool {
    use nix::sys::wait::{Id, WaitPidFlag as Flag, waitid};
    let flags = Flag::WEXITED | Flag::WNOHANG | Flag::WNOWAIT | Flag::__WALL | Flag::__WNOTHREAD;
    waitid(Id::All, flags) != Err(nix::Error::ECHILD)
}
