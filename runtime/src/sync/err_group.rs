//! Go's `errgroup`.

use super::mutex::Mutex;
use super::semaphore::{OwnedSemaphorePermit, Semaphore};
use super::wait_group::WaitGroup;
use crate::context::Context;
use crate::spawn;
use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

/// Tasks that work on one job, which fails if any of them does, like Go's `errgroup.Group`.
///
/// The first error cancels the group's [`context`](Self::context), and is what [`wait`](Self::wait) returns. A panic
/// cancels the context too, and `wait` resumes it instead of returning an error. Cancellation is cooperative.
///
/// A clone is another handle on the same group, through which a task can add more. Dropping all handles lets the tasks
/// continue, and their failure is lost.
///
/// ```
/// use runtime::{context::Context, sync::ErrGroup};
///
/// let group = ErrGroup::with_context(&Context::background()).with_limit(2);
/// for text in ["1", "two", "3"] {
///     let ctx = group.context();
///     group.go(move || if ctx.err().is_some() { Ok(()) } else { text.parse::<u32>().map(drop) });
/// }
/// assert!(group.wait().is_err());
/// ```
pub struct ErrGroup<E> {
    shared: Arc<Shared<E>>,
    tasks: WaitGroup,
    limiter: Option<Arc<Semaphore>>,
}

struct Shared<E> {
    context: Context,
    first_error: Mutex<Option<E>>,
    first_panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl<E: Send + 'static> ErrGroup<E> {
    /// Creates an empty group with no limit, which only a failure cancels.
    pub fn new() -> ErrGroup<E> {
        ErrGroup::with_context(&Context::background())
    }

    /// Creates an empty group with no limit, whose context is a child of `parent`.
    pub fn with_context(parent: &Context) -> ErrGroup<E> {
        let shared =
            Shared { context: parent.with_cancel(), first_error: Mutex::new(None), first_panic: Mutex::new(None) };
        ErrGroup { shared: Arc::new(shared), tasks: WaitGroup::new(), limiter: None }
    }

    /// Lets at most `limit` tasks run at once. That counts the tasks added from now on, through this handle and its later
    /// clones.
    ///
    /// # Panics
    /// If `limit` is zero.
    #[must_use]
    #[track_caller]
    pub fn with_limit(self, limit: usize) -> ErrGroup<E> {
        assert!(limit > 0, "ErrGroup::with_limit: `limit` is 0, and a limit of zero could never run a task");
        ErrGroup { limiter: Some(Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)))), ..self }
    }

    /// Returns the context for the group's tasks. It is cancelled by the first failure, or when [`wait`](Self::wait) returns.
    /// After a failure, its [`cause`](Context::cause) says that a member failed.
    pub fn context(&self) -> Context {
        self.shared.context.clone()
    }

    /// Runs `f` as a new task, after waiting until the group is under its limit. It does so even if the group has failed.
    #[track_caller]
    pub fn go<F: FnOnce() -> Result<(), E> + Send + 'static>(&self, f: F) {
        self.spawn_member(self.limiter.as_ref().map(Semaphore::acquire_owned), f);
    }

    /// Like [`go`](Self::go), but returns false and drops `f` if the group is at its limit.
    #[must_use = "the task may not have been started"]
    #[track_caller]
    pub fn try_go<F: FnOnce() -> Result<(), E> + Send + 'static>(&self, f: F) -> bool {
        let permit = self.limiter.as_ref().and_then(Semaphore::try_acquire_owned);
        let has_capacity = permit.is_some() || self.limiter.is_none();
        if has_capacity {
            self.spawn_member(permit, f);
        }
        has_capacity
    }

    /// Waits for all tasks, then cancels the context. If several handles wait, one of them gets the failure.
    ///
    /// # Errors
    /// The first error that a task returned.
    ///
    /// # Panics
    /// With the payload of the first task that panicked.
    pub fn wait(&self) -> Result<(), E> {
        self.tasks.wait();
        self.shared.context.cancel();
        let (payload, error) = (self.shared.first_panic.lock().take(), self.shared.first_error.lock().take());
        match payload {
            Some(payload) => panic::resume_unwind(payload),
            None => error.map_or(Ok(()), Err),
        }
    }

    #[track_caller]
    fn spawn_member(&self, permit: Option<OwnedSemaphorePermit>, f: impl FnOnce() -> Result<(), E> + Send + 'static) {
        let shared = self.shared.clone();
        self.tasks.go(move || {
            match panic::catch_unwind(AssertUnwindSafe(f)) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => shared.record_failure(&shared.first_error, error, "a member of the ErrGroup failed"),
                Err(payload) => {
                    shared.record_failure(&shared.first_panic, payload, "a member of the ErrGroup failed with a panic")
                }
            }
            drop(permit);
        });
    }
}

impl<E> Shared<E> {
    /// Records before it cancels, so that an error which the cancellation causes is never the first.
    fn record_failure<T>(&self, first: &Mutex<Option<T>>, failure: T, cause: &str) {
        first.lock().get_or_insert(failure);
        self.context.cancel_with(cause);
    }
}

impl<E> Drop for Shared<E> {
    /// A panic that no `wait` has resumed fails the current test, as that of a task without a handle does.
    fn drop(&mut self) {
        spawn::discard_result(self.first_panic.get_mut().take().map_or(Ok(()), Err));
    }
}

impl<E: Send + 'static> Default for ErrGroup<E> {
    fn default() -> ErrGroup<E> {
        ErrGroup::new()
    }
}

impl<E> Clone for ErrGroup<E> {
    fn clone(&self) -> ErrGroup<E> {
        ErrGroup { shared: self.shared.clone(), tasks: self.tasks.clone(), limiter: self.limiter.clone() }
    }
}

impl<E> fmt::Debug for ErrGroup<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ErrGroup")
            .field("tasks", &self.tasks)
            .field("context", &self.shared.context)
            .finish_non_exhaustive()
    }
}
