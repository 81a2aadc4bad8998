//! Timer channels: the one implementation behind `after`, `tick`, `Timer` and `Ticker`.
//!
//! A timer channel has capacity 1, no sender, and a deadline. Every operation on it first fires it if the deadline has
//! passed. It enters a timer heap only when a receiver has to wait, so a timer that is never read uses no CPU.
//!
//! **Invariants**, under the channel's lock:
//! - Only a `Channel<Instant>` has a deadline other than `NEVER`.
//! - If a receiver or a watcher waits on an empty channel with a reachable deadline, `heap_entry` is set, for that
//!   deadline or an earlier one. A reset to a later deadline keeps the entry, and any other change cancels it.
//! - Each heap entry is an owner of the channel, until it is cancelled or its callback has run. A callback that could
//!   not be cancelled acts on the deadline that it finds, so no value is stale after a reset.
//! - The readiness is stored before the deadline, so a reader that acquires the new deadline also sees the fired value.

use super::channel::{Channel, Locked};
use super::handle::Handle;
use super::receiver::Receiver;
use super::schedule::{Schedule, UNREACHABLE};
use super::state::Received;
use crate::driver::timer_heap::{Action, CallbackVtable, RawCallback};
use crate::sched::{self, CriticalSection};
use crate::sys::atomic::Ordering::Release;
use crate::sys::clock::{self, NEVER, Nanos};
use crate::task::Wakeup;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

/// A cancelled entry is dropped under the channel's lock, where `set_deadline` removes it from the owners.
static HEAP_ENTRY_VTABLE: CallbackVtable = CallbackVtable { fire: Channel::handle_expiry, drop: |_| {} };

/// A receiver that gets one value after `delay`, the time at which that ended, like Go's `time.After`. It never closes.
///
/// It costs one allocation, and enters a timer heap only if a receiver waits, so a loop can create one in each
/// iteration, best in the case itself, as below. A `select!` that only needs a timeout is cheaper still with `default(delay)`.
///
/// ```
/// use runtime::{chan, select, time};
/// use std::time::Duration;
///
/// let (_server, replies) = chan::bounded::<String>(0);
/// let reply = select! {
///     recv(replies) -> reply => reply.ok(),
///     recv(time::after(Duration::from_millis(2))) -> _ => None,
/// };
/// assert_eq!(reply, None);
/// ```
pub fn after(delay: Duration) -> Receiver<Instant> {
    start_timer(Schedule::once(clock::after(delay)))
}

/// Like [`after`], at `deadline`. If that has passed, the receiver is ready at once.
pub fn at(deadline: Instant) -> Receiver<Instant> {
    start_timer(Schedule::once(clock::at(deadline)))
}

/// A receiver that gets the time once every `period`, like that of a [`Ticker`](crate::time::Ticker).
///
/// With a `period` of zero it is always ready, as in `crossbeam-channel`, whereas [`time::tick`](crate::time::tick)
/// follows Go and never ticks.
pub fn tick(period: Duration) -> Receiver<Instant> {
    start_timer(Schedule::every(period))
}

#[inline]
pub(crate) fn start_timer(schedule: Schedule) -> Receiver<Instant> {
    sched::start();
    Receiver(Handle::new_timer(schedule))
}

impl Receiver<Instant> {
    /// Replaces the schedule of a timer channel, and discards its buffered value. Returns whether a value was buffered or
    /// scheduled.
    pub(crate) fn reschedule(&self, schedule: Schedule) -> bool {
        let Some(channel) = self.0.get_channel() else { return false };
        let section = CriticalSection::enter();
        let mut locked = channel.lock(&section);
        let had_value = matches!(locked.state.receive(), Received::Value(..));
        let previous_deadline = channel.header.deadline();
        locked.period = schedule.period;
        if (previous_deadline..NEVER).contains(&schedule.deadline) {
            locked.publish_deadline(schedule.deadline);
        } else {
            locked.set_deadline(schedule.deadline);
        }
        had_value || previous_deadline != NEVER
    }
}

impl<T> Channel<T> {
    /// Fires a timer channel whose deadline has passed. Returns the next deadline, or `NEVER` if there is none.
    #[inline]
    pub(super) fn fire_if_expired(&self, section: &CriticalSection) -> Nanos {
        let deadline = self.header.deadline();
        if !clock::has_passed(deadline) {
            return deadline;
        }
        // SAFETY: the channel has had a deadline, so `T` is `Instant`.
        unsafe { NonNull::from(self).cast::<Channel<Instant>>().as_ref() }.fire_now(section)
    }
}

impl Channel<Instant> {
    fn fire_now(&self, section: &CriticalSection) -> Nanos {
        let now = clock::get_timer_time();
        let receiver = self.lock(section).fire(now);
        section.wake_if_any(receiver);
        self.header.deadline()
    }

    /// The callback of a heap entry.
    ///
    /// # Safety
    /// `target` points to a timer channel, and the caller gives up the entry's ownership of it.
    unsafe fn handle_expiry(target: NonNull<()>, now: Nanos) {
        let (channel, section) = (target.cast::<Self>(), CriticalSection::enter());
        // SAFETY: the entry owns the channel until `remove_owner`, and the last access is the unlock.
        let mut locked = unsafe { channel.as_ref() }.lock(&section);
        if locked.channel.header.deadline() <= now {
            // It is this entry, or another that is also due and will release itself.
            locked.heap_entry = None;
        } else {
            // It is this entry if the timer was postponed. Either way a waiter gets a new one below.
            locked.cancel_heap_entry();
        }
        let receiver = locked.fire(now);
        // Before `remove_owner`, because the owner count must not rise again from 1.
        locked.arm_if_awaited();
        let is_last_owner = locked.remove_owner();
        drop(locked);
        section.wake_if_any(receiver);
        if is_last_owner {
            // SAFETY: no owner is left.
            unsafe { Channel::free(channel) };
        }
    }
}

impl Locked<'_, Instant> {
    /// Sends the deadline as the value if it is not after `now`. Returns the receiver that was waiting for it.
    fn fire(&mut self, now: Nanos) -> Option<Wakeup> {
        let deadline = self.channel.header.deadline();
        if deadline > now {
            return None;
        }
        // A full channel drops the tick.
        let receiver = self.state.send(clock::to_instant(deadline)).unwrap_or(None);
        self.set_deadline(Schedule { deadline, period: self.period }.get_next_deadline(now));
        receiver
    }

    fn arm_if_awaited(&mut self) {
        let deadline = self.channel.header.deadline();
        if self.heap_entry.is_none() && deadline < UNREACHABLE && self.state.len() == 0 && self.has_receive_waiters() {
            self.add_owner();
            // SAFETY: the entry owns the channel, which keeps the target alive.
            let callback = unsafe { RawCallback::new(NonNull::from(self.channel).cast(), &HEAP_ENTRY_VTABLE) };
            // SAFETY: `Action::Call` has no safety conditions. `start_timer` started the runtime.
            self.heap_entry = Some(unsafe { self.section.arm_timer(deadline, Action::Call(callback)) });
        }
    }
}

impl<T> Locked<'_, T> {
    /// `deadline` is `NEVER` unless `T` is `Instant`.
    fn set_deadline(&mut self, deadline: Nanos) {
        self.cancel_heap_entry();
        self.publish_deadline(deadline);
    }

    fn cancel_heap_entry(&mut self) {
        if let Some(entry) = self.heap_entry.take()
            && self.section.cancel_timer(entry).is_some()
        {
            let is_last_owner = self.remove_owner();
            debug_assert!(!is_last_owner, "the caller is an owner too");
        }
    }

    fn publish_deadline(&mut self, deadline: Nanos) {
        self.channel.header.readiness.store(self.state.readiness(), Release);
        self.channel.header.deadline.store(deadline, Release);
        self.needs_slow_unlock |= deadline != NEVER;
    }

    #[inline]
    pub(super) fn stop_timer(&mut self) {
        if self.channel.header.deadline() != NEVER {
            self.set_deadline(NEVER);
        }
    }

    /// Restores a timer channel's invariants before it is unlocked.
    #[inline]
    pub(super) fn update_timer(&mut self) {
        // `update_timer` checks this too, but out of line.
        let may_change = self.period == 0 || (self.heap_entry.is_none() && self.has_receive_waiters());
        if may_change && self.channel.header.deadline() != NEVER {
            // SAFETY: the channel has a deadline, so `T` is `Instant`.
            update_timer(unsafe { NonNull::from(self).cast::<Locked<'_, Instant>>().as_mut() });
        }
    }
}

fn update_timer(locked: &mut Locked<'_, Instant>) {
    if locked.period == 0 && locked.state.len() == 0 {
        // Refilling under the lock keeps the channel ready for competing receivers.
        let receiver = locked.fire(clock::get_timer_time());
        locked.section.wake_if_any(receiver);
    }
    locked.arm_if_awaited();
}
