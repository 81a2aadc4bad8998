//! Interrupting a descriptor's calls when a context is cancelled.

use super::state::IoState;
use crate::context::{CancelHook, Context};
use std::fmt;
use std::sync::Arc;

/// Makes a context interrupt the calls on a socket or a [`Pollable`](super::Pollable), until it is dropped.
///
/// ```
/// use runtime::{context::Context, net::UnixStream};
/// use std::io::{ErrorKind, Read};
/// use std::time::Duration;
///
/// let (mut stream, _peer) = UnixStream::pair()?;
/// let context = Context::background().with_timeout(Duration::from_millis(5));
/// let _guard = stream.cancel_on(&context);
/// assert_eq!(stream.read(&mut [0; 16]).unwrap_err().kind(), ErrorKind::TimedOut);
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "the context interrupts calls only until this is dropped"]
pub struct CancelGuard {
    io_state: Arc<IoState>,
    id: u64,
    _hook: CancelHook,
}

impl CancelGuard {
    pub(super) fn new(io_state: &Arc<IoState>, context: &Context) -> CancelGuard {
        let id = io_state.update_cancel_list(|list| list.insert(context.clone()));
        let hook_state = io_state.clone();
        let hook = context.on_cancel(move || hook_state.update_cancel_list(|list| list.mark_cancelled(id)));
        CancelGuard { io_state: io_state.clone(), id, _hook: hook }
    }
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        drop(self.io_state.update_cancel_list(|list| list.remove(self.id)));
    }
}

impl fmt::Debug for CancelGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelGuard").finish_non_exhaustive()
    }
}
