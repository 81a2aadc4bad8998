//! `tracing` spans for any number of tasks.
//!
//! `tracing-subscriber` stores spans in a slab with a shard for each thread, 4,096 at most. Only creating and closing a
//! span need a shard, so only those two run on other thread-locals. The stack of entered spans stays with the task.

mod fields;
mod shard_limit;

use fields::Fields;
use shard_limit::{run_with_shard, try_acquire_shard};
use std::any::TypeId;
use std::cell::Cell;
use std::ptr;
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber, dispatcher};

thread_local! {
    /// Per-layer filters leave their results in a thread-local, for the call that follows `enabled` to consume. Set while
    /// the caller holds results for a span that was then created on other thread-locals.
    static HAS_STALE_FILTER_RESULTS: Cell<bool> = const { Cell::new(false) };
}

/// Lets a `tracing-subscriber` subscriber serve any number of tasks and threads that have spans. Without it, the
/// subscriber panics once 4,096 have created one. Needs the `tracing` feature.
///
/// Wrap the finished subscriber, with all its layers:
///
/// ```
/// use tracing_subscriber::util::SubscriberInitExt;
///
/// runtime::compat::ManySpans(tracing_subscriber::fmt().finish()).init();
/// ```
///
/// Events are forwarded directly. The layers' `on_new_span` and `on_close` run as in
/// [`on_os_thread`](super::on_os_thread), so they find no current span. They receive a new span with an explicit parent,
/// and with its fields already formatted if they are not numbers, booleans, strings or bytes. A *per-layer* filter is
/// evaluated there too, so it cannot enable a span for being inside another; a global filter can.
///
/// While over 3,584 OS threads use spans, each further one starts a helper thread to create or close a span.
#[derive(Debug, Default)]
pub struct ManySpans<S>(pub S);

impl<S: Subscriber + Sync> Subscriber for ManySpans<S> {
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        if try_acquire_shard() {
            return self.0.new_span(span);
        }
        let parent = if span.is_contextual() { self.0.current_span().id().cloned() } else { span.parent().cloned() };
        let (metadata, is_root, fields) = (span.metadata(), span.is_root(), Fields::capture(span));
        HAS_STALE_FILTER_RESULTS.set(true);
        run_with_shard(|| {
            let values = fields.values();
            let values = metadata.fields().value_set_all(&values);
            self.0.enabled(metadata);
            self.0.new_span(&match parent.clone() {
                Some(parent) => Attributes::child_of(parent, metadata, &values),
                None if is_root => Attributes::new_root(metadata, &values),
                None => Attributes::new(metadata, &values),
            })
        })
    }

    fn try_close(&self, span: Id) -> bool {
        if try_acquire_shard() {
            return self.0.try_close(span);
        }
        // A closing span releases its parent through the default subscriber, which may be scoped to the caller.
        let callers_default = dispatcher::get_default(Dispatch::clone);
        run_with_shard(|| {
            if dispatcher::get_default(|default| default.downcast_ref().is_some_and(|found| ptr::eq(self, found))) {
                self.0.try_close(span.clone())
            } else {
                dispatcher::with_default(&callers_default, || self.0.try_close(span.clone()))
            }
        })
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        HAS_STALE_FILTER_RESULTS.set(false);
        self.0.enabled(metadata)
    }

    fn event_enabled(&self, event: &Event<'_>) -> bool {
        // `enabled` is not called for an event that every filter always enables.
        if HAS_STALE_FILTER_RESULTS.take() {
            self.0.enabled(event.metadata());
        }
        self.0.event_enabled(event)
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.0.on_register_dispatch(dispatch);
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.0.register_callsite(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.0.max_level_hint()
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.0.record(span, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.0.record_follows_from(span, follows);
    }

    fn event(&self, event: &Event<'_>) {
        self.0.event(event);
    }

    fn enter(&self, span: &Id) {
        self.0.enter(span);
    }

    fn exit(&self, span: &Id) {
        self.0.exit(span);
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.0.clone_span(span)
    }

    fn current_span(&self) -> Current {
        self.0.current_span()
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: `self` is a pointer to `Self`, and any other result is that of `S` for the same `id`.
        if id == TypeId::of::<Self>() { Some(ptr::from_ref(self).cast()) } else { unsafe { self.0.downcast_raw(id) } }
    }
}
