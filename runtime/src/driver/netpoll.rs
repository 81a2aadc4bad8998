//! The epoll shards, and the delivery of their events. Passive: the scheduler polls, and queues the wakeups.
//!
//! There is one epoll instance, or *shard*, for each P that the runtime starts with, up to a limit, so that Ps share no
//! lock in the kernel. A descriptor is registered in one shard, or in two while it migrates.
//!
//! # The active mask
//!
//! A shard that has descriptors has its bit in [`ACTIVE_SHARDS`]. [`register`] increments the shard's count and then
//! reads the mask; [`deactivate_if_unused`] clears the bit and then reads the count. Each has a `SeqCst` fence between
//! its two steps, so at least one of them sets the bit again. Bits are cleared late, so that opening and closing sockets
//! only reads the mask.

use super::readiness::Source;
use crate::sys::atomic::{AtomicU32, Ordering::*, fence};
use crate::sys::epoll::{MAX_SHARDS, Poller};
use crate::sys::fd;
use crate::task::Wakeup;
use crate::tuning::BATCH_SIZE;
use crossbeam_utils::CachePadded;
use std::io;
use std::os::fd::RawFd;
use std::sync::OnceLock;

/// A shard leaves the active mask after this many consecutive polls at which it had no descriptor. The value is not
/// tuned: it bounds the useless polls after the last socket closes.
pub(crate) const MAX_UNUSED_POLLS: u32 = 64;

static POLLER: OnceLock<Poller> = OnceLock::new();
static ACTIVE_SHARDS: CachePadded<AtomicU32> = CachePadded::new(AtomicU32::new(0));
static USAGE: [CachePadded<ShardUsage>; MAX_SHARDS] = [const { CachePadded::new(ShardUsage::new()) }; MAX_SHARDS];

struct ShardUsage {
    descriptor_count: AtomicU32,
    /// Polls since the last registration that found `descriptor_count` at zero. A hint: updates may be lost.
    unused_poll_count: AtomicU32,
}

impl ShardUsage {
    const fn new() -> ShardUsage {
        ShardUsage { descriptor_count: AtomicU32::new(0), unused_poll_count: AtomicU32::new(0) }
    }
}

pub(crate) fn init(proc_count: usize) -> io::Result<()> {
    _ = POLLER.set(Poller::new(proc_count, BATCH_SIZE)?);
    fd::init()
}

pub(crate) fn poller() -> &'static Poller {
    POLLER.get().expect("the runtime has started")
}

/// Returns the number of descriptors that are registered in `shard`.
pub(crate) fn get_descriptor_count(shard: usize) -> usize {
    USAGE[shard].descriptor_count.load(Relaxed) as usize
}

/// Returns a bit for each shard in which a poll could find events. A set bit does not imply that a task waits.
///
/// A closed descriptor has events for as long as a forked child holds it. Unless they are polled, the blocking poll
/// returns at once, so a shard with pending events is included.
#[inline]
pub(crate) fn get_active_shard_mask() -> u32 {
    POLLER.get().map_or(0, |poller| poller.uncollected() | ACTIVE_SHARDS.load(Relaxed))
}

/// Delivers the events of `fd` to `source`, starting with one if `fd` is ready now. Duplicates may share a source.
pub(crate) fn register(shard: usize, fd: RawFd, source: &'static Source) -> io::Result<()> {
    USAGE[shard].descriptor_count.fetch_add(1, Relaxed);
    USAGE[shard].unused_poll_count.store(0, Relaxed);
    fence(SeqCst);
    if ACTIVE_SHARDS.load(Relaxed) & 1 << shard == 0 {
        ACTIVE_SHARDS.fetch_or(1 << shard, Relaxed);
    }
    let result = poller().register(shard, fd, std::ptr::from_ref(source).expose_provenance());
    if result.is_err() {
        deregister(shard, None);
    }
    result
}

/// Undoes one [`register`]. `fd` is `None` for a file's only descriptor, which the kernel deregisters when it is closed.
pub(crate) fn deregister(shard: usize, fd: Option<RawFd>) {
    if let Some(fd) = fd {
        _ = poller().deregister(shard, fd);
    }
    USAGE[shard].descriptor_count.fetch_sub(1, Relaxed);
}

/// Passes to `wake` the wakeups for the events that `shard` has now. Never blocks. Returns whether those were all.
pub(crate) fn poll(shard: usize, mut wake: impl FnMut(Wakeup)) -> bool {
    let is_drained = poller().poll_events(shard, |event| {
        // SAFETY: every token is the address of a source, and sources are never freed.
        let source: &Source = unsafe { &*std::ptr::with_exposed_provenance(event.token) };
        source.deliver_event(&event, &mut wake);
    });
    if get_descriptor_count(shard) == 0 {
        deactivate_if_unused(shard);
    }
    is_drained
}

#[cold]
fn deactivate_if_unused(shard: usize) {
    let poll_count = USAGE[shard].unused_poll_count.load(Relaxed);
    if poll_count < MAX_UNUSED_POLLS {
        USAGE[shard].unused_poll_count.store(poll_count + 1, Relaxed);
    } else if ACTIVE_SHARDS.load(Relaxed) & 1 << shard != 0 {
        ACTIVE_SHARDS.fetch_and(!(1 << shard), Relaxed);
        fence(SeqCst);
        if get_descriptor_count(shard) > 0 {
            ACTIVE_SHARDS.fetch_or(1 << shard, Relaxed);
        }
    }
}
