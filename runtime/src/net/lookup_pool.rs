//! The process-wide limit on concurrent name lookups, each of which blocks a thread in the system resolver.
//!
//! A lookup is a closure, so that any caller of the resolver can use the limit.

use crate::chan::{self, Receiver, Sender};
use crate::context::{self, Context};
use crate::spawn::{blocking, go};
use std::cell::Cell;
use std::mem::DropGuard;
use std::sync::LazyLock;

/// Go's limit on concurrent calls of the C resolver.
const MAX_CONCURRENT_LOOKUPS: usize = 500;

/// Holds one message for each lookup in progress.
static PERMITS: LazyLock<(Sender<()>, Receiver<()>)> = LazyLock::new(|| chan::bounded(MAX_CONCURRENT_LOOKUPS));

thread_local! {
    /// Whether the calling task is inside a lookup. A nested lookup that waited for a second permit could deadlock.
    static IS_IN_LOOKUP: Cell<bool> = const { Cell::new(false) };
}

/// Runs `lookup` on the calling task, under [`blocking`]. `context` can end only the wait for a permit.
pub(crate) fn run_lookup<T>(context: &Context, lookup: impl FnOnce() -> T) -> Result<T, context::Error> {
    if IS_IN_LOOKUP.get() {
        return Ok(blocking(lookup));
    }
    Ok(Permit::acquire(context)?.run(lookup))
}

/// Runs `lookup`, which must not panic, on a task of its own, and returns as soon as `context` is done. An abandoned
/// lookup keeps its permit until it ends, since it still blocks a thread.
pub(crate) fn run_cancellable_lookup<T: Send + 'static>(
    context: &Context,
    lookup: impl FnOnce() -> T + Send + 'static,
) -> Result<T, context::Error> {
    if IS_IN_LOOKUP.get() {
        return Ok(blocking(lookup));
    }
    let permit = Permit::acquire(context)?;
    let (sender, receiver) = chan::bounded(1);
    go(move || _ = sender.send(permit.run(lookup)));
    crate::select! {
        recv(receiver) -> result => Ok(result.expect("the lookup task sends its result")),
        recv(context.done()) -> _ => Err(get_context_error(context)),
    }
}

struct Permit(());

impl Permit {
    fn acquire(context: &Context) -> Result<Permit, context::Error> {
        if let Some(error) = context.err() {
            return Err(error);
        }
        crate::select! {
            send(PERMITS.0, ()) -> _ => Ok(Permit(())),
            recv(context.done()) -> _ => Err(get_context_error(context)),
        }
    }

    fn run<T>(self, lookup: impl FnOnce() -> T) -> T {
        IS_IN_LOOKUP.set(true);
        let _reset = DropGuard::new((), |()| IS_IN_LOOKUP.set(false));
        blocking(lookup)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        _ = PERMITS.1.recv();
    }
}

fn get_context_error(context: &Context) -> context::Error {
    context.err().expect("a context whose `done` channel is closed has an error")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_lookup_takes_no_second_permit() {
        support::run_in_child_process(|| {
            let context = Context::background();
            assert_eq!(run_lookup(&context, || run_lookup(&context, || PERMITS.1.len())), Ok(Ok(1)));
            assert_eq!(run_cancellable_lookup(&context, || PERMITS.1.len()), Ok(1));
            assert_eq!(PERMITS.1.len(), 0);
        });
    }
}
