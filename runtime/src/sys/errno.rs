//! Recording that a system call failed, from threads that may neither allocate nor print.

use nix::errno::Errno;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The last error of one system call.
pub(crate) struct LastErrno(AtomicI32);

impl LastErrno {
    pub(crate) const fn new() -> LastErrno {
        LastErrno(AtomicI32::new(0))
    }

    /// Whether the call that has just returned `status` succeeded.
    pub(crate) fn check(&self, status: libc::c_long) -> bool {
        if status != 0 {
            self.set(Errno::last());
        }
        status == 0
    }

    pub(crate) fn set(&self, errno: Errno) {
        self.0.store(errno as i32, Relaxed);
    }

    pub(crate) fn get(&self) -> Option<Errno> {
        Some(self.0.load(Relaxed)).filter(|&errno| errno != 0).map(Errno::from_raw)
    }
}
