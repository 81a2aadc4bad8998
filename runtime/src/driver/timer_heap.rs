//! A heap of deadlines. Passive: the scheduler supplies the time, and queues the tasks that expired timers wake.
//!
//! A timer leaves the heap the moment it is cancelled, so timeouts that never fire cost no memory.

use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sys::clock::{NEVER, Nanos};
use crate::task::{TIMED_OUT, TestContext, Waiter, Wakeup};
use crate::util::paged_slab::PagedSlab;
use crate::util::prefetch::{CACHE_LINE, prefetch};
use crate::util::shrink::Shrink;
use crate::util::spin_lock::SpinLock;
use std::mem::ManuallyDrop;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

const MAX_EXPIRY_BATCH: usize = crate::tuning::BATCH_SIZE;
/// The cache lines to prefetch of a callback's target, which cover a timer channel.
const CALLBACK_LINES: usize = 3;

/// Runs on the scheduler's stack, after the heap is unlocked. It may wake and spawn tasks and arm timers, but must not
/// wait, and neither it nor its `Drop` may run user code.
pub(crate) trait Callback: Send + Sync {
    fn fire(self: Arc<Self>, now: Nanos);
}

/// It is two words, so that it stays in registers: a third made arming a timer stall on store forwarding.
pub(crate) enum Action {
    /// Claims a waiter that has multiple wakers, or one that is registered nowhere else. It stays alive until the timer
    /// has fired or has been cancelled.
    Wake(NonNull<Waiter>),
    Call(RawCallback),
}

// SAFETY: a waiter can be claimed, and a callback fired or dropped, from any thread.
unsafe impl Send for Action {}

/// An owning pointer to a [`Callback`], or to a target that counts its own references.
pub(crate) struct RawCallback {
    target: NonNull<()>,
    vtable: &'static CallbackVtable,
}

/// Exactly one of `fire` and `drop` is called, once.
pub(crate) struct CallbackVtable {
    /// Follows the rules of [`Callback`].
    pub(crate) fire: unsafe fn(NonNull<()>, Nanos),
    pub(crate) drop: unsafe fn(NonNull<()>),
}

impl RawCallback {
    /// # Safety
    /// Any thread may call the functions of `vtable` with `target`, until `fire` or `drop` has been called.
    pub(crate) unsafe fn new(target: NonNull<()>, vtable: &'static CallbackVtable) -> RawCallback {
        RawCallback { target, vtable }
    }

    fn fire(self, now: Nanos) {
        let this = ManuallyDrop::new(self);
        // SAFETY: this consumes the callback, and `drop` does not run.
        unsafe { (this.vtable.fire)(this.target, now) }
    }
}

impl<C: Callback + 'static> From<Arc<C>> for RawCallback {
    fn from(callback: Arc<C>) -> RawCallback {
        let vtable = &CallbackVtable {
            // SAFETY: the target is from `Arc::into_raw` below, and is converted back once.
            fire: |target, now| unsafe { Arc::from_raw(target.cast::<C>().as_ptr()) }.fire(now),
            // SAFETY: the target is from `Arc::into_raw` below, and is converted back once.
            drop: |target| drop(unsafe { Arc::from_raw(target.cast::<C>().as_ptr()) }),
        };
        let target = NonNull::new(Arc::into_raw(callback).cast_mut()).expect("an `Arc` is not null").cast();
        RawCallback { target, vtable }
    }
}

/// The callback fires only if it is still alive.
impl<C: Callback + 'static> From<Weak<C>> for RawCallback {
    fn from(callback: Weak<C>) -> RawCallback {
        let vtable = &CallbackVtable {
            fire: |target, now| {
                // SAFETY: the target is from `Weak::into_raw` below, and is converted back once.
                if let Some(callback) = unsafe { Weak::from_raw(target.cast::<C>().as_ptr()) }.upgrade() {
                    callback.fire(now);
                }
            },
            // SAFETY: the target is from `Weak::into_raw` below, and is converted back once.
            drop: |target| drop(unsafe { Weak::from_raw(target.cast::<C>().as_ptr()) }),
        };
        let target = NonNull::new(callback.into_raw().cast_mut()).expect("a `Weak` is not null").cast();
        RawCallback { target, vtable }
    }
}

impl Drop for RawCallback {
    fn drop(&mut self) {
        // SAFETY: the callback has not fired.
        unsafe { (self.vtable.drop)(self.target) }
    }
}

/// Identifies one heap entry. It matches no entry once that has fired or been cancelled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    slot: usize,
    serial: NonZero<u64>,
}

pub(crate) struct Timers {
    heap: SpinLock<Heap>,
    /// The heap's first deadline. Written under the lock.
    earliest: AtomicU64,
}

impl Timers {
    pub(crate) fn new() -> Timers {
        Timers { heap: SpinLock::new(Heap::default()), earliest: AtomicU64::new(NEVER) }
    }

    #[inline]
    pub(crate) fn earliest(&self) -> Nanos {
        self.earliest.load(Relaxed)
    }

    /// Runs `f` under the heap's lock, if the heap is empty.
    pub(crate) fn run_if_empty(&self, f: impl FnOnce()) {
        let heap = self.heap.lock();
        if heap.earliest() == NEVER {
            f();
        }
    }

    /// Also returns whether this is now the earliest timer.
    ///
    /// # Safety
    /// `action` meets its variant's conditions. The owner of an [`Action::Wake`]'s waiter parks next.
    pub(crate) unsafe fn insert(&self, deadline: Nanos, action: Action) -> (Key, bool) {
        self.update_heap(|heap| {
            let is_earliest = deadline < heap.earliest();
            (heap.insert(deadline, action), is_earliest)
        })
    }

    /// Records that `test` has inserted the timer `key`.
    #[cold]
    #[inline(never)]
    pub(crate) fn set_owner(&self, key: Key, test: &'static TestContext) {
        let mut heap = self.heap.lock();
        if heap.slots.get(key.slot).is_some_and(|slot| slot.serial == key.serial) {
            let length = heap.owners.len().max(key.slot + 1);
            heap.owners.resize(length, None);
            heap.owners[key.slot] = Some((key.serial, test));
        }
    }

    /// Whether `predicate` holds for the owner of any timer.
    pub(crate) fn has_timer(&self, predicate: impl Fn(Option<&'static TestContext>) -> bool) -> bool {
        let heap = self.heap.lock();
        heap.order.iter().any(|entry| {
            let owner = heap.owners.get(entry.slot).copied().flatten();
            predicate(owner.filter(|&(serial, _)| serial == heap.slots[entry.slot].serial).map(|(_, test)| test))
        })
    }

    /// `None` if the timer has fired, or is firing.
    pub(crate) fn cancel(&self, key: Key) -> Option<Action> {
        self.update_heap(|heap| {
            let slot = heap.slots.get(key.slot).filter(|slot| slot.serial == key.serial)?;
            heap.remove(slot.position)
        })
    }

    /// Fires up to `limit` timers that are due, earliest first, and no more than [`MAX_EXPIRY_BATCH`].
    pub(crate) fn expire(&self, now: Nanos, limit: usize, wake: impl FnMut(Wakeup)) {
        let mut due: [Option<Action>; MAX_EXPIRY_BATCH] = [const { None }; _];
        let mut wakeups: [Option<Wakeup>; MAX_EXPIRY_BATCH] = [const { None }; _];
        let count = self.update_heap(|heap| {
            let mut count = 0;
            while count < limit.min(MAX_EXPIRY_BATCH) && heap.earliest() <= now {
                due[count] = heap.remove(0);
                // A claim or a callback's lock waits for its cache miss, so start them all first.
                match &due[count] {
                    Some(Action::Wake(waiter)) => prefetch(waiter.addr().get()),
                    Some(Action::Call(callback)) => {
                        (0..CALLBACK_LINES).for_each(|line| prefetch(callback.target.addr().get() + line * CACHE_LINE));
                    }
                    None => {}
                }
                count += 1;
            }
            for (action, wakeup) in due[..count].iter().zip(&mut wakeups) {
                if let Some(Action::Wake(waiter)) = action {
                    // SAFETY: the waiter is alive, because its owner must take the heap's lock to cancel the timer.
                    *wakeup = unsafe { waiter.as_ref().claim(TIMED_OUT) };
                }
            }
            count
        });
        wakeups[..count].iter_mut().filter_map(Option::take).for_each(wake);
        for action in &mut due[..count] {
            if let Some(Action::Call(callback)) = action.take() {
                callback.fire(now);
            }
        }
    }

    fn update_heap<R>(&self, f: impl FnOnce(&mut Heap) -> R) -> R {
        let mut heap = self.heap.lock();
        let result = f(&mut heap);
        if self.earliest() != heap.earliest() {
            self.earliest.store(heap.earliest(), Relaxed);
        }
        result
    }
}

const ARITY: usize = 4;

/// A 4-ary min-heap whose slots know their position, so that any timer can be removed.
#[derive(Default)]
struct Heap {
    order: Vec<HeapEntry>,
    slots: PagedSlab<TimerSlot>,
    insert_count: u64,
    /// By slot, the serial and the test of its last timer that a test inserted. Empty outside tests.
    owners: Vec<Option<(NonZero<u64>, &'static TestContext)>>,
}

#[derive(Clone, Copy)]
struct HeapEntry {
    deadline: Nanos,
    slot: usize,
}

struct TimerSlot {
    serial: NonZero<u64>,
    position: usize,
    action: Action,
}

impl Heap {
    fn earliest(&self) -> Nanos {
        self.order.first().map_or(NEVER, |entry| entry.deadline)
    }

    fn insert(&mut self, deadline: Nanos, action: Action) -> Key {
        let serial = NonZero::<u64>::MIN.saturating_add(self.insert_count);
        self.insert_count += 1;
        let slot = self.slots.insert(TimerSlot { serial, position: 0, action });
        let entry = HeapEntry { deadline, slot };
        self.order.push(entry);
        let position = self.sift_up(self.order.len() - 1, deadline);
        self.set_entry(position, entry);
        Key { slot, serial }
    }

    fn remove(&mut self, position: usize) -> Option<Action> {
        let slot = self.order.get(position)?.slot;
        if let Some(last) = self.order.pop().filter(|last| last.slot != slot) {
            let raised = self.sift_up(position, last.deadline);
            let position = if raised == position { self.sift_down(position, last.deadline) } else { raised };
            self.set_entry(position, last);
        }
        self.order.shrink_if_sparse();
        self.slots.remove(slot).map(|slot| slot.action)
    }

    /// Moves the vacant `position` up to where an entry with `deadline` belongs.
    #[inline(always)]
    fn sift_up(&mut self, mut position: usize, deadline: Nanos) -> usize {
        while position > 0 && deadline < self.order[(position - 1) / ARITY].deadline {
            let parent = (position - 1) / ARITY;
            self.set_entry(position, self.order[parent]);
            position = parent;
        }
        position
    }

    /// As [`Heap::sift_up`], downwards.
    #[inline(always)]
    fn sift_down(&mut self, mut position: usize, deadline: Nanos) -> usize {
        loop {
            let children = self.order.iter().enumerate().skip(position * ARITY + 1).take(ARITY);
            match children.min_by_key(|(_, child)| child.deadline) {
                Some((index, &child)) if child.deadline < deadline => {
                    self.set_entry(position, child);
                    position = index;
                }
                _ => return position,
            }
        }
    }

    fn set_entry(&mut self, position: usize, entry: HeapEntry) {
        self.order[position] = entry;
        self.slots[entry.slot].position = position;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    struct Record(Nanos, Arc<Mutex<Vec<Nanos>>>);

    impl Callback for Record {
        fn fire(self: Arc<Self>, now: Nanos) {
            assert!(self.0 <= now);
            self.1.lock().unwrap().push(self.0);
        }
    }

    #[test]
    fn timers_fire_in_deadline_order_unless_cancelled() {
        let (timers, fired) = (Timers::new(), Arc::new(Mutex::new(Vec::new())));
        let arm = |deadline: Nanos| {
            // SAFETY: `Action::Call` has no safety conditions.
            unsafe { timers.insert(deadline, Action::Call(Arc::new(Record(deadline, fired.clone())).into())).0 }
        };
        let armed: Vec<(Nanos, Key)> = (0..3001).map(|i| i * 1777 % 3001).map(|at| (at, arm(at))).collect();
        for (_, key) in armed.iter().filter(|(at, _)| at % 3 == 0) {
            assert!(timers.cancel(*key).is_some());
        }
        (0..=3000).step_by(30).for_each(|now| timers.expire(now, usize::MAX, drop));
        assert_eq!(*fired.lock().unwrap(), (0..3001).filter(|at| at % 3 != 0).collect::<Vec<Nanos>>());

        arm(7);
        assert!(armed.iter().all(|(_, key)| timers.cancel(*key).is_none()), "a stale key matched a new timer");
        assert_eq!(timers.earliest(), 7);
    }
}
