//! The state of asynchronous calls.

use crate::context::CancelHook;
use crate::future::AsyncWait;
use crate::sys::atomic::AtomicU8;
use crate::sys::clock::Nanos;
use crossbeam_utils::atomic::AtomicCell;
use std::task::{Context, Poll};

/// What one asynchronous call keeps between its polls.
#[derive(Default)]
pub(crate) struct AsyncCall {
    pub(super) wait: AsyncWait,
    /// The time of the first wait, if a timeout or a retry interval counts from it.
    pub(super) started_at: Option<Nanos>,
    pub(super) cancel_hooks: Option<Vec<CancelHook>>,
}

/// What a descriptor keeps for its asynchronous calls.
#[derive(Default)]
pub(super) struct PollState {
    /// For each direction, the call of the `poll_*` methods, from its first wait. A poll takes it out meanwhile.
    pub(super) calls: [AtomicCell<Option<Box<AsyncCall>>>; 2],
    /// Polls since one was pending. A hint: updates may be lost.
    pub(super) ready_count: AtomicU8,
}

/// Where a call's state is: in its future, or in the descriptor for a `poll_*` method.
pub(crate) enum CallState<'a> {
    Own(&'a mut AsyncCall),
    Shared,
}

impl AsyncCall {
    /// The future of a call whose polls `poll` makes.
    #[inline]
    pub(crate) fn create_future<R>(
        mut poll: impl FnMut(CallState<'_>, &mut Context<'_>) -> Poll<R>,
    ) -> impl Future<Output = R> {
        let mut call = AsyncCall::default();
        std::future::poll_fn(move |context| poll(CallState::Own(&mut call), context))
    }

    #[inline]
    pub(super) fn finish(&mut self) {
        self.wait.cancel();
        self.started_at = None;
        self.cancel_hooks = None;
    }
}
