//! Under overload, requests in progress go before new ones.
//!
//! A handler that has started holds a stack. If a saturated server started each request on arrival, its whole backlog would
//! be parked in some pool or lock. So while many handlers of a busy P wait for locks, its new requests wait here, with no stack.
//! A task of the gate's own admits a batch each time that the run queue reaches it.
//!
//! **Invariant**, under a gate's lock: the caller that makes the queue non-empty starts that task, which ends when it has
//! emptied the queue. It needs nothing but a P, so a request never waits for a handler to end.

use crate::future::spawn_async;
use crate::park::lock_waits::LockWaitCounter;
use crate::sched;
use crate::sync::Mutex;
use crate::sys::clock::{self, Nanos};
use crate::tuning::*;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

/// A gate for each P. Ps that are added later share them.
pub(super) struct Admission(Box<[Arc<Gate>]>);

#[derive(Default)]
#[repr(align(128))]
struct Gate {
    lock_waits: LockWaitCounter,
    /// Each with its time of arrival. No task is woken or started under the lock, since that may yield.
    waiters: Mutex<VecDeque<(Nanos, Waker)>>,
    /// These two are written under the lock. A ticket below `first_ticket` has been admitted, and its wakeup follows.
    length: AtomicUsize,
    first_ticket: AtomicU64,
}

impl Admission {
    pub(super) fn new() -> Admission {
        sched::start();
        Admission((0..sched::get_proc_count()).map(|_| Arc::default()).collect())
    }

    /// Returns the counter to run the handler with. Every poll must pass the same waker.
    #[inline]
    pub(super) async fn admit_request(&self) -> &LockWaitCounter {
        let gate = &self.0[sched::get_shard_hint() % self.0.len()];
        if gate.get_length() > 0 || (gate.is_congested() && sched::has_queued_tasks()) {
            let mut ticket = None;
            poll_fn(|cx| {
                let ticket = *ticket.get_or_insert_with(|| gate.enqueue(cx.waker().clone()));
                if ticket < gate.first_ticket.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
        gate.lock_waits.record_job();
        &gate.lock_waits
    }
}

impl Gate {
    fn get_length(&self) -> usize {
        self.length.load(Relaxed)
    }

    /// Whether a new request would probably only join a long queue.
    fn is_congested(&self) -> bool {
        self.lock_waits.get_waiter_count() >= HTTP_ADMISSION_THRESHOLD && self.lock_waits.are_waits_frequent()
    }

    /// Returns the ticket.
    fn enqueue(self: &Arc<Self>, waker: Waker) -> u64 {
        let mut waiters = self.waiters.lock();
        let position = waiters.len() as u64;
        let ticket = self.first_ticket.load(Relaxed) + position;
        waiters.push_back((clock::now(), waker));
        self.length.store(waiters.len(), Relaxed);
        drop(waiters);
        if position == 0 {
            spawn_async(self.clone().drain_queue());
        }
        ticket
    }

    async fn drain_queue(self: Arc<Self>) {
        let (mut last_turn, mut remaining_count) = (None, 0);
        poll_fn(|cx| {
            let now = clock::now();
            // A new task runs next, so its first turn only takes it to the tail of the run queue.
            if let Some(last_turn) = last_turn.replace(now) {
                remaining_count = self.admit_batch(self.compute_batch_size(remaining_count, now - last_turn), now);
                if remaining_count == 0 {
                    return Poll::Ready(());
                }
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    /// For a turn that comes `round_time` after one that left `remaining_count` requests.
    fn compute_batch_size(&self, remaining_count: usize, round_time: Nanos) -> usize {
        let arrival_count = self.get_length() - remaining_count;
        let batch_size =
            if self.is_congested() { HTTP_ADMISSION_BATCH_SIZE } else { arrival_count + HTTP_ADMISSION_SURPLUS };
        batch_size.max((round_time / HTTP_MAX_ADMISSION_INTERVAL) as usize)
    }

    /// Admits `batch_size` requests, or all overdue ones if those are more. Returns the number that remain.
    fn admit_batch(&self, batch_size: usize, now: Nanos) -> usize {
        let mut waiters = self.waiters.lock();
        let overdue_count = waiters.partition_point(|&(arrival, _)| arrival + HTTP_MAX_ADMISSION_DELAY <= now);
        let count = batch_size.max(overdue_count).min(waiters.len());
        let remaining_count = waiters.len() - count;
        let admitted =
            if remaining_count == 0 { std::mem::take(&mut *waiters) } else { waiters.drain(..count).collect() };
        self.first_ticket.fetch_add(count as u64, Relaxed);
        self.length.store(remaining_count, Relaxed);
        drop(waiters);
        admitted.into_iter().for_each(|(_, waker)| waker.wake());
        remaining_count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::clock::MILLISECOND;

    #[test]
    fn backlog_shrinks_gradually_after_congestion() {
        let gate = Gate { length: 1000.into(), ..Gate::default() };
        let cases = [(1000, 0), (900, 0), (1000, 50 * MILLISECOND)];
        let batch_sizes = cases.map(|(remaining_count, time)| gate.compute_batch_size(remaining_count, time));
        assert_eq!(batch_sizes, [32, 132, 100]);
    }
}
