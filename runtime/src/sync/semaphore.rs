//! The public semaphore: `RawSemaphore` behind permit guards.

use super::raw::{self, RawSemaphore};
use crate::context::{self, Context};
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::clock::{self, NEVER};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

/// Limits concurrency to a number of permits. Waiters are served strictly in order, so one that requests many permits
/// blocks those behind it, and is never starved.
///
/// ```
/// use runtime::sync::{Semaphore, WaitGroup};
/// use std::sync::Arc;
///
/// let (downloads, all) = (Arc::new(Semaphore::new(3)), WaitGroup::new());
/// for page in 0..10 {
///     let permit = downloads.acquire_owned();
///     all.go(move || {
///         println!("fetching page {page}, with at most two others");
///         drop(permit);
///     });
/// }
/// all.wait();
/// assert_eq!(downloads.available_permits(), 3);
/// ```
pub struct Semaphore {
    raw: RawSemaphore,
    /// Available plus acquired permits. It is at most `MAX_PERMITS`, so a release cannot overflow.
    total: AtomicUsize,
}

/// Permits of a [`Semaphore`], which are released when this is dropped.
#[derive(Debug)]
#[must_use = "the permits are released when this is dropped"]
pub struct SemaphorePermit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

/// Like [`SemaphorePermit`], but it keeps its semaphore alive, and so can move into a task.
#[derive(Debug)]
#[must_use = "the permits are released when this is dropped"]
pub struct OwnedSemaphorePermit {
    semaphore: Arc<Semaphore>,
    count: usize,
}

impl Semaphore {
    /// The maximum number of permits of a semaphore.
    pub const MAX_PERMITS: usize = raw::MAX_PERMITS;

    /// Creates a semaphore with `permits` available permits.
    ///
    /// # Panics
    /// If `permits` exceeds [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub const fn new(permits: usize) -> Semaphore {
        assert!(permits <= Semaphore::MAX_PERMITS, "Semaphore::new: `permits` exceeds `Semaphore::MAX_PERMITS`");
        Semaphore { raw: RawSemaphore::new(permits), total: AtomicUsize::new(permits) }
    }

    /// Returns the number of available permits.
    pub fn available_permits(&self) -> usize {
        self.raw.available_permits()
    }

    /// Adds `count` permits.
    ///
    /// # Panics
    /// If the total would exceed [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub fn add_permits(&self, count: usize) {
        let add = |total: usize| total.checked_add(count).filter(|&total| total <= Semaphore::MAX_PERMITS);
        if let Err(total) = self.total.try_update(Relaxed, Relaxed, add) {
            panic!(
                "Semaphore::add_permits: `count` = {count} plus the {total} existing exceeds `Semaphore::MAX_PERMITS`"
            );
        }
        self.raw.release(count);
    }

    /// Waits for a permit.
    #[inline]
    pub fn acquire(&self) -> SemaphorePermit<'_> {
        self.acquire_many(1)
    }

    /// Waits for `count` permits, and takes them together. If the total is lower, it waits until more are added.
    #[inline]
    pub fn acquire_many(&self, count: usize) -> SemaphorePermit<'_> {
        self.raw.acquire(count, || NEVER);
        SemaphorePermit { semaphore: self, count }
    }

    /// Takes a permit if one is available and there is no waiter.
    #[inline]
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits if they are available and there is no waiter.
    #[inline]
    pub fn try_acquire_many(&self, count: usize) -> Option<SemaphorePermit<'_>> {
        self.raw.try_acquire(count).then(|| SemaphorePermit { semaphore: self, count })
    }

    /// Like [`acquire`](Self::acquire), but waits for `timeout` at most.
    pub fn acquire_timeout(&self, timeout: Duration) -> Option<SemaphorePermit<'_>> {
        self.acquire_many_timeout(1, timeout)
    }

    /// Like [`acquire`](Self::acquire), but waits until `deadline` at most.
    pub fn acquire_deadline(&self, deadline: Instant) -> Option<SemaphorePermit<'_>> {
        self.raw.acquire(1, || clock::at(deadline)).then(|| SemaphorePermit { semaphore: self, count: 1 })
    }

    /// Like [`acquire_many`](Self::acquire_many), but waits for `timeout` at most.
    pub fn acquire_many_timeout(&self, count: usize, timeout: Duration) -> Option<SemaphorePermit<'_>> {
        self.raw.acquire(count, || clock::after(timeout)).then(|| SemaphorePermit { semaphore: self, count })
    }

    /// Like [`acquire`](Self::acquire), but waits only until `context` is done, like Go's `semaphore.Weighted.Acquire`.
    ///
    /// ```
    /// use runtime::context::{Context, Error};
    ///
    /// let semaphore = runtime::sync::Semaphore::new(0);
    /// let context = Context::background().with_timeout(std::time::Duration::from_millis(1));
    /// assert_eq!(semaphore.acquire_context(&context).unwrap_err(), Error::DeadlineExceeded);
    /// ```
    ///
    /// # Errors
    /// The context's error. A context that is already done gets no permit, even if one is available.
    pub fn acquire_context(&self, context: &Context) -> Result<SemaphorePermit<'_>, context::Error> {
        self.acquire_many_context(1, context)
    }

    /// Like [`acquire_many`](Self::acquire_many), but waits only until `context` is done.
    ///
    /// # Errors
    /// As for [`acquire_context`](Self::acquire_context).
    pub fn acquire_many_context(&self, count: usize, context: &Context) -> Result<SemaphorePermit<'_>, context::Error> {
        if let Some(error) = context.err() {
            return Err(error);
        }
        if let Some(permit) = self.try_acquire_many(count) {
            return Ok(permit);
        }
        let Some(cancellation) = context.get_cancellation() else { return Ok(self.acquire_many(count)) };
        if self.raw.acquire_cancellable(count, cancellation) {
            Ok(SemaphorePermit { semaphore: self, count })
        } else {
            Err(context.err().expect("a context sets its error before its event"))
        }
    }

    /// Like [`acquire`](Self::acquire), for a permit that can move into a task.
    pub fn acquire_owned(self: &Arc<Self>) -> OwnedSemaphorePermit {
        self.acquire_many_owned(1)
    }

    /// Like [`acquire_many`](Self::acquire_many), for permits that can move into a task.
    pub fn acquire_many_owned(self: &Arc<Self>, count: usize) -> OwnedSemaphorePermit {
        self.make_owned(self.acquire_many(count))
    }

    /// Like [`try_acquire`](Self::try_acquire), for a permit that can move into a task.
    pub fn try_acquire_owned(self: &Arc<Self>) -> Option<OwnedSemaphorePermit> {
        self.try_acquire().map(|permit| self.make_owned(permit))
    }

    /// Like [`acquire_timeout`](Self::acquire_timeout), for a permit that can move into a task.
    pub fn acquire_owned_timeout(self: &Arc<Self>, timeout: Duration) -> Option<OwnedSemaphorePermit> {
        self.acquire_timeout(timeout).map(|permit| self.make_owned(permit))
    }

    /// Like [`acquire_context`](Self::acquire_context), for a permit that can move into a task.
    ///
    /// # Errors
    /// As for [`acquire_context`](Self::acquire_context).
    pub fn acquire_owned_context(self: &Arc<Self>, context: &Context) -> Result<OwnedSemaphorePermit, context::Error> {
        self.acquire_context(context).map(|permit| self.make_owned(permit))
    }

    fn make_owned(self: &Arc<Self>, permit: SemaphorePermit<'_>) -> OwnedSemaphorePermit {
        OwnedSemaphorePermit { semaphore: self.clone(), count: mem::ManuallyDrop::new(permit).count }
    }
}

/// Implements the methods that both permit types have.
macro_rules! impl_permit {
    ($permit:ty) => {
        impl $permit {
            /// Returns the number of permits held.
            pub fn num_permits(&self) -> usize {
                self.count
            }

            /// Removes the permits from the semaphore instead of releasing them.
            pub fn forget(mut self) {
                self.semaphore.total.fetch_sub(mem::take(&mut self.count), Relaxed);
            }
        }

        impl Drop for $permit {
            #[inline]
            fn drop(&mut self) {
                self.semaphore.raw.release(self.count);
            }
        }
    };
}

impl_permit!(SemaphorePermit<'_>);
impl_permit!(OwnedSemaphorePermit);

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("available_permits", &self.available_permits()).finish()
    }
}
