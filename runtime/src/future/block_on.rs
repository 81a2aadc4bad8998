//! Waiting for a future on the caller's own stack.

use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sys::clock::NEVER;
use crate::task::{WaitQueue, WaitReason};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

/// Waits for a future, and returns its output. A task parks meanwhile; an external thread blocks.
///
/// The future may borrow, and need not be `Send`. One that needs another runtime's reactor or timers, such as tokio's,
/// must be polled in that runtime's context: see the `tokio_bridge` example.
///
/// ```
/// let task = runtime::spawn(|| 6);
/// let answer = runtime::block_on(async { task.await.unwrap() * 7 });
/// assert_eq!(answer, 42);
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future.into_future());
    let state = Arc::new(BlockOnWaker(WaitQueue::new(false)));
    let waker = Waker::from(state.clone());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => state.park(),
        }
    }
}

/// The state says whether the waker was called while the caller was not parked.
struct BlockOnWaker(WaitQueue<bool>);

impl BlockOnWaker {
    fn park(&self) {
        let mut section = CriticalSection::enter();
        let validate = |was_woken: &mut bool| (!std::mem::take(was_woken)).then_some(Enqueue::Back(()));
        if section.wait_on_queue(&self.0, WaitReason::Future, NEVER, |queue| validate(queue.state), |_| {})
            == WaitResult::Skipped
        {
            // Waking itself is how a future yields.
            section.yield_now();
        }
    }
}

impl Wake for BlockOnWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        CriticalSection::enter().update_queue(&self.0, |queue| *queue.state = queue.wake_one(0).is_none());
    }
}
