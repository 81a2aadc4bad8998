//! The one way to make a task or an external thread wait, with or without a deadline.
//!
//! The CPU predicts returns from the calls of the task that ran last. So a resumed task mispredicts one for each frame that
//! it has between its own code and the switch, if the two tasks run different code. [`CriticalSection::park`] therefore
//! inlines the switch and nothing else, and a channel operation inlines that in its caller. Without both, at 1 P:
//! `request_reply` 1.3.

pub(crate) mod address;
pub(crate) mod external;
#[cfg(feature = "http")]
pub(crate) mod lock_waits;

use crate::driver::timer_heap::Action;
use crate::sched::{CriticalSection, PendingSwitch, TimerId};
use crate::sys::clock::{NEVER, Nanos};
use crate::task::{Node, Queue, Runnable, TIMED_OUT, WaitQueue, WaitReason, Waiter, Wakeups};
use crate::util::adaptive_spin;
use std::hint::cold_path;

impl CriticalSection {
    /// A waiter for the caller. `sources` counts the lists that it will join.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn waiter(&self, sources: usize, deadline: Nanos) -> Waiter {
        Waiter::new(self.waiter_kind(), sources > 1 || deadline != NEVER)
    }

    /// Sleeps until `waiter` is claimed and woken, or until `deadline`, and returns the outcome. `first` runs next.
    ///
    /// # Safety
    /// `waiter` is from [`CriticalSection::waiter`] with this deadline, and is parked on once. The caller holds no spin lock,
    /// and afterwards withdraws the waiter from every list but the one that claimed it. Only a
    /// [`WaiterKind::Task`](crate::task::WaiterKind) passes `first`, and then no deadline.
    #[inline(always)]
    pub(crate) unsafe fn park(
        &mut self,
        waiter: &Waiter,
        reason: WaitReason,
        deadline: Nanos,
        first: Option<Runnable>,
    ) -> usize {
        #[cfg(feature = "http")]
        let _lock_wait = lock_waits::record_wait(reason);
        let mut timer = None;
        // SAFETY: the contracts are the same, and the switch follows its selection.
        unsafe {
            let switch = if deadline == NEVER {
                self.begin_park(waiter, reason, first)
            } else {
                self.begin_park_until(waiter, reason, deadline, &mut timer)
            };
            self.switch(switch);
        }
        waiter.activity.notify(|observer| observer.end_wait(reason));
        if deadline != NEVER {
            self.withdraw_timer(waiter, &timer);
        }
        waiter.outcome()
    }

    /// An external thread or a pinned task waits in here, and then needs no switch.
    ///
    /// # Safety
    /// As for [`CriticalSection::park`]. The caller's next step is the switch.
    #[inline(always)]
    unsafe fn begin_park(&self, waiter: &Waiter, reason: WaitReason, first: Option<Runnable>) -> PendingSwitch {
        if !self.is_task() {
            cold_path();
            // SAFETY: the contracts are the same.
            return unsafe { park_thread(waiter, reason, NEVER) };
        }
        waiter.activity.notify(|observer| {
            observer.begin_wait(reason);
            observer.end_work();
        });
        // SAFETY: the caller is a task that holds no spin lock, and the one claim of `waiter` makes its wakeup.
        unsafe { self.begin_suspend(reason, first) }
    }

    /// # Safety
    /// As for [`CriticalSection::begin_park`]. The caller withdraws `timer` after the switch.
    #[inline(never)]
    unsafe fn begin_park_until(
        &self,
        waiter: &Waiter,
        reason: WaitReason,
        deadline: Nanos,
        timer: &mut Option<TimerId>,
    ) -> PendingSwitch {
        // SAFETY: the contracts are the same, and the waiter outlives the timer.
        unsafe {
            if !self.is_task() {
                return park_thread(waiter, reason, deadline);
            }
            *timer = Some(self.arm_timer(deadline, Action::Wake(waiter.into())));
            self.begin_park(waiter, reason, None)
        }
    }

    #[inline(never)]
    fn withdraw_timer(&self, waiter: &Waiter, timer: &Option<TimerId>) {
        if let Some(timer) = timer.filter(|_| waiter.outcome() != TIMED_OUT) {
            self.cancel_timer(timer);
        }
    }

    pub(crate) fn sleep_until(&mut self, deadline: Nanos) {
        // SAFETY: the waiter joins no list.
        unsafe { self.park(&self.waiter(0, deadline), WaitReason::Sleep, deadline, None) };
    }

    /// Runs `f` on the locked queue, then delivers the wakeups that it made.
    #[inline]
    pub(crate) fn update_queue<S, T, R>(
        &self,
        queue: &WaitQueue<S, T>,
        f: impl FnOnce(&mut Queue<'_, S, T>) -> R,
    ) -> R {
        let mut woken = Wakeups::default();
        let result = queue.locked_with(&mut woken, f);
        self.drain_wakeups(&mut woken);
        result
    }

    /// Runs `validate` on the locked queue and, if it returns a position, waits there. The decision and the queueing are one
    /// step to every waker. `before_sleep` runs after that step, with the lock released; it must not wait or panic.
    #[inline]
    pub(crate) fn wait_on_queue<S, T>(
        &mut self,
        queue: &WaitQueue<S, T>,
        reason: WaitReason,
        deadline: Nanos,
        validate: impl FnOnce(&mut Queue<'_, S, T>) -> Option<Enqueue<T>>,
        before_sleep: impl FnOnce(&CriticalSection),
    ) -> WaitResult {
        let (waiter, mut slot) = (self.waiter(1, deadline), None);
        self.update_queue(queue, |queue| match validate(queue) {
            // SAFETY: the node and the waiter stay in this frame until they are claimed or removed, below.
            Some(Enqueue::Back(data)) => unsafe { queue.waiters.push_back(slot.insert(Node::new(data)), &waiter) },
            // SAFETY: the node and the waiter stay in this frame, as above.
            Some(Enqueue::Front(data)) => unsafe { queue.waiters.push_front(slot.insert(Node::new(data)), &waiter) },
            None => {}
        });
        let Some(node) = &slot else { return WaitResult::Skipped };
        before_sleep(self);
        // SAFETY: the lock is released, and the one list either claims the waiter or has it removed.
        unsafe {
            match self.park(&waiter, reason, deadline, None) {
                TIMED_OUT => {
                    self.update_queue(queue, |queue| queue.waiters.remove(node));
                    WaitResult::TimedOut
                }
                outcome => WaitResult::Woken(outcome),
            }
        }
    }
}

/// The end of a queue to wait at, with the data that wakers see.
pub(crate) enum Enqueue<T> {
    Back(T),
    Front(T),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum WaitResult {
    /// There was no need to wait.
    Skipped,
    /// With the outcome that the waker chose.
    Woken(usize),
    TimedOut,
}

/// # Safety
/// As for [`CriticalSection::park`], from an external thread.
#[inline(never)]
unsafe fn park_thread(waiter: &Waiter, reason: WaitReason, deadline: Nanos) -> PendingSwitch {
    adaptive_spin::spin_until_notified(&waiter.parker, deadline);
    // SAFETY: a waiter with a deadline has multiple wakers. If the claim fails, the winner is about to unpark it.
    if !external::wait(&waiter.parker, reason, deadline) && unsafe { waiter.claim(TIMED_OUT) }.is_none() {
        waiter.parker.park_until(NEVER);
    }
    PendingSwitch::NONE
}
