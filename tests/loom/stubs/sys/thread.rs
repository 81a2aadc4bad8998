//! The runtime's threads, as loom threads.

pub(crate) use super::shipped::thread::*;

use super::clock::{self, Nanos};
use crate::harness::threads::{get_thread_index, spawn_thread};
use crate::harness::{StaticCell, StaticVec};
use std::ffi::CStr;
use std::io;

type Body = Box<dyn FnOnce()>;

/// Loom has too few threads for all, so only workers start by themselves.
static DEFERRED_THREADS: StaticVec<(&'static CStr, Body)> = StaticVec::empty();
/// The number of further workers that the OS refuses.
pub(crate) static SPAWN_FAILURE_COUNT: StaticCell<usize> = StaticCell::new(0);
/// What the kernel reports of every thread. A report of "asleep" may be outdated by the time that it is used, so it is
/// valid for any thread.
pub(crate) static ARE_THREADS_ASLEEP: StaticCell<bool> = StaticCell::new(true);

pub(crate) fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if name != c"runtime-worker" {
        DEFERRED_THREADS.borrow_mut().push((name, Box::new(body)));
    } else if SPAWN_FAILURE_COUNT.replace(SPAWN_FAILURE_COUNT.get().saturating_sub(1)) > 0 {
        return Err(io::Error::from_raw_os_error(libc::EAGAIN));
    } else {
        spawn_thread(body);
    }
    Ok(())
}

pub(crate) fn start_deferred_thread(name: &CStr) {
    let thread = DEFERRED_THREADS.borrow_mut().extract_if(.., |thread| thread.0 == name).next();
    spawn_thread(thread.unwrap_or_else(|| panic!("the runtime has no thread named {name:?}")).1);
}

#[derive(Clone, Copy)]
pub(crate) struct Tid(pub(crate) libc::pid_t);

impl Tid {
    pub(crate) fn current() -> Tid {
        Tid(get_thread_index() as libc::pid_t)
    }

    pub(crate) fn cpu_clock(self) -> libc::clockid_t {
        unimplemented!("only the real CPU timer, which never runs, needs a clock id")
    }

    pub(crate) fn read_proc_file<'a>(self, name: &str, _buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        unimplemented!("only the real futex interrupter, which never runs, reads {name:?}")
    }

    pub(crate) fn cpu_time(self) -> Option<Nanos> {
        Some(if ARE_THREADS_ASLEEP.get() { 0 } else { clock::now() })
    }

    pub(crate) fn is_asleep(self) -> Option<bool> {
        Some(ARE_THREADS_ASLEEP.get())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ThreadUsage;

impl ThreadUsage {
    pub(crate) fn read() -> ThreadUsage {
        ThreadUsage
    }

    pub(crate) fn has_mostly_slept_since(self, _earlier: ThreadUsage) -> bool {
        ARE_THREADS_ASLEEP.get()
    }
}

pub(crate) fn request_low_wakeup_latency() {}
