//! Free lists of [`Source`]s, one for each P, so that opening and closing sockets shares no lock among Ps.
//!
//! A source returns to the list of the P that closes its socket. A P whose list is empty takes a batch from a list that
//! has one, and allocates only if none has. So the number of sources exceeds the peak number of sockets by at most one
//! batch for each list, even if one P opens all sockets and others close them.

use super::readiness::Source;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::util::spin_lock::SpinLock;
use crossbeam_utils::CachePadded;

/// Ps beyond this count share lists.
const LIST_COUNT: usize = 64;
/// The number of sources that one refill takes or allocates: a page of them.
const BATCH_SIZE: usize = 4096 / size_of::<Source>();

pub(crate) static SOURCE_POOL: SourcePool = SourcePool::new();

/// Call its methods inside a critical section. `shard_hint` selects the caller's list.
pub(crate) struct SourcePool {
    lists: [CachePadded<FreeList>; LIST_COUNT],
    /// Every source, whether it is free or not.
    batches: SpinLock<Vec<&'static [Source]>>,
}

struct FreeList {
    sources: SpinLock<Vec<&'static Source>>,
    /// Whether `sources` has a batch, for a scan that takes no lock. Written under the lock.
    has_batch: AtomicBool,
}

impl SourcePool {
    const fn new() -> SourcePool {
        SourcePool {
            lists: [const { CachePadded::new(FreeList::new()) }; LIST_COUNT],
            batches: SpinLock::new(Vec::new()),
        }
    }

    pub(crate) fn take_source(&self, shard_hint: usize) -> &'static Source {
        let own_list = &self.lists[shard_hint % LIST_COUNT];
        loop {
            if let Some(source) = own_list.update_sources(Vec::pop) {
                source.had_exceptional_event.store(false, Relaxed);
                return source;
            }
            let batch = self.lists.iter().find_map(|list| list.take_batch()).unwrap_or_else(|| self.allocate_batch());
            own_list.update_sources(|sources| sources.extend(batch));
        }
    }

    /// `source` has no waiters, and its descriptor is deregistered or closed.
    pub(crate) fn release_source(&self, shard_hint: usize, source: &'static Source) {
        self.lists[shard_hint % LIST_COUNT].update_sources(|sources| sources.push(source));
    }

    /// Whether a future waits for any descriptor.
    pub(crate) fn has_watchers(&self) -> bool {
        let batches = self.batches.lock().clone();
        batches.into_iter().flatten().any(|source| source.read.has_watchers() || source.write.has_watchers())
    }

    #[cold]
    fn allocate_batch(&self) -> Vec<&'static Source> {
        let batch: &[Source] = Vec::from_iter((0..BATCH_SIZE).map(|_| Source::new())).leak();
        self.batches.lock().push(batch);
        batch.iter().collect()
    }
}

impl FreeList {
    const fn new() -> FreeList {
        FreeList { sources: SpinLock::new(Vec::new()), has_batch: AtomicBool::new(false) }
    }

    fn update_sources<R>(&self, update: impl FnOnce(&mut Vec<&'static Source>) -> R) -> R {
        let mut sources = self.sources.lock();
        let result = update(&mut sources);
        self.has_batch.store(sources.len() >= BATCH_SIZE, Relaxed);
        result
    }

    fn take_batch(&self) -> Option<Vec<&'static Source>> {
        if !self.has_batch.load(Relaxed) {
            return None;
        }
        self.update_sources(|sources| {
            let start = sources.len().checked_sub(BATCH_SIZE)?;
            Some(sources.split_off(start))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;
    use std::ptr;

    #[test]
    fn sources_released_on_other_procs_are_reused() {
        let (pool, mut addresses) = (SourcePool::new(), HashSet::new());
        for index in 0..10_000 {
            let source = pool.take_source(0);
            addresses.insert(ptr::from_ref(source));
            pool.release_source(1 + index % 3, source);
        }
        assert!(addresses.len() <= 4 * BATCH_SIZE, "{} sources were allocated", addresses.len());
    }

    #[test]
    fn take_and_release_on_one_proc_lock_no_other_list() {
        let pool = SourcePool::new();
        let _guards = Vec::from_iter(pool.lists[1..].iter().map(|list| list.sources.lock()));
        let source = pool.take_source(0);
        pool.release_source(0, source);
        assert!(ptr::eq(pool.take_source(0), source));
    }
}
