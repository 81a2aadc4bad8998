//! Cancellation and deadlines that pass from a piece of work to its parts, like Go's `context`.
//!
//! Cancelling is a request. It wakes the tasks that wait on [`Context::done`], and never stops or unwinds a task.
//!
//! ```
//! use runtime::context::{Context, Error};
//! use runtime::{chan, select};
//! use std::time::Duration;
//!
//! let ctx = Context::background().with_timeout(Duration::from_millis(5));
//! let (_server, replies) = chan::bounded::<String>(0);
//! select! {
//!     recv(replies) -> reply => println!("{reply:?}"),
//!     recv(ctx.done()) -> _ => assert_eq!(ctx.err(), Some(Error::DeadlineExceeded)),
//! }
//! ```

mod cause;
mod done;
mod error;
mod tree;
mod values;

pub use error::Error;
pub(crate) use tree::CancelHook;

use crate::chan::{self, Receiver};
use crate::driver::readiness::Readiness;
use crate::sys::clock;
use cause::Cause;
use done::DoneChannels;
use std::any::Any;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tree::Node;
use values::Values;

/// Tells work when to stop. A clone is another handle on the same context.
///
/// A context is cancelled by [`cancel`](Self::cancel), by its deadline, or together with its parent. Dropping one
/// neither cancels nor leaks: its children and its [`done`](Self::done) receivers go on working, and once they are gone
/// too, so is its timer. Go's `defer cancel()` is therefore needed only to stop work that is still running.
#[derive(Clone, Default)]
pub struct Context(Option<Arc<ContextState>>);

struct ContextState {
    node: Arc<Node>,
    deadline: Option<Instant>,
    values: Values,
    done: DoneChannels,
}

impl Drop for ContextState {
    fn drop(&mut self) {
        self.done.attach_node(&self.node);
    }
}

impl Context {
    /// The root: it has no deadline and no values, and nothing cancels it.
    pub const fn background() -> Context {
        Context(None)
    }

    /// A child that can be cancelled without this context.
    #[must_use]
    pub fn with_cancel(&self) -> Context {
        Context::new(self.create_child_node(), self.deadline(), self.values())
    }

    /// A child that is cancelled after `timeout` at the latest. A timeout too long for an `Instant` sets no deadline.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Context {
        let now = clock::now_instant();
        now.checked_add(timeout)
            .map_or_else(|| self.with_cancel(), |deadline| self.create_expiring_child(deadline, now))
    }

    /// A child that is cancelled at `deadline` at the latest. If that has passed, it is cancelled already.
    #[must_use]
    pub fn with_deadline(&self, deadline: Instant) -> Context {
        self.create_expiring_child(deadline, clock::now_instant())
    }

    /// A child that carries `value`, as do its descendants. The type is the key, so give each meaning a type of its own.
    ///
    /// ```
    /// struct RequestId(u64);
    ///
    /// let ctx = runtime::context::Context::background().with_value(RequestId(7)).with_cancel();
    /// assert_eq!(ctx.value::<RequestId>().map(|id| id.0), Some(7));
    /// ```
    #[must_use]
    pub fn with_value<T: Any + Send + Sync>(&self, value: T) -> Context {
        Context::new(self.create_child_node(), self.deadline(), self.values().with(Box::new(value)))
    }

    /// A context with this one's values, but neither its deadline nor its cancellation: for cleaning up afterwards.
    #[must_use]
    pub fn without_cancel(&self) -> Context {
        Context::new(Node::new(None), None, self.values())
    }

    /// Cancels this context and its descendants. Does nothing to one that is done, or to the background.
    ///
    /// If a deadline or another caller came first, that cancellation may still be propagating when this returns.
    pub fn cancel(&self) {
        if let Some(state) = &self.0 {
            state.node.cancel(Error::Cancelled, None);
        }
    }

    /// As [`cancel`](Self::cancel), and makes `error` the [`cause`](Self::cause) of each context that this call cancels.
    /// An `error` that owns such a context, or a receiver from its [`done`](Self::done), may never be dropped.
    ///
    /// ```
    /// let ctx = runtime::context::Context::background().with_cancel();
    /// let child = ctx.with_cancel();
    /// ctx.cancel_with("the client has disconnected");
    /// assert_eq!(child.cause().unwrap().to_string(), "the client has disconnected");
    /// ```
    pub fn cancel_with(&self, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) {
        if let Some(state) = &self.0 {
            state.node.cancel(Error::Cancelled, Some(Cause::new(error.into().into())));
        }
    }

    /// The error that [`cancel_with`](Self::cancel_with) got, if that call cancelled this context, and otherwise
    /// [`err`](Self::err). Like Go's `context.Cause`. Use `downcast_ref` to get the error's type back.
    pub fn cause(&self) -> Option<Arc<dyn std::error::Error + Send + Sync>> {
        let error = self.err()?;
        let cause = self.0.as_ref()?.node.get_cause();
        Some(cause.and_then(|cause| cause.get_error()).unwrap_or_else(|| Arc::new(error)))
    }

    /// A receiver that never gets a value, and closes when the context is done. Closing it has no effect.
    ///
    /// It usually only clones a receiver. A hot loop can save that too, by keeping the result. After many calls while other
    /// receivers exist, the context has a channel for each P, up to 16, so two results need not be the
    /// [`same_channel`](Receiver::same_channel).
    pub fn done(&self) -> Receiver<()> {
        let Some(state) = &self.0 else { return chan::never() };
        let receiver = state.done.select(&state.node);
        // The cancellation may have come before the channel, or have closed only an ancestor's so far.
        if self.is_done() {
            receiver.close_as_sender();
        }
        receiver.clone()
    }

    /// Why the context is done, or `None` while it is not, which takes one load to tell. The answer is `Some` exactly
    /// when [`done`](Self::done) is closed, and then never changes.
    #[inline]
    pub fn err(&self) -> Option<Error> {
        let state = self.0.as_ref()?;
        let error = state.node.error()?;
        state.done.close_all();
        Some(error)
    }

    /// The earliest deadline of this context and its ancestors.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.as_ref()?.deadline
    }

    /// The value of type `T` that was [added](Self::with_value) last on the way from the root to this context.
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.0.as_ref()?.values.get()
    }

    /// Whether [`err`](Self::err) would be `Some`. Unlike that, it takes no lock.
    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.node.error().is_some())
    }

    /// A queue whose first event is the cancellation, unless the context cannot be cancelled. Joining it allocates nothing.
    #[inline]
    pub(crate) fn get_cancellation(&self) -> Option<&Readiness> {
        self.0.as_ref().map(|state| &state.node.cancellation)
    }

    /// Returns a closure that cancels this context. It holds no values, so it can be a [hook](Self::on_cancel).
    pub(crate) fn create_canceller(&self) -> impl FnOnce() + Clone + Send + use<> {
        let node = self.0.as_ref().map(|state| state.node.clone());
        move || node.into_iter().for_each(|node| node.cancel(Error::Cancelled, None))
    }

    /// Runs `f` once when the context is cancelled, or now if it has been. `f` may run, or be dropped, as part of a timer
    /// [`Callback`](crate::driver::timer_heap::Callback), and must follow its rules.
    pub(crate) fn on_cancel(&self, f: impl FnOnce() + Send + 'static) -> CancelHook {
        self.0.as_ref().map(|state| state.node.on_cancel(Box::new(f))).unwrap_or_default()
    }

    fn new(node: Arc<Node>, deadline: Option<Instant>, values: Values) -> Context {
        Context(Some(Arc::new(ContextState { node, deadline, values, done: DoneChannels::new() })))
    }

    fn create_expiring_child(&self, deadline: Instant, now: Instant) -> Context {
        let node = self.create_child_node();
        let inherited = self.deadline().filter(|&inherited| inherited <= deadline);
        if deadline <= now {
            node.cancel(Error::DeadlineExceeded, None);
        } else if inherited.is_none() {
            node.expire_at(clock::at(deadline));
        }
        Context::new(node, inherited.or(Some(deadline)), self.values())
    }

    fn create_child_node(&self) -> Arc<Node> {
        Node::new(self.0.as_ref().map(|state| &state.node))
    }

    fn values(&self) -> Values {
        self.0.as_ref().map(|state| state.values.clone()).unwrap_or_default()
    }
}

// A context changes only by being cancelled, and its values are read-only.
impl UnwindSafe for Context {}
impl RefUnwindSafe for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("err", &self.err()).field("deadline", &self.deadline()).finish_non_exhaustive()
    }
}
