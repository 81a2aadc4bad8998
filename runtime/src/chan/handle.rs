//! The counted references that a channel's senders and receivers hold.

use super::channel::{Channel, CloseMode};
use super::schedule::Schedule;
use crate::sched::CriticalSection;
use crate::sys::atomic::Ordering::*;
use crate::task::Wakeups;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::time::Instant;

pub(super) const SENDER: usize = 0;
pub(super) const RECEIVER: usize = 1;

/// A counted reference to one side of a channel. The handles of a side are together one owner of the channel, and the
/// last of them closes it. The receiver from [`never`](super::never) has no channel, and a dangling pointer.
pub(super) struct Handle<T, const SIDE: usize>(NonNull<Channel<T>>, PhantomData<Channel<T>>);

// SAFETY: a channel only moves values, under its lock.
unsafe impl<T: Send, const SIDE: usize> Send for Handle<T, SIDE> {}
// SAFETY: a channel only moves values, under its lock.
unsafe impl<T: Send, const SIDE: usize> Sync for Handle<T, SIDE> {}
impl<T, const SIDE: usize> Unpin for Handle<T, SIDE> {}
impl<T, const SIDE: usize> std::panic::UnwindSafe for Handle<T, SIDE> {}
impl<T, const SIDE: usize> std::panic::RefUnwindSafe for Handle<T, SIDE> {}

impl<T> Handle<T, RECEIVER> {
    pub(super) const NEVER: Self = Handle(NonNull::dangling(), PhantomData);

    #[inline]
    pub(super) fn new_pair(capacity: usize, close_mode: CloseMode) -> (Handle<T, SENDER>, Handle<T, RECEIVER>) {
        let channel = Channel::allocate(capacity, close_mode);
        (Handle(channel, PhantomData), Handle(channel, PhantomData))
    }
}

impl Handle<Instant, RECEIVER> {
    #[inline]
    pub(super) fn new_timer(schedule: Schedule) -> Self {
        Handle(Channel::allocate_timer(schedule), PhantomData)
    }
}

impl<T, const SIDE: usize> Handle<T, SIDE> {
    #[inline(always)]
    pub(super) fn as_non_null(&self) -> NonNull<Channel<T>> {
        self.0
    }

    /// `None` for [`Handle::NEVER`].
    #[inline(always)]
    pub(super) fn get_channel(&self) -> Option<&Channel<T>> {
        if SIDE == RECEIVER && self.0 == NonNull::dangling() {
            return None;
        }
        // SAFETY: any other handle keeps its channel alive.
        Some(unsafe { self.0.as_ref() })
    }
}

impl<T> Deref for Handle<T, SENDER> {
    type Target = Channel<T>;

    #[inline(always)]
    fn deref(&self) -> &Channel<T> {
        // SAFETY: a sender's handle always has a channel, and keeps it alive.
        unsafe { self.0.as_ref() }
    }
}

impl<T, const SIDE: usize> Clone for Handle<T, SIDE> {
    #[inline]
    fn clone(&self) -> Self {
        if let Some(channel) = self.get_channel() {
            // Leaking enough clones to overflow 64 bits would take centuries.
            channel.handle_counts[SIDE].fetch_add(1, Relaxed);
        }
        Handle(self.0, PhantomData)
    }
}

impl<T, const SIDE: usize> Drop for Handle<T, SIDE> {
    fn drop(&mut self) {
        let Some(channel) = self.get_channel() else { return };
        // A count of 1 is stable, because cloning needs this handle.
        let handle_count = &channel.handle_counts[SIDE];
        if handle_count.load(Acquire) != 1 && handle_count.fetch_sub(1, AcqRel) != 1 {
            return;
        }
        if channel.header.has_one_owner() {
            // SAFETY: that owner is this side, and this was its last handle.
            return unsafe { Channel::free(self.0) };
        }
        let (section, mut woken) = (CriticalSection::enter(), Wakeups::default());
        let mut locked = channel.lock(&section);
        locked.state.close(&mut woken);
        let mut unreachable_values = None;
        if SIDE == RECEIVER {
            locked.stop_timer();
            unreachable_values = Some((locked.take_attachment(), locked.state.take_buffer()));
        }
        let is_last_owner = locked.remove_owner();
        drop(locked);
        section.wake_all(woken);
        drop(section);
        if is_last_owner {
            // SAFETY: no owner is left.
            unsafe { Channel::free(self.0) };
        }
        drop(unreachable_values);
    }
}
