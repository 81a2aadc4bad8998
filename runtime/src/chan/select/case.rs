//! A select's view of one operation, whatever its channel's message type.

use crate::chan::channel::{Channel, ChannelHeader};
use crate::chan::handle::Handle;
use crate::sched::CriticalSection;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::{NEVER, Nanos};
use crate::task::{Waiter, Wakeup};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

/// One operation on one channel of any type.
pub(super) trait Arm {
    /// Performs the operation and returns the peer that it unblocked, if any. `None` if it would have to wait.
    ///
    /// # Safety
    /// The caller holds the channel's lock.
    unsafe fn attempt(&self, section: &CriticalSection) -> Option<Option<Wakeup>>;

    /// # Safety
    /// The caller holds the channel's lock. The rules of [`WaitList::push_back`](crate::task::WaitList) apply.
    unsafe fn enqueue(&self, section: &CriticalSection, waiter: &Waiter, outcome: usize);

    /// # Safety
    /// The caller holds the channel's lock.
    unsafe fn unlock(&self, section: &CriticalSection);

    /// Leaves the wait list.
    fn dequeue(&self, section: &CriticalSection);

    /// Completes the chosen operation, with no lock held. Returns false if it failed and the select must start again.
    fn complete_operation(&self, section: &mut CriticalSection) -> bool;

    /// See [`Channel::fire_if_expired`].
    fn fire_if_expired(&self, section: &CriticalSection) -> Nanos;

    /// See [`Channel::release`].
    ///
    /// # Safety
    /// The caller has added itself as an owner of the channel.
    unsafe fn release_channel(&self, section: &CriticalSection);

    /// Locks the channel, attempts the operation and completes it. Returns whether that succeeded. It is a trait method so
    /// that the fast path makes one virtual call.
    ///
    /// # Safety
    /// `header` belongs to this arm's channel.
    #[inline(always)]
    unsafe fn try_operation(&self, header: &ChannelHeader, section: &mut CriticalSection) -> bool {
        header.lock(section);
        // SAFETY: the channel was just locked.
        let attempt = unsafe { self.attempt(section) };
        // SAFETY: it is still locked.
        unsafe { self.unlock(section) };
        let Some(peer) = attempt else { return false };
        section.wake_if_any(peer);
        self.complete_operation(section)
    }
}

/// A shared reference to a channel or its header that may dangle once another case's offered value has been sent.
pub(super) struct Borrowed<'a, T>(NonNull<T>, PhantomData<&'a T>);

impl<'a, T> Borrowed<'a, Channel<T>> {
    /// `None` for [`Handle::NEVER`].
    #[inline(always)]
    pub(super) fn from_handle<const SIDE: usize>(handle: &'a Handle<T, SIDE>) -> Option<Self> {
        handle.get_channel().map(|_| Borrowed(handle.as_non_null(), PhantomData))
    }
}

impl<'a, T> Borrowed<'a, T> {
    #[inline(always)]
    pub(super) fn new(target: &'a T) -> Self {
        Borrowed(target.into(), PhantomData)
    }

    #[inline(always)]
    pub(super) fn as_non_null(&self) -> NonNull<T> {
        self.0
    }
}

impl<T> Deref for Borrowed<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the target is borrowed, or the select owns it: see the rule on offered values in `algorithm`.
        unsafe { self.0.as_ref() }
    }
}

/// An arm, ready to be passed to [`run`](super::algorithm::run), once.
pub struct Case<'a> {
    pub(super) arm: &'a dyn Arm,
    pub(super) header: Borrowed<'a, ChannelHeader>,
    /// The readiness bit that this case needs, or 0 if it is disabled.
    pub(super) direction: u8,
    pub(super) has_offer: bool,
    /// Whether nothing but this case can receive from the channel or reset its timer.
    pub(super) is_exclusive: bool,
    /// Its index in declaration order.
    pub(super) index: u32,
}

impl<'a> Case<'a> {
    #[inline(always)]
    pub(super) fn new(arm: &'a dyn Arm, header: &'a ChannelHeader, direction: u8) -> Case<'a> {
        Case { arm, header: Borrowed::new(header), direction, has_offer: false, is_exclusive: false, index: 0 }
    }

    /// A case that is never ready. Its arm is not called.
    #[inline(always)]
    pub(super) fn new_disabled(arm: &'a dyn Arm) -> Case<'a> {
        static UNUSED_HEADER: ChannelHeader = ChannelHeader::new(0, 0, NEVER);
        Case::new(arm, &UNUSED_HEADER, 0)
    }

    #[inline(always)]
    pub(super) fn is_ready(&self) -> bool {
        self.header.readiness.load(Relaxed) & self.direction != 0
    }

    #[inline(always)]
    pub(super) fn has_deadline(&self) -> bool {
        self.header.deadline() != NEVER
    }

    #[inline(always)]
    pub(super) fn is_same_channel(&self, other: &Case<'_>) -> bool {
        self.header.0 == other.header.0
    }
}
