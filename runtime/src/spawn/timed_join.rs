//! Joining with a timeout. It polls the handle as a future, because a waker can be withdrawn and a parked joiner cannot.

use super::joinable::JoinHandle;
use crate::park::Enqueue;
use crate::sched::CriticalSection;
use crate::sys::clock::{self, Nanos};
use crate::task::{Queue, WaitQueue, WaitReason};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

/// The state is whether the task has ended.
struct Completion(WaitQueue<bool>);

impl Wake for Completion {
    fn wake(self: Arc<Self>) {
        CriticalSection::enter().update_queue(&self.0, |queue| {
            *queue.state = true;
            queue.wake_one(0);
        });
    }
}

impl<T> JoinHandle<T> {
    /// As [`join`](Self::join), but waits for at most `timeout`.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (tx, rx) = runtime::chan::bounded(1);
    /// let task = runtime::spawn(move || rx.recv().unwrap());
    /// let task = task.join_timeout(Duration::from_millis(10)).unwrap_err();
    /// tx.send(42).unwrap();
    /// assert_eq!(task.join().unwrap(), 42);
    /// ```
    ///
    /// # Errors
    /// Returns the handle if the task has not ended by then. The task keeps running.
    ///
    /// # Panics
    /// If the handle has been awaited to completion.
    pub fn join_timeout(self, timeout: Duration) -> Result<thread::Result<T>, JoinHandle<T>> {
        self.join_until(clock::after(timeout))
    }

    /// As [`join`](Self::join), but waits until `deadline` at most.
    ///
    /// # Errors
    /// Returns the handle if the task has not ended by then. The task keeps running.
    ///
    /// # Panics
    /// If the handle has been awaited to completion.
    pub fn join_deadline(self, deadline: Instant) -> Result<thread::Result<T>, JoinHandle<T>> {
        self.join_until(clock::at(deadline))
    }

    fn join_until(mut self, deadline: Nanos) -> Result<thread::Result<T>, JoinHandle<T>> {
        let completion = Arc::new(Completion(WaitQueue::new(false)));
        let waker = Waker::from(completion.clone());
        if let Poll::Ready(result) = Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
            return Ok(result);
        }
        if !clock::has_passed(deadline) {
            let validate = |queue: &mut Queue<'_, bool, ()>| (!*queue.state).then_some(Enqueue::Back(()));
            CriticalSection::enter().wait_on_queue(&completion.0, WaitReason::Join, deadline, validate, |_| ());
        }
        self.withdraw_waker();
        if self.is_finished() { Ok(self.join()) } else { Err(self) }
    }
}
