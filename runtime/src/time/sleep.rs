//! Sleeping in async code.

use crate::future::AsyncWait;
use crate::sys::clock::{self, Nanos};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// Like [`sleep`](super::sleep), for async code under any executor. `duration` counts from this call.
///
/// ```
/// let start = std::time::Instant::now();
/// runtime::block_on(runtime::time::sleep_async(std::time::Duration::from_millis(2)));
/// assert!(start.elapsed().as_millis() >= 2);
/// ```
pub fn sleep_async(duration: Duration) -> Sleep {
    Sleep { deadline: clock::after(duration), wait: AsyncWait::default() }
}

/// Like [`sleep_async`], until `deadline`.
pub fn sleep_until_async(deadline: Instant) -> Sleep {
    Sleep { deadline: clock::at(deadline), wait: AsyncWait::default() }
}

/// See [`sleep_async`]. It has a timer from its first pending poll until it completes or is dropped.
#[must_use = "a future does nothing until it is awaited"]
pub struct Sleep {
    deadline: Nanos,
    wait: AsyncWait,
}

impl Sleep {
    /// Moves the end of the sleep to `deadline`, also if it has completed. Postponing it takes no lock: the task is woken
    /// at the previous deadline, and its poll sets the timer again.
    pub fn reset(&mut self, deadline: Instant) {
        let previous = std::mem::replace(&mut self.deadline, clock::at(deadline));
        if self.deadline < previous
            && let Some(waker) = self.wait.cancel()
        {
            self.wait.start_timer(&waker, self.deadline);
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Sleep { deadline, wait } = self.get_mut();
        if clock::has_passed(*deadline) {
            wait.cancel();
            return Poll::Ready(());
        }
        if !wait.try_continue(context.waker(), *deadline) {
            wait.start_timer(context.waker(), *deadline);
        }
        Poll::Pending
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").finish_non_exhaustive()
    }
}
