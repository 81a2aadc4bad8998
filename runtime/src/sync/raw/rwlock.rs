//! The reader-writer lock's protocol.
//!
//! A reader increments a *reader counter* to lock and decrements one to unlock. There is one counter at first. Once
//! readers overlap often, the lock adds a *shard* for each P, so that they share no cache line. A reader may decrement
//! another counter than it incremented, so only the sum has a meaning. **The number of readers is `active_readers` plus
//! the counters that are not `BLOCKED`**, in wrapping arithmetic.
//!
//! The mutex `writers` serializes writers. An upgradable reader holds that mutex and leaves the counters unblocked. To
//! write, the holder blocks every counter, which moves its count to `active_readers`, and waits at the front of the queue
//! until that is zero. Unblocking a counter discards what was added to it meanwhile: a reader that finds its counter
//! blocked parks if it was locking, and decrements `active_readers` if it was unlocking. Unblocking admits every parked
//! reader, so those precede the next writer.
//!
//! `active_readers` changes only under the queue's lock. So does `BLOCKED`, except that a compare-and-swap suffices for a
//! lock with no shards whose counter no reader has changed. A counter orders its readers with writers: `Release` to
//! decrement or unblock, `Acquire` to increment or block.

use super::mutex::RawMutex;
use super::spin;
use crate::park::{Enqueue, WaitResult};
use crate::sched::{CriticalSection, Shards};
use crate::sys::atomic::{AtomicUsize, Ordering::*};
use crate::sys::clock::{self, Nanos};
use crate::task::{AwaitedLock, Queue, WaitQueue, WaitReason};
use crate::tuning::{BUSY_RWLOCK_ATTEMPT_COUNT, WOKEN_READER_TIMEOUT};
use crate::util::prefetch::CACHE_LINE;
use std::fmt;

/// The deadline of a call that does not wait.
pub(in crate::sync) const NO_WAIT: Nanos = 0;

const BLOCKED: usize = 1;
/// Set with `BLOCKED` if readers may still hold the lock. Their decrements could cancel the increments of readers that
/// park, so the flag rules out unblocking by compare-and-swap.
const DRAINING: usize = 2;
/// The unit of the counts.
const READER: usize = 4;

/// The lock inside an `RwLock`, for use with [`lock_api`].
#[repr(C)]
pub struct RawRwLock {
    first_counter: AtomicUsize,
    /// In units of `READER`.
    active_readers: AtomicUsize,
    /// How many readers were admitted while parked and have not run yet.
    woken_readers: AtomicUsize,
    waiters: WaitQueue<(), Role>,
    pub(super) writers: RawMutex,
    /// Keeps the cache lines that a writer changes away from `shards`, which every reader loads. Without it, at 2 Ps:
    /// `rwlock_cache` 1.3. An alignment would also slow down allocating the lock.
    _padding: [u8; CACHE_LINE - size_of::<usize>()],
    /// Created while `writers` is held and `first_counter` is not blocked.
    shards: Shards<ReaderShard>,
}

#[repr(align(128))]
struct ReaderShard(AtomicUsize);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Reader,
    Writer,
}

/// What a reader does about a writer that is waiting for other readers.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::sync) enum ReadMode {
    /// It waits behind the writer.
    Fair,
    /// It overtakes the writer, so a caller that holds a read lock cannot deadlock.
    Recursive,
}

impl RawRwLock {
    pub(super) const fn new() -> RawRwLock {
        RawRwLock {
            first_counter: AtomicUsize::new(0),
            _padding: [0; _],
            shards: Shards::new(),
            active_readers: AtomicUsize::new(0),
            woken_readers: AtomicUsize::new(0),
            waiters: WaitQueue::new(()),
            writers: RawMutex::new(),
        }
    }

    /// Returns false if the deadline passed first. Only the slow path calls `get_deadline`.
    #[inline(always)]
    pub(in crate::sync) fn acquire_read(&self, mode: ReadMode, get_deadline: impl FnOnce() -> Nanos) -> bool {
        let shard = self.select_shard();
        let previous = shard.unwrap_or(&self.first_counter).fetch_add(READER, Acquire);
        if previous & BLOCKED != 0 {
            return self.acquire_read_slow(mode, get_deadline());
        }
        if previous != 0 && shard.is_none() {
            self.record_overlap();
        }
        true
    }

    #[cold]
    fn acquire_read_slow(&self, mode: ReadMode, deadline: Nanos) -> bool {
        if clock::has_passed(deadline) {
            return CriticalSection::enter().update_queue(&self.waiters, |_| self.try_read_under_lock(mode));
        }
        // Selected once, since each read of the lock itself takes its cache line from the writer.
        let counter = self.select_counter();
        if self.spin_until(|| counter.load(Relaxed) & BLOCKED == 0 && try_increment(counter)) {
            return true;
        }
        let validate = || if self.try_read_under_lock(mode) { None } else { Some(Enqueue::Back(Role::Reader)) };
        let result = CriticalSection::enter().await_lock(self, |section| {
            section.wait_on_queue(&self.waiters, WaitReason::RwLock, deadline, |_| validate(), |_| ())
        });
        if let WaitResult::Woken(_) = result {
            self.woken_readers.fetch_sub(1, Relaxed);
        }
        result != WaitResult::TimedOut
    }

    /// The caller holds the queue's lock.
    fn try_read_under_lock(&self, mode: ReadMode) -> bool {
        if try_increment(self.select_counter()) {
            return true;
        }
        let overtakes_writer = mode == ReadMode::Recursive && self.active_readers.load(Relaxed) != 0;
        if overtakes_writer {
            self.add_active_readers(READER);
        }
        overtakes_writer
    }

    #[inline(always)]
    pub(super) fn release_read(&self) {
        if self.select_counter().fetch_sub(READER, Release) & BLOCKED != 0 {
            self.release_read_slow();
        }
    }

    #[cold]
    fn release_read_slow(&self) {
        CriticalSection::enter().update_queue(&self.waiters, |queue| {
            let remaining = self.add_active_readers(READER.wrapping_neg());
            if remaining == 0 && queue.waiters.front() == Some(&Role::Writer) {
                queue.wake_front(0);
            }
        });
    }

    /// Returns false if `deadline` passed first.
    #[inline]
    pub(super) fn acquire_upgradable(&self, deadline: Nanos) -> bool {
        self.writers.try_acquire() || self.writers.acquire_slow(self, WaitReason::RwLock, deadline)
    }

    /// Returns false if `deadline` passed first.
    #[inline]
    pub(super) fn acquire_write(&self, deadline: Nanos) -> bool {
        if !self.acquire_upgradable(deadline) {
            return false;
        }
        let is_exclusive = self.exclude_readers(deadline);
        if !is_exclusive {
            self.writers.release();
        }
        is_exclusive
    }

    /// Blocks new readers and waits for the active ones. If `deadline` passes first, unblocks them and returns false. The
    /// caller holds `writers`.
    #[inline]
    pub(super) fn exclude_readers(&self, deadline: Nanos) -> bool {
        if self.woken_readers.load(Relaxed) != 0 && !clock::has_passed(deadline) {
            self.yield_to_woken_readers();
        }
        // In this order, so that no reader decrements a counter that is `BLOCKED` but not `DRAINING`.
        if self.active_readers.load(Acquire) == 0 && self.try_swap_single_counter(0, BLOCKED) {
            return true;
        }
        self.block_readers_and_wait(deadline)
    }

    /// Succeeds only if there are no shards and the counter is `current`: no count then moves, and no reader is parked.
    #[inline]
    fn try_swap_single_counter(&self, current: usize, new: usize) -> bool {
        self.shards.as_slice().is_empty() && self.first_counter.compare_exchange(current, new, AcqRel, Relaxed).is_ok()
    }

    /// Woken readers hold the lock while they are in the run queues. If the counters were blocked now, each would read
    /// once and park again, and that convoy would repeat after every write.
    #[cold]
    fn yield_to_woken_readers(&self) {
        let mut section = CriticalSection::enter();
        let deadline = clock::now() + WOKEN_READER_TIMEOUT;
        while section.is_task() && self.woken_readers.load(Relaxed) != 0 && clock::now() < deadline {
            section.yield_now();
        }
    }

    #[cold]
    fn block_readers_and_wait(&self, deadline: Nanos) -> bool {
        let mut section = CriticalSection::enter();
        section.update_queue(&self.waiters, |_| {
            let mut total: usize = 0;
            for counter in self.iter_counters() {
                total = total.wrapping_add(counter.swap(BLOCKED | DRAINING, Acquire));
            }
            self.add_active_readers(total);
        });
        let is_exclusive = self.wait_for_active_readers(&mut section, deadline);
        if !is_exclusive {
            section.update_queue(&self.waiters, |queue| self.unblock_counters(queue));
        }
        is_exclusive
    }

    /// Returns false if `deadline` passed first.
    fn wait_for_active_readers(&self, section: &mut CriticalSection, deadline: Nanos) -> bool {
        let is_drained = || self.active_readers.load(Acquire) == 0;
        if is_drained() {
            return true;
        }
        if clock::has_passed(deadline) {
            return false;
        }
        if self.spin_until(is_drained) {
            return true;
        }
        let validate = || (!is_drained()).then_some(Enqueue::Front(Role::Writer));
        section.wait_on_queue(&self.waiters, WaitReason::RwLock, deadline, |_| validate(), |_| ())
            != WaitResult::TimedOut
    }

    /// Reverses [`RawRwLock::exclude_readers`].
    #[inline]
    pub(super) fn admit_readers(&self) {
        if !self.try_swap_single_counter(BLOCKED, 0) {
            CriticalSection::enter().update_queue(&self.waiters, |queue| self.unblock_counters(queue));
        }
    }

    fn unblock_counters(&self, queue: &mut Queue<'_, (), Role>) {
        let woken_count = queue.wake_all(0);
        self.add_active_readers(woken_count * READER);
        if woken_count > 0 {
            self.woken_readers.fetch_add(woken_count, Relaxed);
        }
        for counter in self.iter_counters() {
            counter.store(0, Release);
        }
    }

    /// Does not spin while woken readers hold the lock from the run queues.
    fn spin_until(&self, condition: impl Fn() -> bool) -> bool {
        self.woken_readers.load(Relaxed) == 0 && spin::spin_until(BUSY_RWLOCK_ATTEMPT_COUNT, || true, condition)
    }

    /// Returns the new value. The caller holds the queue's lock.
    fn add_active_readers(&self, amount: usize) -> usize {
        let sum = self.active_readers.load(Relaxed).wrapping_add(amount);
        self.active_readers.store(sum, Release);
        sum
    }

    #[cold]
    fn record_overlap(&self) {
        if self.shards.record_overlap() && self.writers.try_acquire() {
            self.shards.create(|| ReaderShard(AtomicUsize::new(0)));
            self.writers.release();
        }
    }

    #[inline(always)]
    fn select_shard(&self) -> Option<&AtomicUsize> {
        self.shards.select().map(|shard| &shard.0)
    }

    #[inline]
    fn select_counter(&self) -> &AtomicUsize {
        self.select_shard().unwrap_or(&self.first_counter)
    }

    fn iter_counters(&self) -> impl Iterator<Item = &AtomicUsize> {
        self.shards.as_slice().iter().map(|shard| &shard.0).chain([&self.first_counter])
    }
}

fn try_increment(counter: &AtomicUsize) -> bool {
    counter.fetch_add(READER, Acquire) & BLOCKED == 0
}

impl AwaitedLock for RawRwLock {
    /// The writer or the upgradable reader. A writer that waits for readers does not hold the lock yet.
    fn find_holder(&self) -> Option<u64> {
        let is_draining = self.first_counter.load(Relaxed) & BLOCKED != 0 && self.active_readers.load(Relaxed) != 0;
        self.writers.find_holder().filter(|_| !is_draining)
    }
}

impl fmt::Debug for RawRwLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blocks_readers = self.first_counter.load(Relaxed) & BLOCKED != 0;
        f.debug_struct("RawRwLock").field("blocks_readers", &blocks_readers).finish_non_exhaustive()
    }
}
