//! A descriptor's membership in an epoll shard. It is registered when a call first has to wait, which many never do, and
//! may then migrate to the shard of the P that waits for it.
//!
//! Clones share one registration, so that the kernel reports each event once. It uses the number of the clone that waited
//! first, its *owner*. The owner deregisters under the lock before its number is closed, so the number is open whenever the
//! lock's holder sees it. The other clones' calls are then made to retry, and one of them registers again.
//!
//! A migration registers in the new shard before it deregisters from the old one, and registering reports what is ready
//! already, so no event is lost.

use crate::driver::readiness::Source;
use crate::driver::{fd_table, netpoll};
use crate::sched::{self, CriticalSection};
use crate::sys::atomic::{AtomicU8, Ordering::Relaxed};
use crate::tuning::{MAX_REBALANCE_INTERVAL, MIN_REBALANCE_INTERVAL};
use crate::util::spin_lock::SpinLock;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

const UNREGISTERED: u8 = u8::MAX;

pub(super) struct Registration {
    /// Held across `epoll_ctl`, which does not wait for I/O.
    entry: SpinLock<Option<EpollEntry>>,
    /// A shard's index, or `UNREGISTERED` while `entry` is `None`. Written under the lock.
    shard: AtomicU8,
    /// These two are hints: callers may overwrite each other's counts.
    waits_until_rebalance: AtomicU8,
    rebalance_interval: AtomicU8,
}

struct EpollEntry {
    owner: RawFd,
    /// Registered instead of `owner`, if another wrapper or a hook had registered that number in the shard.
    duplicate: Option<OwnedFd>,
}

/// What becomes of the open file when a descriptor is deregistered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileState {
    /// Its only descriptor is about to be closed, which removes it from the shard without a system call.
    Closing,
    MayStayOpen,
}

impl Registration {
    pub(super) fn new() -> Registration {
        Registration {
            entry: SpinLock::new(None),
            shard: AtomicU8::new(UNREGISTERED),
            waits_until_rebalance: AtomicU8::new(0),
            rebalance_interval: AtomicU8::new(0),
        }
    }

    #[inline]
    pub(super) fn is_registered(&self) -> bool {
        self.shard.load(Relaxed) != UNREGISTERED
    }

    /// Registers `fd`, unless another call has registered it or a clone.
    #[cold]
    pub(super) fn register(&self, source: &'static Source, fd: BorrowedFd<'_>) -> io::Result<()> {
        let shard = sched::select_shard(None);
        let section = CriticalSection::enter();
        let mut entry = self.entry.lock();
        if entry.is_some() {
            return Ok(());
        }
        let duplicate = match add_to_shard(shard, fd.as_raw_fd(), source) {
            Ok(()) => None,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let duplicate = fd.try_clone_to_owned()?;
                add_to_shard(shard, duplicate.as_raw_fd(), source)?;
                Some(duplicate)
            }
            Err(error) => return Err(error),
        };
        *entry = Some(EpollEntry { owner: fd.as_raw_fd(), duplicate });
        self.shard.store(shard as u8, Relaxed);
        self.schedule_rebalance(&section, MIN_REBALANCE_INTERVAL);
        Ok(())
    }

    /// Call before each wait.
    #[inline]
    pub(super) fn count_wait(&self, source: &'static Source) {
        match self.waits_until_rebalance.load(Relaxed) {
            0 => self.rebalance(source),
            wait_count => self.waits_until_rebalance.store(wait_count - 1, Relaxed),
        }
    }

    #[cold]
    fn rebalance(&self, source: &'static Source) {
        let section = CriticalSection::enter();
        let entry = self.entry.lock();
        let Some(fd) = entry.as_ref().map(EpollEntry::get_registered_fd) else { return };
        let current = usize::from(self.shard.load(Relaxed));
        let target = sched::select_shard(Some(current));
        let mut interval = self.rebalance_interval.load(Relaxed).saturating_mul(2).min(MAX_REBALANCE_INTERVAL);
        if target != current
            && let Ok(()) = add_to_shard(target, fd, source)
        {
            netpoll::deregister(current, Some(fd));
            self.shard.store(target as u8, Relaxed);
            interval = MIN_REBALANCE_INTERVAL;
        }
        self.schedule_rebalance(&section, interval);
    }

    /// The count is random, or two ends of a connection that each migrate to the other's shard would swap indefinitely.
    fn schedule_rebalance(&self, section: &CriticalSection, interval: u8) {
        self.rebalance_interval.store(interval, Relaxed);
        self.waits_until_rebalance.store(1 + section.random_below(interval.into()) as u8, Relaxed);
    }

    /// Ends the registration if `fd`, which no call uses any more, is its owner. Returns whether it did.
    pub(super) fn deregister(&self, fd: BorrowedFd<'_>, file_state: FileState) -> bool {
        let _section = CriticalSection::enter();
        let mut entry = self.entry.lock();
        let Some(removed) = entry.take_if(|entry| entry.owner == fd.as_raw_fd()) else { return false };
        let fd_to_remove = (file_state == FileState::MayStayOpen).then_some(removed.get_registered_fd());
        netpoll::deregister(self.shard.load(Relaxed).into(), fd_to_remove);
        self.shard.store(UNREGISTERED, Relaxed);
        true
    }
}

impl EpollEntry {
    fn get_registered_fd(&self) -> RawFd {
        self.duplicate.as_ref().map_or(self.owner, AsRawFd::as_raw_fd)
    }
}

/// The hooks of `park_blocking_calls!` may wait for the same number, and must not take this registration for theirs.
fn add_to_shard(shard: usize, fd: RawFd, source: &'static Source) -> io::Result<()> {
    fd_table::forget_registration(fd);
    netpoll::register(shard, fd, source)
}
