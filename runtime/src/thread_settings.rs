//! Keeping the runtime's threads independent of the thread that happens to start the runtime.
//!
//! A new thread inherits its creator's CPU affinity, scheduling policy, nice value and I/O priority. The runtime's threads
//! take the main thread's instead, which are what `taskset`, `nice` and `ionice` set. They still inherit the signal mask,
//! credentials, namespaces and sandbox of the starting thread.

use crate::fallback::Fallback;
use crate::sys::affinity::CpuMask;
use crate::sys::priority::Priority;
use crate::sys::seccomp;
use crate::sys::thread::Tid;
use std::{io, panic, thread};

/// Runs `start` on a thread with the main thread's settings: on the caller's if it has them, or else on a temporary one.
pub(crate) fn run_with_main_thread_settings(start: fn() -> io::Result<()>) -> io::Result<()> {
    let mask = get_if_different(CpuMask::get);
    if seccomp::is_filtered() {
        if mask.is_some() {
            Fallback::InheritedAffinity("a seccomp filter might kill the process for changing it".into()).record();
        }
        return start();
    }
    let priority = get_if_different(|thread| Priority::get(thread.0));
    if mask.is_none() && priority.is_none() {
        return start();
    }
    let apply_and_start = move || {
        if let Some(mask) = mask
            && let Err(error) = mask.apply()
        {
            Fallback::InheritedAffinity(format!("sched_setaffinity failed: {error}")).record();
        }
        if let Some(priority) = priority
            && let Err(error) = priority.apply()
        {
            Fallback::InheritedPriority(format!("it cannot be changed: {error}")).record();
        }
        start()
    };
    let thread = thread::Builder::new().name("runtime-start".into()).spawn(apply_and_start)?;
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Returns the main thread's setting, unless it equals the caller's or cannot be read.
fn get_if_different<T: PartialEq>(get_setting: fn(Tid) -> io::Result<T>) -> Option<T> {
    let (main_setting, own_setting) = (get_setting(Tid::main()).ok()?, get_setting(Tid::current()).ok()?);
    (main_setting != own_setting).then_some(main_setting)
}
