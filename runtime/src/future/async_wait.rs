//! A future's successive waits for a descriptor's event or a deadline, which share one allocation.
//!
//! While a wait is *active*, its waiter may be in a list of watchers and in a timer heap, and one extra reference to it
//! exists. Whichever claims the waiter passes that reference to its task. [`AsyncWait::cancel`] takes both locks, after which
//! nothing can claim the waiter, and drops the reference if nothing has.

use super::async_waiter::AsyncWaiter;
use crate::driver::readiness::Readiness;
use crate::driver::timer_heap::Action;
use crate::sched::{CriticalSection, TimerId};
use crate::sys::clock::{NEVER, Nanos};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::Waker;

/// Use and drop it outside a section.
#[derive(Default)]
pub(crate) struct AsyncWait {
    waiter: Option<Arc<AsyncWaiter<()>>>,
    active: Option<ActiveWait>,
}

struct ActiveWait {
    readiness: Option<&'static Readiness>,
    timer: Option<TimerId>,
    deadline: Nanos,
}

// SAFETY: the waiter's node is accessed only under its list's lock, and its header only by the winner of its claim.
unsafe impl Send for AsyncWait {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for AsyncWait {}
impl UnwindSafe for AsyncWait {}
impl RefUnwindSafe for AsyncWait {}

impl AsyncWait {
    /// If a wait is in progress that ends at `deadline` or earlier, makes it call `waker` and returns true.
    #[inline]
    pub(crate) fn try_continue(&mut self, waker: &Waker, deadline: Nanos) -> bool {
        let (Some(waiter), Some(active)) = (&self.waiter, &self.active) else { return false };
        if active.deadline > deadline || !waiter.is_waiting() {
            return false;
        }
        waiter.set_waker(waker);
        waiter.is_waiting()
    }

    /// Calls `waker` at `deadline`.
    pub(crate) fn start_timer(&mut self, waker: &Waker, deadline: Nanos) {
        self.reset_waiter(waker);
        self.activate(&CriticalSection::enter(), None, deadline);
    }

    /// Calls `waker` when `readiness` wakes its watchers, or at `deadline`. Returns false, and does not, unless `may_wait`,
    /// which runs under the queue's lock, is true.
    pub(crate) fn start_watching(
        &mut self,
        waker: &Waker,
        readiness: &'static Readiness,
        deadline: Nanos,
        may_wait: impl FnOnce() -> bool,
    ) -> bool {
        let waiter = self.reset_waiter(waker);
        waiter.waiter().activity.notify(|observer| observer.record_async_io());
        let section = CriticalSection::enter();
        let is_enqueued = section.update_queue(&readiness.waiters, |queue| {
            let is_enqueued = may_wait();
            if is_enqueued {
                // SAFETY: the waiter is new, and has no data.
                unsafe { waiter.enqueue(queue.state) };
            }
            is_enqueued
        });
        if is_enqueued {
            self.activate(&section, Some(readiness), deadline);
        }
        is_enqueued
    }

    /// Ends the wait. Returns its waker, unless that is being called or has been.
    #[inline]
    pub(crate) fn cancel(&mut self) -> Option<Waker> {
        let (active, waiter) = (self.active.take()?, self.waiter.as_ref()?);
        let section = CriticalSection::enter();
        if let Some(timer) = active.timer {
            section.cancel_timer(timer);
        }
        if let Some(readiness) = active.readiness {
            // SAFETY: this is the only list that the waiter joined.
            section.update_queue(&readiness.waiters, |queue| unsafe { waiter.remove_from(queue.state) });
        }
        drop(section);
        if !waiter.is_waiting() {
            return None;
        }
        // SAFETY: nothing has claimed the waiter or can, so the extra reference remains. `self` holds another.
        unsafe { Arc::decrement_strong_count(Arc::as_ptr(waiter)) };
        waiter.take_waker()
    }

    /// Ends the wait, and returns a waiter that nothing has claimed.
    fn reset_waiter(&mut self, waker: &Waker) -> &Arc<AsyncWaiter<()>> {
        self.cancel();
        let waiter = AsyncWaiter::recycle(self.waiter.take(), waker);
        self.waiter.insert(waiter)
    }

    /// The waiter is from `reset_waiter`, and has joined the watchers of `readiness`.
    fn activate(&mut self, section: &CriticalSection, readiness: Option<&'static Readiness>, deadline: Nanos) {
        let waiter = self.waiter.as_ref().expect("`reset_waiter` has set the waiter");
        if readiness.is_none() {
            // Otherwise `enqueue` has created the extra reference.
            std::mem::forget(waiter.clone());
        }
        let mut timer = None;
        if deadline != NEVER {
            // SAFETY: the waiter has multiple wakers, and `self` keeps it alive until `cancel` has cancelled the timer.
            timer = Some(unsafe { section.arm_timer(deadline, Action::Wake(waiter.waiter().into())) });
        }
        self.active = Some(ActiveWait { readiness, timer, deadline });
    }
}

impl Drop for AsyncWait {
    fn drop(&mut self) {
        self.cancel();
    }
}
