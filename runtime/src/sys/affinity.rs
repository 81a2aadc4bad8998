//! The CPUs that a thread may run on.

use super::thread::Tid;
use nix::errno::Errno;
use std::io;

/// The kernel refuses a mask with fewer bits than the machine has possible CPUs, so `cpu_set_t`'s 1,024 will not do.
/// Linux can be built for at most 8,192.
const MASK_BITS: usize = 65_536;

#[derive(PartialEq)]
pub(crate) struct CpuMask(Vec<u64>);

impl CpuMask {
    pub(crate) fn get(thread: Tid) -> io::Result<CpuMask> {
        let mut words = vec![0_u64; MASK_BITS / u64::BITS as usize];
        // SAFETY: `words` is writable for the size given, and aligned as the words of a `cpu_set_t` are.
        Errno::result(unsafe { libc::sched_getaffinity(thread.0, size_of_val(&*words), words.as_mut_ptr().cast()) })?;
        Ok(CpuMask(words))
    }

    /// Applies it to the calling thread. The call is in systemd's `@resources`: see [`super::seccomp`].
    pub(crate) fn apply(&self) -> io::Result<()> {
        // SAFETY: the words are readable for the size given, and aligned as the words of a `cpu_set_t` are.
        Errno::result(unsafe { libc::sched_setaffinity(0, size_of_val(&*self.0), self.0.as_ptr().cast()) })?;
        Ok(())
    }
}

/// Counts the CPUs in the affinity mask of `thread`.
pub(crate) fn count_cpus(thread: Tid) -> io::Result<usize> {
    Ok(CpuMask::get(thread)?.0.iter().map(|word| word.count_ones() as usize).sum())
}

#[cfg(test)]
mod tests {
    use super::{Tid, count_cpus};

    #[test]
    fn cpu_count_follows_mask_of_calling_thread() {
        let before = count_cpus(Tid::current()).unwrap();
        let pinned = std::thread::spawn(|| {
            // SAFETY: all zeroes is the empty set, and each call gets that set with its true size.
            unsafe {
                let mut set: libc::cpu_set_t = std::mem::zeroed();
                libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
                assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
            }
            count_cpus(Tid::current()).unwrap()
        });
        assert_eq!(pinned.join().unwrap(), 1);
        assert_eq!(count_cpus(Tid::current()).unwrap(), before);
        assert!(before >= std::thread::available_parallelism().unwrap().get());
    }
}
