//! One wait of one task or thread, which exactly one event ends.
//!
//! A waiter lives on the stack of its owner, the task or thread that waits. Events reach it only under the lock of a list or a timer heap that it
//! registered with, and it leaves each before it is dropped. The event that [claims](Waiter::claim) it gets the
//! only [`Wakeup`], and the owner does not continue until that is delivered. So the winner may use the owner's stack
//! until then, and delivery (through a run queue, a grant or a parker) carries its writes: the claim itself needs no ordering.

use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::task::{Activity, FiberRef, Header, Runnable, TestContext, Wakeup};
use crate::util::parker::Parker;
use std::ptr::NonNull;

const WAITING: usize = usize::MAX;
/// The outcome of a wait that its deadline ended. Smaller outcomes mean what the waiting code defines.
pub(crate) const TIMED_OUT: usize = usize::MAX - 1;

#[derive(Clone, Copy)]
pub(crate) enum WaiterKind {
    /// A task that leaves its thread.
    Task(FiberRef),
    /// A task that sleeps together with the worker of this index.
    Pinned(usize),
    Thread,
    /// A future, whose waker this unstarted task will call. Its waiter lives on the heap, and it does not sleep.
    Relay(NonNull<Header>),
}

pub(crate) struct Waiter {
    outcome: AtomicUsize,
    kind: WaiterKind,
    /// Whether events under different locks race for it. If not, the claim needs no atomic exchange.
    has_multiple_wakers: bool,
    /// A claim begins a unit of work, which the owner's next wait or end completes.
    pub(crate) activity: Activity,
    /// Only an external thread sleeps on this.
    pub(crate) parker: Parker,
}

impl Waiter {
    #[inline(always)]
    pub(crate) fn new(kind: WaiterKind, has_multiple_wakers: bool) -> Waiter {
        let activity =
            if matches!(kind, WaiterKind::Thread) { Activity::default() } else { TestContext::get_current_activity() };
        Waiter { outcome: AtomicUsize::new(WAITING), kind, has_multiple_wakers, activity, parker: Parker::new() }
    }

    /// Ends the wait with `outcome`, unless something else has.
    ///
    /// # Safety
    /// The owner has committed to sleeping until it is woken. A waiter with one waker is claimed only once.
    #[inline(always)]
    pub(crate) unsafe fn claim(&self, outcome: usize) -> Option<Wakeup> {
        if self.has_multiple_wakers {
            self.outcome.compare_exchange(WAITING, outcome, Relaxed, Relaxed).ok()?;
        } else {
            self.outcome.store(outcome, Relaxed);
        }
        self.activity.notify(|observer| observer.begin_work());
        // SAFETY: only this claim succeeded. The test keeps a jump table off the usual path.
        Some(unsafe {
            if let WaiterKind::Task(fiber) = self.kind {
                fiber.context().prefetch_header();
                Wakeup::Task(Runnable::resume(fiber))
            } else {
                self.create_wakeup()
            }
        })
    }

    /// # Safety
    /// The caller has claimed the waiter.
    #[cold]
    #[inline(never)]
    unsafe fn create_wakeup(&self) -> Wakeup {
        match self.kind {
            WaiterKind::Task(_) => unreachable!("`claim` makes a task's wakeup"),
            WaiterKind::Pinned(worker) => Wakeup::Pinned(worker),
            WaiterKind::Thread => Wakeup::Thread(NonNull::from(&self.parker)),
            // SAFETY: the task is initialized, and only this claim succeeded.
            WaiterKind::Relay(task) => Wakeup::Task(unsafe { Runnable::start(task) }),
        }
    }

    /// Exact under the lock of the one list that the waiter joined.
    pub(crate) fn is_claimed(&self) -> bool {
        self.outcome() != WAITING
    }

    /// For the owner, once woken.
    #[inline(always)]
    pub(crate) fn outcome(&self) -> usize {
        self.outcome.load(Relaxed)
    }
}

/// Wakeups gathered under a lock. The usual single one needs no allocation.
#[derive(Default)]
#[must_use]
pub(crate) struct Wakeups {
    pub(crate) first: Option<Wakeup>,
    pub(crate) rest: Vec<Wakeup>,
}

impl Wakeups {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    #[inline]
    pub(crate) fn push(&mut self, wakeup: Wakeup) {
        match self.first {
            None => self.first = Some(wakeup),
            Some(_) => self.rest.push(wakeup),
        }
    }
}
