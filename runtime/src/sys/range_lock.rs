//! Claims on numbers that are unique within a pid namespace, as the kernel's own ids are.
//!
//! A claim is a lock on one byte of the namespace's own file, so it ends with its process. That file can only be read,
//! and read locks are shared: a process locks first and then tests for another lock, so of two at least one fails.

use nix::fcntl::{FcntlArg, fcntl};
use std::fs::File;
use std::io;

pub(crate) struct RangeLocks(File);

impl RangeLocks {
    pub(crate) fn open() -> io::Result<RangeLocks> {
        File::open("/proc/self/ns/pid").map(RangeLocks)
    }

    /// Returns false if another open file has claimed `number`.
    pub(crate) fn try_claim(&self, number: u32) -> io::Result<bool> {
        let describe_lock = |kind: libc::c_int| libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: number.into(),
            l_len: 1,
            l_pid: 0,
        };
        fcntl(&self.0, FcntlArg::F_OFD_SETLK(&describe_lock(libc::F_RDLCK)))?;
        let mut conflict = describe_lock(libc::F_WRLCK);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut conflict))?;
        let is_claimed = libc::c_int::from(conflict.l_type) == libc::F_UNLCK;
        if !is_claimed {
            fcntl(&self.0, FcntlArg::F_OFD_SETLK(&describe_lock(libc::F_UNLCK)))?;
        }
        Ok(is_claimed)
    }
}
