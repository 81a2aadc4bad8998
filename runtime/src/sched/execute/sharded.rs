//! Per-P copies of a value that CPUs would otherwise contend for, created once its uses overlap often.

use super::section::get_shard_hint;
use crate::sched::proc::get_effective_parallelism;
use crate::sys::atomic::{AtomicU32, Ordering::Relaxed};
use crate::tuning::{MAX_SHARD_COUNT, SHARDING_THRESHOLD};
use std::sync::OnceLock;

pub(crate) struct Shards<T> {
    /// Their number is a power of two.
    shards: OnceLock<Box<[T]>>,
    overlap_count: AtomicU32,
}

impl<T> Shards<T> {
    pub(crate) const fn new() -> Shards<T> {
        Shards { shards: OnceLock::new(), overlap_count: AtomicU32::new(0) }
    }

    /// The shard of the caller's P, if there are shards.
    #[inline(always)]
    pub(crate) fn select(&self) -> Option<&T> {
        self.shards.get().map(|shards| &shards[get_shard_hint() & (shards.len() - 1)])
    }

    #[inline(always)]
    pub(crate) fn as_slice(&self) -> &[T] {
        self.shards.get().map_or_default(|shards| &shards[..])
    }

    /// Returns whether there have been enough overlaps to [create](Self::create) the shards. None count if CPUs cannot contend.
    pub(crate) fn record_overlap(&self) -> bool {
        if get_effective_parallelism() == 1 {
            return false;
        }
        self.overlap_count.fetch_add(1, Relaxed) >= SHARDING_THRESHOLD
    }

    /// Has no effect if there are shards. Calls must not overlap, since one would block its thread.
    pub(crate) fn create(&self, create_shard: impl Fn() -> T) {
        let shard_count = get_effective_parallelism().next_power_of_two().min(MAX_SHARD_COUNT);
        self.shards.get_or_init(|| (0..shard_count).map(|_| create_shard()).collect());
    }
}
