//! [`Context::cancel_io`]: the contexts that end the calling task's waits for descriptors.

use crate::context::{CancelHook, Context};
use crate::driver::readiness::Readiness;
use crate::sched;
use nix::errno::Errno;
use std::cell::Cell;
use std::mem::DropGuard;
use std::{iter, ptr};

/// The error of a cancelled call. Callers retry after `EINTR` and `EAGAIN`, and some after `ETIMEDOUT`.
pub(crate) const CANCELLED: Errno = Errno::ECANCELED;

thread_local! {
    static INNERMOST_SCOPE: Cell<*const CancelScope<'static>> = const { Cell::new(ptr::null()) };
}

/// One call of [`Context::cancel_io`] that is in progress, and those around it.
pub(crate) struct CancelScope<'a> {
    context: &'a Context,
    outer: Option<&'a CancelScope<'a>>,
}

impl Context {
    /// Runs `f`. Once this context is done, a socket or pipe call that `f` makes fails if it would have to wait.
    ///
    /// That covers [`net`](crate::net) and [`Pollable`](crate::io::Pollable) and, under
    /// [`park_blocking_calls!`](crate::park_blocking_calls), the calls of std and of any other crate, with `poll` and
    /// `select`. The error is `ECANCELED`, which callers do not retry; [`err`](Self::err) tells why. A write that has
    /// transferred some bytes returns their count first.
    ///
    /// Calls nest, and any of their contexts ends a wait. Tasks that `f` starts are not affected, and neither are sleeps,
    /// locks, channels, name lookups, waits for a child, and `epoll_wait`, whose failure would make tokio panic.
    /// Calls that cannot park are not cancelled either, such as the `splice` of an `io::copy` to or from a pipe.
    ///
    /// Code that treats an I/O error as a bug panics once it is cancelled. Keep `Command` outside `f`. std's writes to
    /// descriptors 1 and 2 are never cancelled, so `println!` does not panic.
    ///
    /// ```
    /// use runtime::{context::Context, net::UnixStream};
    /// use std::{io::Read, time::Duration};
    ///
    /// let (mut stream, _peer) = UnixStream::pair()?;
    /// let ctx = Context::background().with_timeout(Duration::from_millis(5));
    /// assert!(ctx.cancel_io(|| stream.read(&mut [0; 16])).is_err());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn cancel_io<T>(&self, f: impl FnOnce() -> T) -> T {
        sched::start();
        CancelScope::with_current(|outer| {
            let scope = CancelScope { context: self, outer };
            let previous = INNERMOST_SCOPE.replace(ptr::from_ref(&scope).cast());
            let _restore = DropGuard::new(previous, |previous| INNERMOST_SCOPE.set(previous));
            f()
        })
    }
}

impl CancelScope<'_> {
    /// Calls `f` with the caller's innermost scope. Async-signal-safe.
    #[inline]
    pub(crate) fn with_current<R>(f: impl FnOnce(Option<&CancelScope<'_>>) -> R) -> R {
        // SAFETY: the pointer is null, or refers to a frame of `cancel_io` that encloses this call.
        f(unsafe { INNERMOST_SCOPE.get().as_ref() })
    }

    /// Runs `f` as if the caller were in no scope.
    pub(crate) fn run_outside<R>(f: impl FnOnce() -> R) -> R {
        let _restore = DropGuard::new(INNERMOST_SCOPE.replace(ptr::null()), |previous| INNERMOST_SCOPE.set(previous));
        f()
    }

    /// Whether the caller is in a scope that [is cancelled](Self::is_cancelled).
    #[inline]
    pub(crate) fn is_current_cancelled() -> bool {
        CancelScope::with_current(|scope| scope.is_some_and(CancelScope::is_cancelled))
    }

    /// Takes no lock. It is true before any hook of [`CancelScope::on_cancel`] runs.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.iterate_contexts().any(Context::is_done)
    }

    /// As [`Context::on_cancel`], for each context.
    pub(crate) fn on_cancel(&self, hook: impl FnOnce() + Clone + Send + 'static) -> Vec<CancelHook> {
        self.iterate_contexts().map(|context| context.on_cancel(hook.clone())).collect()
    }

    /// As [`Context::get_cancellation`], for each context.
    pub(crate) fn iterate_cancellations(&self) -> impl Iterator<Item = &Readiness> {
        self.iterate_contexts().filter_map(Context::get_cancellation)
    }

    fn iterate_contexts(&self) -> impl Iterator<Item = &Context> {
        iter::successors(Some(self), |scope| scope.outer).map(|scope| scope.context)
    }
}
