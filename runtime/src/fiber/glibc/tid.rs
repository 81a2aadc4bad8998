//! Thread ids for fibers, by which glibc's rwlocks and its recursive and error-checking mutexes identify their owner.
//!
//! The ids lie above every id that the kernel allocates, and below the flag bits of a futex word. A mutex may be shared
//! between processes, so each process takes its ids from ranges that it has claimed. If claims fail, or thousands of
//! processes hold all the ranges, the range and the first offset in it are only random.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use libc::pid_t;

use crate::sys::mutex::{Mutex, MutexGuard};
use crate::sys::range_lock::RangeLocks;

const RANGE_SIZE: u32 = 1 << 16;
const RANGES: Range<u32> = (1 << 22) / RANGE_SIZE..(1 << 30) / RANGE_SIZE;

/// Freed ids are reused first, so the ranges could run out only with a billion fibers alive.
struct TidAllocator {
    range_locks: Option<RangeLocks>,
    ranges: BTreeSet<u32>,
    /// A range, and the remaining offsets in it, modulo [`RANGE_SIZE`].
    current: (u32, Range<u32>),
    freed: Vec<pid_t>,
}

impl TidAllocator {
    fn new() -> TidAllocator {
        TidAllocator {
            range_locks: RangeLocks::open().ok(),
            ranges: BTreeSet::new(),
            current: (0, 0..0),
            freed: Vec::new(),
        }
    }

    fn allocate(&mut self) -> pid_t {
        self.freed.pop().unwrap_or_else(|| {
            if self.current.1.is_empty() {
                let random = RandomState::new().hash_one(std::process::id());
                let start = (random >> 32) as u32 % RANGE_SIZE;
                self.current = (self.add_range(random as u32), start..start + RANGE_SIZE);
            }
            let (range, offsets) = &mut self.current;
            offsets.start += 1;
            (*range * RANGE_SIZE + offsets.start % RANGE_SIZE) as pid_t
        })
    }

    fn add_range(&mut self, random: u32) -> u32 {
        let all = RANGES.cycle().skip(random as usize % RANGES.len()).take(RANGES.len());
        let mut unused = all.filter(|range| !self.ranges.contains(range));
        let may_use =
            |&range: &u32| self.range_locks.as_ref().is_none_or(|locks| locks.try_claim(range).unwrap_or(true));
        let range = unused.clone().find(may_use).or_else(|| unused.next()).expect("fewer than a billion fibers");
        self.ranges.insert(range);
        range
    }
}

fn lock_allocator() -> MutexGuard<'static, TidAllocator> {
    static ALLOCATOR: LazyLock<Mutex<TidAllocator>> = LazyLock::new(|| Mutex::new(TidAllocator::new()));
    ALLOCATOR.lock()
}

/// Opens the descriptor for the claims now, before the program counts or runs out of them.
pub(super) fn init() {
    drop(lock_allocator());
}

pub(super) fn allocate() -> pid_t {
    lock_allocator().allocate()
}

pub(super) fn free(id: pid_t) {
    lock_allocator().freed.push(id);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each allocator has its own open file, which is all that distinguishes the owners of the locks.
    #[test]
    fn allocators_that_request_the_same_range_get_different_ones() {
        let mut allocators = [(); 8].map(|()| TidAllocator::new());
        let ranges: BTreeSet<u32> = allocators.iter_mut().map(|allocator| allocator.add_range(u32::MAX)).collect();
        assert_eq!(ranges.len(), allocators.len());
    }

    #[test]
    fn ids_are_distinct_and_above_the_kernels() {
        let (mut allocator, count) = (TidAllocator::new(), 2 * RANGE_SIZE as usize + 1);
        let ids: BTreeSet<pid_t> = (0..count).map(|_| allocator.allocate()).collect();
        assert_eq!(ids.len(), count);
        assert!(ids.iter().all(|id| (1 << 22..1 << 30).contains(id)));
    }
}
