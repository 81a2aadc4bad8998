//! Wait queues keyed by the address of a 32-bit word: the user-space half of a futex.
//!
//! **Invariant:** a waiter that read the word's old value is in its queue for every wake that follows the change.
//!
//! | Waiter, under the bucket's lock | Waker |
//! |---|---|
//! | store `queue_count` > 0 | store the word |
//! | `SeqCst` fence | `SeqCst` fence |
//! | load the word; enqueue if it is unchanged | load `queue_count`; if it is not 0, lock the bucket and dequeue |
//!
//! At least one side sees the other's store. So a wake without waiters takes no lock, as in the kernel.
//!
//! A waker that may neither lock nor allocate, such as a signal handler, *defers* its wake: it records the address in
//! the bucket with a release operation, and another thread acquires it and wakes all of its waiters. A waiter that
//! takes the lock after that thread therefore sees the changed word.

use crate::sys::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*, fence};
use crate::task::{Node, WaitList, Waiter, Wakeups};
use crate::util::spin_lock::SpinLock;
use std::sync::OnceLock;

/// The outcome of a wait that the table ended.
pub(crate) const WOKEN: usize = 0;

/// Values of [`Bucket::deferred_address`] that are not the address of an aligned word.
const NO_ADDRESS: usize = 0;
const ALL_ADDRESSES: usize = 1;

/// A queue is checked for a changed word in its sweeps number 1, 2, 4 and so on, and from this one at this interval.
/// A check is a system call, so 100,000 idle queues then take about 2 ms a sweep.
const MAX_CHECK_INTERVAL: u32 = 32;
/// A bucket without queues frees its vector if the capacity is above this.
const RETAINED_CAPACITY: usize = 4;

pub(crate) struct AddressTable {
    buckets: Box<[Bucket]>,
    has_deferred_wakes: AtomicBool,
}

#[repr(align(64))]
struct Bucket {
    /// One queue for each address. None is empty.
    queues: SpinLock<Vec<AddressQueue>>,
    /// The length of `queues`, or one more while a waiter compares its word. Written under the lock.
    queue_count: AtomicUsize,
    deferred_address: AtomicUsize,
}

struct AddressQueue {
    address: usize,
    waiters: WaitList<()>,
    /// The word's value when the queue was created.
    initial_value: u32,
    sweep_count: u32,
    /// Whether the table has seen a wake of this address. That explains a changed word: `Condvar::notify_one` changes
    /// its word and leaves the other waiters parked.
    has_seen_wake: bool,
}

/// Which queues [`AddressTable::sweep`] checks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sweep {
    /// Those that have seen no wake, less often as they age.
    Periodic,
    Full,
}

/// Maps `address` to an index below `count`, by Fibonacci hashing.
#[inline]
pub(crate) fn hash_address(address: usize, count: usize) -> usize {
    ((address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * count) >> 32
}

/// Call the methods that lock a bucket inside a critical section, and deliver the [`Wakeups`] that they return.
impl AddressTable {
    pub(crate) fn new(bucket_count: usize) -> AddressTable {
        let new_bucket = |_| Bucket {
            queues: SpinLock::new(Vec::new()),
            queue_count: AtomicUsize::new(0),
            deferred_address: AtomicUsize::new(NO_ADDRESS),
        };
        AddressTable {
            buckets: (0..bucket_count).map(new_bucket).collect(),
            has_deferred_wakes: AtomicBool::new(false),
        }
    }

    #[inline]
    fn get_bucket(&self, address: usize) -> &Bucket {
        &self.buckets[hash_address(address, self.buckets.len())]
    }

    /// Appends `waiter` to the queue of `word` if `word` holds `expected`. Returns whether it did.
    ///
    /// # Safety
    /// As for [`WaitList::push_back`]. Unless the outcome is [`WOKEN`], the caller then calls [`Self::remove`].
    #[inline]
    pub(crate) unsafe fn enqueue(&self, word: &AtomicU32, expected: u32, node: &Node<()>, waiter: &Waiter) -> bool {
        let address = std::ptr::from_ref(word).addr();
        let bucket = self.get_bucket(address);
        let mut queues = bucket.queues.lock();
        bucket.queue_count.store(queues.len() + 1, Relaxed);
        fence(SeqCst);
        let is_unchanged = word.load(Relaxed) == expected;
        if is_unchanged {
            let queue = match queues.iter().position(|queue| queue.address == address) {
                Some(index) => &mut queues[index],
                None => queues.push_mut(AddressQueue::new(address, expected)),
            };
            // SAFETY: `node` and `waiter` stay in place until this list claims the waiter or `remove` unlinks it.
            unsafe { queue.waiters.push_back(node, waiter) };
        }
        bucket.queue_count.store(queues.len(), Relaxed);
        is_unchanged
    }

    /// # Safety
    /// `node` was enqueued for the word at `address`.
    pub(crate) unsafe fn remove(&self, address: usize, node: &Node<()>) {
        // SAFETY: an address has one queue, so `node` is in this list or in none.
        self.get_bucket(address).update_queue(address, |queue| unsafe { queue.waiters.remove(node) });
    }

    /// The waker's first step. Returns `None` only if no waiter has missed the caller's last change of the word.
    /// Async-signal-safe.
    #[inline]
    pub(crate) fn get_if_contended(table: &OnceLock<AddressTable>, address: usize) -> Option<&AddressTable> {
        let check = || table.get().filter(|table| table.get_bucket(address).queue_count.load(Relaxed) != 0);
        // Only a negative result needs the fence. That precedes the load of the table, which may just have been set.
        if let Some(table) = check() {
            return Some(table);
        }
        fence(SeqCst);
        check()
    }

    /// Claims the `limit` oldest waiters of `address`, or as many as there are.
    #[inline]
    pub(crate) fn wake(&self, address: usize, limit: usize) -> Wakeups {
        let mut wakeups = Wakeups::default();
        self.get_bucket(address).update_queue(address, |queue| {
            queue.has_seen_wake = true;
            queue.claim_waiters(limit, &mut wakeups);
        });
        wakeups
    }

    /// Makes the next [`Self::take_deferred_wakes`] claim all waiters of `address`. Async-signal-safe.
    pub(crate) fn defer_wake(&self, address: usize) {
        let merge =
            |deferred: usize| if deferred == NO_ADDRESS || deferred == address { address } else { ALL_ADDRESSES };
        _ = self.get_bucket(address).deferred_address.try_update(Release, Relaxed, |deferred| Some(merge(deferred)));
        self.has_deferred_wakes.swap(true, Release);
    }

    pub(crate) fn take_deferred_wakes(&self) -> Wakeups {
        let mut wakeups = Wakeups::default();
        if !self.has_deferred_wakes.swap(false, Acquire) {
            return wakeups;
        }
        for bucket in self.buckets.iter().filter(|bucket| bucket.deferred_address.load(Relaxed) != NO_ADDRESS) {
            let deferred = bucket.deferred_address.swap(NO_ADDRESS, Acquire);
            bucket.claim_queues(&mut wakeups, |queue| deferred == queue.address || deferred == ALL_ADDRESSES);
        }
        wakeups
    }

    /// Claims the waiters of words that were woken by a raw system call, which the table does not see: those for
    /// which `has_changed(address, value)` holds.
    pub(crate) fn sweep(&self, sweep: Sweep, has_changed: impl Fn(usize, u32) -> bool) -> Wakeups {
        let mut wakeups = Wakeups::default();
        for bucket in self.buckets.iter().filter(|bucket| bucket.queue_count.load(Relaxed) != 0) {
            bucket.claim_queues(&mut wakeups, |queue| {
                queue.sweep_count = queue.sweep_count.wrapping_add(1);
                (sweep == Sweep::Full || queue.is_check_due()) && has_changed(queue.address, queue.initial_value)
            });
        }
        wakeups
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.buckets.iter().all(|bucket| bucket.queue_count.load(Relaxed) == 0)
    }
}

impl Bucket {
    /// Calls `update` on the queue of `address`, if there is one.
    #[inline]
    fn update_queue(&self, address: usize, update: impl FnOnce(&mut AddressQueue)) {
        let mut queues = self.queues.lock();
        let Some(index) = queues.iter().position(|queue| queue.address == address) else { return };
        update(&mut queues[index]);
        if queues[index].waiters.is_empty() {
            queues.swap_remove(index);
            self.record_removal(&mut queues);
        }
    }

    /// Claims all waiters of the queues that `select` accepts.
    fn claim_queues(&self, wakeups: &mut Wakeups, select: impl FnMut(&mut AddressQueue) -> bool) {
        let mut queues = self.queues.lock();
        for mut queue in queues.extract_if(.., select) {
            queue.claim_waiters(usize::MAX, wakeups);
        }
        self.record_removal(&mut queues);
    }

    #[inline]
    fn record_removal(&self, queues: &mut Vec<AddressQueue>) {
        self.queue_count.store(queues.len(), Relaxed);
        if queues.is_empty() && queues.capacity() > RETAINED_CAPACITY {
            *queues = Vec::new();
        }
    }
}

impl AddressQueue {
    #[inline]
    fn new(address: usize, initial_value: u32) -> AddressQueue {
        AddressQueue { address, waiters: WaitList::new(), initial_value, sweep_count: 0, has_seen_wake: false }
    }

    #[inline]
    fn claim_waiters(&mut self, limit: usize, wakeups: &mut Wakeups) {
        for _ in 0..limit {
            let Some((_, wakeup)) = self.waiters.claim_first(|()| WOKEN) else { return };
            wakeups.push(wakeup);
        }
    }

    fn is_check_due(&self) -> bool {
        let count = self.sweep_count;
        !self.has_seen_wake && (count.is_power_of_two() || count.is_multiple_of(MAX_CHECK_INTERVAL))
    }
}
