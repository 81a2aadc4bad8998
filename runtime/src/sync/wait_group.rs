//! Go's `sync.WaitGroup`.
//!
//! One word holds the counter and the flag `HAS_WAITERS`. A waiter sets the flag under the queue's lock, and only while
//! the counter is not zero. The `done` that takes a flagged counter to zero does so under that lock too, and wakes the
//! queue in the same step. So each waiter is woken by the first zero after its call, however soon the group is reused.
//! The flag may remain set after a waiter has timed out.

use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sys::atomic::{AtomicUsize, Ordering::*};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::task::{WaitQueue, WaitReason};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

const HAS_WAITERS: usize = 1;
const ONE: usize = 2;

/// Waits for a number of operations to finish. A clone is another handle on the same counter.
///
/// ```
/// let group = runtime::sync::WaitGroup::new();
/// for id in 0..3 {
///     group.go(move || println!("task {id}"));
/// }
/// group.wait();
/// ```
#[derive(Clone)]
pub struct WaitGroup(Arc<Shared>);

struct Shared {
    state: AtomicUsize,
    waiters: WaitQueue,
}

impl WaitGroup {
    /// Creates a group whose counter is zero.
    pub fn new() -> WaitGroup {
        WaitGroup(Arc::new(Shared { state: AtomicUsize::new(0), waiters: WaitQueue::new(()) }))
    }

    /// Adds `count` to the counter.
    ///
    /// # Panics
    /// If the counter would exceed `isize::MAX`.
    #[inline]
    #[track_caller]
    pub fn add(&self, count: usize) {
        let add = |state: usize| state.checked_add(count.checked_mul(ONE)?);
        if let Err(state) = self.0.state.try_update(Relaxed, Relaxed, add) {
            panic_on_overflow(count, state / ONE);
        }
    }

    /// Decrements the counter. At zero, every waiter is woken.
    ///
    /// # Panics
    /// If the counter is zero already.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        let decrement = |state: usize| state.checked_sub(ONE).filter(|&state| state != HAS_WAITERS);
        if self.0.state.try_update(Release, Relaxed, decrement).is_err() {
            let is_decremented = self.decrement_and_wake();
            assert!(is_decremented, "negative WaitGroup counter: `done` was called with the counter at 0");
        }
    }

    /// Returns false if the counter was zero.
    fn decrement_and_wake(&self) -> bool {
        CriticalSection::enter().update_queue(&self.0.waiters, |queue| {
            let decrement = |state: usize| if state == ONE | HAS_WAITERS { Some(0) } else { state.checked_sub(ONE) };
            let previous = self.0.state.try_update(AcqRel, Relaxed, decrement);
            if previous == Ok(ONE | HAS_WAITERS) {
                queue.wake_all(0);
            }
            previous.is_ok()
        })
    }

    /// Waits until the counter is zero.
    pub fn wait(&self) {
        self.wait_until(NEVER);
    }

    /// Like [`wait`](Self::wait), for `timeout` at most. Returns true if the counter reached zero, and false on timeout.
    #[must_use = "the counter may not have reached zero"]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_until(clock::after(timeout))
    }

    #[inline]
    fn wait_until(&self, deadline: Nanos) -> bool {
        let Shared { state, waiters } = &*self.0;
        if state.load(Acquire) < ONE {
            return true;
        }
        let validate = || {
            let previous = state.try_update(Acquire, Acquire, |state| (state >= ONE).then_some(state | HAS_WAITERS));
            previous.is_ok().then_some(Enqueue::Back(()))
        };
        let result =
            CriticalSection::enter().wait_on_queue(waiters, WaitReason::WaitGroup, deadline, |_| validate(), |_| ());
        result != WaitResult::TimedOut
    }

    /// Runs `f` as a new task that the group counts. A panic in `f` ends the process, as with [`go`](crate::go).
    #[track_caller]
    #[inline]
    pub fn go<F: FnOnce() + Send + 'static>(&self, f: F) {
        self.add(1);
        let group = self.clone();
        crate::spawn::go(move || {
            f();
            group.done();
        });
    }
}

#[cold]
#[track_caller]
fn panic_on_overflow(count: usize, counter: usize) -> ! {
    panic!("WaitGroup counter overflow: `count` = {count} plus the counter's {counter} exceeds `isize::MAX`")
}

impl Default for WaitGroup {
    fn default() -> WaitGroup {
        WaitGroup::new()
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitGroup").field("count", &(self.0.state.load(Relaxed) / ONE)).finish()
    }
}
