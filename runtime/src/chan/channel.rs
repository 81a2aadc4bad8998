//! A channel's lock and lifetime.
//!
//! **Lifetime.** A channel's owners are its senders as a group, its receivers as a group, each timer heap entry, and each
//! parked select with an offered value. The owner count changes only under the lock, and the last access of a departing
//! owner is its unlock. The last owner frees the channel.

use super::schedule::Schedule;
use super::state::{CAN_RECEIVE, CAN_SEND, State};
use crate::sched::{CriticalSection, TimerId};
use crate::sys::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};
use crate::sys::clock::{NEVER, Nanos};
use crate::task::{WaitList, Wakeups};
use crate::util::spin_lock::RawSpinLock;
use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::time::Instant;

/// The fields that every operation writes are adjacent, from the buffer's indices to the readiness, so that CPUs which
/// share a channel transfer one cache line and not two.
#[repr(C)]
pub(super) struct Channel<T> {
    inner: UnsafeCell<Inner<T>>,
    pub(super) header: ChannelHeader,
    /// The number of senders, and of receivers.
    pub(super) handle_counts: [AtomicUsize; 2],
}

// SAFETY: the lock gives `inner` to one thread at a time.
unsafe impl<T: Send> Sync for Channel<T> {}
// No user code runs under the lock, so a user's panic cannot leave the state inconsistent.
impl<T> std::panic::RefUnwindSafe for Channel<T> {}

/// The lock, and the fields that are written under it but read without it. None depends on the message type.
#[repr(C)]
pub(super) struct ChannelHeader {
    raw_lock: RawSpinLock,
    /// [`State::readiness`] as of the last unlock.
    pub(super) readiness: AtomicU8,
    owner_count: AtomicU32,
    /// When a timer channel fires next, or `NEVER`.
    pub(super) deadline: AtomicU64,
}

/// Which ends can close a channel explicitly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CloseMode {
    EitherEnd,
    SenderOnly,
}

/// What the lock guards.
#[repr(C)]
pub(super) struct Inner<T> {
    /// A timer channel's entry in a timer heap.
    pub(super) heap_entry: Option<TimerId>,
    /// A timer channel's period, or `NEVER`.
    pub(super) period: Nanos,
    extras: Option<Box<Extras>>,
    close_mode: CloseMode,
    /// Set while the channel may have watchers or a deadline. Otherwise an unlock reads none of the fields above.
    pub(super) needs_slow_unlock: bool,
    pub(super) state: State<T>,
}

/// The fields that few channels need.
#[derive(Default)]
struct Extras {
    /// The waiters for readiness to receive, and to send. Each node's data is the outcome to wake it with.
    watchers: [WaitList<Cell<usize>>; 2],
    /// Dropped with the last receiver.
    attachment: Option<Box<dyn Send>>,
}

/// A locked channel. Unlocking publishes its readiness, and wakes one watcher for each direction that is ready. A woken
/// watcher must lock the channel again, which wakes the next one if the channel is still ready.
#[repr(C)]
pub(super) struct Locked<'a, T> {
    pub(super) channel: &'a Channel<T>,
    pub(super) section: &'a CriticalSection,
}

impl ChannelHeader {
    pub(super) const fn new(readiness: u8, owner_count: u32, deadline: Nanos) -> ChannelHeader {
        ChannelHeader {
            raw_lock: RawSpinLock::new(),
            readiness: AtomicU8::new(readiness),
            owner_count: AtomicU32::new(owner_count),
            deadline: AtomicU64::new(deadline),
        }
    }

    /// Acquires the lock without a guard. See [`Channel::assume_locked`].
    #[inline(always)]
    pub(super) fn lock(&self, section: &CriticalSection) {
        if !self.raw_lock.try_lock() {
            section.count_channel_collision();
            self.raw_lock.lock_contended();
        }
    }

    /// Publishes `readiness` and releases the lock.
    ///
    /// # Safety
    /// The caller holds the lock, and has woken the watchers and updated the timer if there are any.
    #[inline(always)]
    pub(super) unsafe fn unlock(&self, readiness: u8) {
        self.readiness.store(readiness, Release);
        // SAFETY: the caller holds the lock.
        unsafe { self.raw_lock.unlock() }
    }

    #[inline(always)]
    pub(super) fn deadline(&self) -> Nanos {
        self.deadline.load(Acquire)
    }

    /// # Safety
    /// The caller holds the lock.
    #[inline]
    pub(super) unsafe fn add_owner(&self) {
        self.owner_count.store(self.owner_count.load(Relaxed) + 1, Relaxed);
    }

    /// Whether all other owners have left and unlocked. The caller is an owner that adds no more owners.
    #[inline]
    pub(super) fn has_one_owner(&self) -> bool {
        self.owner_count.load(Acquire) == 1 && !self.raw_lock.is_locked()
    }
}

impl Channel<Instant> {
    /// A timer channel. Its one owner is a receiver.
    #[inline]
    pub(super) fn allocate_timer(schedule: Schedule) -> NonNull<Self> {
        let mut channel = Channel::allocate_with(1, CloseMode::SenderOnly, 1);
        channel.header.deadline = AtomicU64::new(schedule.deadline);
        let inner = channel.inner.get_mut();
        inner.period = schedule.period;
        inner.needs_slow_unlock = schedule.deadline != NEVER;
        Box::into_non_null(channel)
    }
}

impl<T> Channel<T> {
    /// A channel that one sender and one receiver own.
    #[inline(always)]
    pub(super) fn allocate(capacity: usize, close_mode: CloseMode) -> NonNull<Self> {
        Box::into_non_null(Channel::allocate_with(capacity, close_mode, 2))
    }

    #[inline(always)]
    fn allocate_with(capacity: usize, close_mode: CloseMode, owner_count: u32) -> Box<Self> {
        // Allocating first lets the channel be built in place.
        let block = Box::new_uninit();
        let state = State::new(capacity);
        let channel = Channel {
            header: ChannelHeader::new(state.readiness(), owner_count, NEVER),
            inner: UnsafeCell::new(Inner {
                heap_entry: None,
                period: NEVER,
                extras: None,
                close_mode,
                needs_slow_unlock: false,
                state,
            }),
            handle_counts: [AtomicUsize::new(1), AtomicUsize::new(1)],
        };
        Box::write(block, channel)
    }

    /// # Safety
    /// The caller was the last owner. It is outside a section, unless the receivers have taken the buffer and the
    /// attachment, or it is a timer channel.
    #[inline]
    pub(super) unsafe fn free(channel: NonNull<Self>) {
        // SAFETY: the pointer is from `allocate_with`, and no other owner can use it.
        drop(unsafe { Box::from_non_null(channel) });
    }

    /// Removes an owner other than the senders and the receivers, and frees the channel if that was the last.
    ///
    /// # Safety
    /// The caller is such an owner.
    pub(super) unsafe fn release(channel: NonNull<Self>, section: &CriticalSection) {
        // SAFETY: the caller owns the channel until the guard is dropped.
        let is_last_owner = unsafe { channel.as_ref() }.lock(section).remove_owner();
        if is_last_owner {
            // SAFETY: no owner is left, and the receivers took the buffer and the attachment when they left.
            unsafe { Channel::free(channel) };
        }
    }

    #[inline(always)]
    pub(super) fn lock<'a>(&'a self, section: &'a CriticalSection) -> Locked<'a, T> {
        self.header.lock(section);
        // SAFETY: the lock was just acquired.
        unsafe { self.assume_locked(section) }
    }

    /// # Safety
    /// The caller holds the lock, and passes it to the result.
    #[inline(always)]
    pub(super) unsafe fn assume_locked<'a>(&'a self, section: &'a CriticalSection) -> Locked<'a, T> {
        Locked { channel: self, section }
    }

    /// # Safety
    /// The caller holds the lock for as long as it uses the result.
    #[inline(always)]
    pub(super) unsafe fn borrow_locked<'a>(&'a self, section: &'a CriticalSection) -> ManuallyDrop<Locked<'a, T>> {
        // SAFETY: the guard is never dropped, so the caller keeps the lock.
        ManuallyDrop::new(unsafe { self.assume_locked(section) })
    }

    pub(super) fn close(&self) {
        self.close_if(|_| true);
    }

    pub(super) fn close_from_receiver(&self) {
        if self.close_if(|close_mode| close_mode == CloseMode::EitherEnd) {
            let attachment = self.lock(&CriticalSection::enter()).take_attachment();
            drop(attachment);
        }
    }

    /// Returns the result of `is_allowed`.
    #[inline]
    fn close_if(&self, is_allowed: impl FnOnce(CloseMode) -> bool) -> bool {
        let (section, mut woken) = (CriticalSection::enter(), Wakeups::default());
        let mut locked = self.lock(&section);
        let is_allowed = is_allowed(locked.close_mode);
        if is_allowed {
            locked.state.close(&mut woken);
        }
        drop(locked);
        section.wake_all(woken);
        is_allowed
    }

    pub(super) fn inspect<R>(&self, f: impl FnOnce(&State<T>) -> R) -> R {
        let section = CriticalSection::enter();
        self.fire_if_expired(&section);
        f(&self.lock(&section).state)
    }

    /// Keeps `attachment` until a receiver succeeds in closing the channel or the last one is dropped.
    pub(super) fn attach(&self, attachment: Box<dyn Send>) {
        let replaced =
            self.lock(&CriticalSection::enter()).extras.get_or_insert_default().attachment.replace(attachment);
        drop(replaced);
    }
}

impl<T> Inner<T> {
    pub(super) fn take_attachment(&mut self) -> Option<Box<dyn Send>> {
        self.extras.as_mut()?.attachment.take()
    }

    /// `direction` is one bit of the readiness.
    pub(super) fn watchers(&mut self, direction: u8) -> &mut WaitList<Cell<usize>> {
        self.needs_slow_unlock = true;
        &mut self.extras.get_or_insert_default().watchers[usize::from(direction == CAN_SEND)]
    }

    /// Stops at `limit`.
    pub(super) fn count_receive_waiters(&self, limit: usize) -> usize {
        let receiver_count = self.state.receivers.count_nodes(limit);
        receiver_count + self.extras.as_ref().map_or(0, |extras| extras.watchers[0].count_nodes(limit - receiver_count))
    }

    /// Whether a receiver or a watcher waits for a value.
    pub(super) fn has_receive_waiters(&self) -> bool {
        !self.state.receivers.is_empty() || self.extras.as_ref().is_some_and(|extras| !extras.watchers[0].is_empty())
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = Inner<T>;

    #[inline(always)]
    fn deref(&self) -> &Inner<T> {
        // SAFETY: the lock is held.
        unsafe { &*self.channel.inner.get() }
    }
}

impl<T> DerefMut for Locked<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Inner<T> {
        // SAFETY: the lock is held.
        unsafe { &mut *self.channel.inner.get() }
    }
}

impl<T> Locked<'_, T> {
    pub(super) fn add_owner(&mut self) {
        // SAFETY: the guard holds the lock.
        unsafe { self.channel.header.add_owner() }
    }

    /// Returns whether that was the last owner, which must [free](Channel::free) the channel after unlocking it.
    #[inline]
    #[must_use]
    pub(super) fn remove_owner(&mut self) -> bool {
        let owner_count = &self.channel.header.owner_count;
        let remaining_count = owner_count.load(Relaxed) - 1;
        owner_count.store(remaining_count, Release);
        remaining_count == 0
    }
}

impl<T> Channel<T> {
    /// Unlocks a channel that has watchers or a deadline. It does not take the guard, which can then stay in registers.
    ///
    /// # Safety
    /// The caller holds the lock, and gives it up.
    #[cold]
    #[inline(never)]
    unsafe fn unlock_slow(&self, section: &CriticalSection) {
        // SAFETY: the lock is held until after the guard's last use.
        let mut locked = unsafe { self.borrow_locked(section) };
        locked.update_timer();
        let readiness = locked.state.readiness();
        if locked.extras.is_none() {
            locked.needs_slow_unlock = self.header.deadline() != NEVER;
            // SAFETY: the lock is held, and there are no watchers.
            return unsafe { self.header.unlock(readiness) };
        }
        let woken = locked.claim_watchers(readiness);
        // SAFETY: the lock is held.
        unsafe { self.header.unlock(readiness) };
        section.wake_all(woken);
    }
}

impl<T> Locked<'_, T> {
    #[inline(never)]
    fn claim_watchers(&mut self, readiness: u8) -> Wakeups {
        let wake_limit = if self.state.closed { usize::MAX } else { 1 };
        let (mut woken, mut has_watchers) = (Wakeups::default(), false);
        let lists = self.extras.iter_mut().flat_map(|extras| &mut extras.watchers);
        for (direction, watchers) in [CAN_RECEIVE, CAN_SEND].into_iter().zip(lists) {
            if readiness & direction != 0 {
                let claimed = std::iter::from_fn(|| watchers.claim_first(Cell::get));
                claimed.take(wake_limit).for_each(|(_, wakeup)| woken.push(wakeup));
            }
            has_watchers |= !watchers.is_empty();
        }
        self.needs_slow_unlock = has_watchers || self.channel.header.deadline() != NEVER;
        woken
    }
}

impl<T> Drop for Locked<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.needs_slow_unlock {
            // SAFETY: the guard holds the lock, and is not used again.
            return unsafe { self.channel.unlock_slow(self.section) };
        }
        // SAFETY: the guard holds the lock, and is not used again.
        unsafe { self.channel.header.unlock(self.state.readiness()) }
    }
}
