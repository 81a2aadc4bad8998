//! `crossbeam-deque`'s FIFO queue. It guarantees no more than the real one: a length may be stale.

use crate::harness::{Data, StaticVec};
use crate::sys::atomic::{AtomicUsize, Ordering::*};
use std::sync::Arc;

struct Queue<T> {
    len: AtomicUsize,
    items: StaticVec<T>,
}

impl<T> Queue<T> {
    /// Removes the oldest half of the items, rounded up, and at most `limit`.
    fn take_batch(&self, limit: usize) -> Vec<T> {
        let get_count = |len: usize| len.div_ceil(2).min(limit);
        let len = self.len.try_update(Acquire, Relaxed, |len| (len > 0).then(|| len - get_count(len))).unwrap_or(0);
        self.items.borrow_mut().drain(..get_count(len)).collect()
    }
}

pub(crate) struct Worker<T> {
    queue: Arc<Queue<T>>,
    /// Represents all that only a P's owner may access, so two concurrent owners are a data race.
    access_count: Data,
}

pub(crate) struct Stealer<T>(Arc<Queue<T>>);

/// A steal here never needs a retry.
pub(crate) struct Steal<T>(Option<T>);

impl<T> Worker<T> {
    pub(crate) fn new_fifo() -> Worker<T> {
        let queue = Arc::new(Queue { len: AtomicUsize::new(0), items: StaticVec::empty() });
        Worker { queue, access_count: Data::new(0) }
    }

    pub(crate) fn stealer(&self) -> Stealer<T> {
        Stealer(self.queue.clone())
    }

    fn access_queue(&self) -> &Queue<T> {
        self.access_count.increment();
        &self.queue
    }

    pub(crate) fn len(&self) -> usize {
        self.access_queue().len.load(Relaxed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn push(&self, item: T) {
        self.access_queue().items.borrow_mut().push(item);
        self.queue.len.fetch_add(1, Release);
    }

    pub(crate) fn pop(&self) -> Option<T> {
        self.access_queue().take_batch(1).pop()
    }
}

impl<T> Stealer<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn steal(&self) -> Steal<T> {
        Steal(self.0.take_batch(1).pop())
    }

    pub(crate) fn steal_batch_with_limit(&self, destination: &Worker<T>, limit: usize) -> Steal<()> {
        let batch = self.0.take_batch(limit);
        let outcome = Steal((!batch.is_empty()).then_some(()));
        batch.into_iter().for_each(|item| destination.push(item));
        outcome
    }
}

impl<T> Steal<T> {
    pub(crate) fn is_retry(&self) -> bool {
        false
    }

    pub(crate) fn success(self) -> Option<T> {
        self.0
    }
}
