//! Blocking calls on top of poll methods, and the containment of panics.

use crate::future::block_on;
use crate::io::{CANCELLED, CancelScope};
use std::future::poll_fn;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::task::{Context, Poll};

/// Waits until `poll` is ready. Under [`cancel_io`](crate::context::Context::cancel_io) it fails as a socket call does.
pub(super) fn wait_for_io<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>) -> io::Result<T> {
    let mut cancel_hooks = None;
    block_on(poll_fn(|cx| {
        let result = poll(cx);
        if result.is_ready() {
            return result;
        }
        if cancel_hooks.is_none() {
            // The waker of `block_on` runs no user code, so a timer may call it.
            let waker = cx.waker().clone();
            cancel_hooks = CancelScope::with_current(|scope| Some(scope?.on_cancel(move || waker.wake())));
        }
        if CancelScope::is_current_cancelled() { Poll::Ready(Err(CANCELLED.into())) } else { Poll::Pending }
    }))
}

/// Returns `None` if `f` panics. The panic hook has then printed the message. The caller must not use `f`'s state again.
#[inline]
pub(super) fn catch_panic<T>(f: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(f)).ok()
}
