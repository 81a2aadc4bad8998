//! A thread's CPU and I/O priority. The setters are in systemd's `@resources`: see [`super::seccomp`].

use libc::{c_int, c_long};
use nix::errno::Errno;
use std::io;

const IOPRIO_WHO_PROCESS: c_int = 1;

/// The thread id that the kernel takes for the caller's.
pub(super) const CALLING_THREAD: libc::pid_t = 0;

/// What a new thread inherits of its creator's priority.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Priority {
    policy: u32,
    nice: i32,
    real_time_priority: u32,
    io_priority: c_long,
}

impl Priority {
    pub(crate) fn get(thread: libc::pid_t) -> io::Result<Priority> {
        let attributes = get_attributes(thread)?;
        // SAFETY: the call takes no pointer.
        let io_priority = Errno::result(unsafe { libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, thread) })?;
        Ok(Priority {
            policy: attributes.sched_policy,
            nice: attributes.sched_nice,
            real_time_priority: attributes.sched_priority,
            io_priority,
        })
    }

    /// Applies it to the calling thread. Raising a priority needs `CAP_SYS_NICE` or a suitable `RLIMIT_NICE`.
    pub(crate) fn apply(self) -> io::Result<()> {
        // SAFETY: the call takes no pointer.
        let io_result =
            Errno::result(unsafe { libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, self.io_priority) });
        set_attributes(&libc::sched_attr {
            sched_policy: self.policy,
            sched_nice: self.nice,
            sched_priority: self.real_time_priority,
            sched_runtime: 0,
            ..get_attributes(CALLING_THREAD)?
        })?;
        Ok(io_result.map(drop)?)
    }
}

pub(super) fn get_attributes(thread: libc::pid_t) -> io::Result<libc::sched_attr> {
    // SAFETY: every field is an integer.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    // SAFETY: `attributes` is writable for the size given.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_sched_getattr, thread, &raw mut attributes, size_of_val(&attributes), 0)
    })?;
    Ok(attributes)
}

/// Sets the calling thread's attributes, which derive from [`get_attributes`].
pub(super) fn set_attributes(attributes: &libc::sched_attr) -> io::Result<()> {
    // SAFETY: the kernel reads `attributes.size` bytes, which `sched_getattr` set to at most the struct's size.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, std::ptr::from_ref(attributes), 0) })?;
    Ok(())
}
