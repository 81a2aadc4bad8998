//! Wrappers of the operating system's calls. They hold no policy.

pub(crate) mod affinity;
pub(crate) mod atomic;
pub(crate) mod capture;
pub(crate) mod clock;
pub(crate) mod epoll;
pub(crate) mod errno;
pub(crate) mod fd;
pub(crate) mod futex;
pub(crate) mod loader;
pub(crate) mod membarrier;
pub(crate) mod memory;
pub(crate) mod mutex;
pub(crate) mod pidfd;
pub(crate) mod priority;
pub(crate) mod process;
pub(crate) mod range_lock;
pub(crate) mod seccomp;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod syscall;
pub(crate) mod thread;
#[cfg(feature = "test-util")]
pub(crate) mod virtual_clock;
pub(crate) mod write_protect;
