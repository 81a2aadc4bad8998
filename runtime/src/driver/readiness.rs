//! The readiness of one descriptor, and the callers that wait for it.
//!
//! **No edge is lost.** Each direction counts its events. A caller reads the count and tries its system call. On
//! `WouldBlock` it enqueues with that count unless the count has changed, which it checks under the queue's lock. That
//! lock also guards the count's writes, so the counts in the queue ascend from front to back.
//!
//! **An event wakes one waiter.** The others become *stale*: their count is below the current one. The woken waiter owes
//! them [`Readiness::wake_stale_waiter`] after its next attempt, or when it leaves without one, unless the descriptor is
//! no longer ready; the kernel then reports the next change as a new event. A waiter that has timed out cannot be
//! claimed, so it never takes that duty. An exceptional event wakes every waiter.
//!
//! **An event wakes every watcher.** A watcher is a future. It cannot take that duty, because it may never be polled again.
//!
//! An event only ever means "try again", and sources are reused but never freed. So a late event for a closed descriptor
//! costs the source's next user one extra attempt at most.

use crate::sys::atomic::{AtomicBool, AtomicU64, Ordering::*};
use crate::sys::epoll::Event;
use crate::task::{Queue, WaitList, WaitQueue, Wakeup, Wakeups};

/// A locked [`Readiness::waiters`].
pub(crate) type ReadinessQueue<'a> = Queue<'a, WaitList<()>, u64>;

/// One direction of a descriptor, or the cancellation of a context.
pub(crate) struct Readiness {
    event_count: AtomicU64,
    /// True whenever a waiter is stale. Written under the queue's lock, before the wakeup that it concerns is delivered.
    has_stale_waiters: AtomicBool,
    /// Each waiter's data is the event count that it read before its last attempt. The state is the watchers.
    pub(crate) waiters: WaitQueue<WaitList<()>, u64>,
}

impl Readiness {
    pub(crate) fn new() -> Readiness {
        Readiness {
            event_count: AtomicU64::new(0),
            has_stale_waiters: AtomicBool::new(false),
            waiters: WaitQueue::new(WaitList::new()),
        }
    }

    #[inline]
    pub(crate) fn event_count(&self) -> u64 {
        self.event_count.load(Acquire)
    }

    /// For a woken waiter. If this is false, it owes no wakeup.
    #[inline]
    pub(crate) fn has_stale_waiters(&self) -> bool {
        self.has_stale_waiters.load(Relaxed)
    }

    /// Counts an event, and wakes the longest waiter and the watchers.
    pub(crate) fn notify_one(&self) -> Wakeups {
        let ((), wakeups) = self.waiters.locked(|queue| {
            self.count_event();
            self.wake_front_if_stale(queue);
            queue.wake_watchers();
        });
        wakeups
    }

    /// Counts an event, and wakes every waiter and watcher.
    pub(crate) fn notify_all(&self) -> Wakeups {
        let ((), wakeups) = self.waiters.locked(|queue| {
            self.count_event();
            queue.wake_all(0);
            queue.wake_watchers();
            self.has_stale_waiters.store(false, Relaxed);
        });
        wakeups
    }

    /// Counts an event if there is no waiter, and returns whether it did. It ignores watchers.
    pub(crate) fn notify_if_unawaited(&self) -> bool {
        let (is_empty, _) = self.waiters.locked(|queue| {
            if queue.waiters.is_empty() {
                self.count_event();
            }
            queue.waiters.is_empty()
        });
        is_empty
    }

    /// Stops at `limit`, and ignores watchers.
    pub(crate) fn count_waiters(&self, limit: usize) -> usize {
        self.waiters.locked(|queue| queue.waiters.count_nodes(limit)).0
    }

    /// Wakes the longest waiter, unless it has made an attempt since the last event.
    pub(crate) fn wake_stale_waiter(&self) -> Wakeups {
        self.waiters.locked(|queue| self.wake_front_if_stale(queue)).1
    }

    pub(crate) fn has_watchers(&self) -> bool {
        self.waiters.locked(|queue| !queue.state.is_empty()).0
    }

    /// Call under the queue's lock.
    fn count_event(&self) {
        self.event_count.store(self.event_count.load(Relaxed) + 1, Release);
    }

    fn wake_front_if_stale(&self, queue: &mut ReadinessQueue<'_>) {
        let event_count = self.event_count.load(Relaxed);
        let is_front_stale = |queue: &ReadinessQueue<'_>| queue.waiters.front().is_some_and(|&seen| seen < event_count);
        while is_front_stale(queue) {
            if queue.wake_front(0) {
                break;
            }
        }
        self.has_stale_waiters.store(is_front_stale(queue), Relaxed);
    }
}

/// The target of a descriptor's events. Its address is the epoll token.
#[repr(align(64))]
pub(crate) struct Source {
    pub(crate) read: Readiness,
    pub(crate) write: Readiness,
    /// Whether any event was [exceptional](Event::is_exceptional). Set before that event is counted.
    pub(crate) had_exceptional_event: AtomicBool,
}

impl Source {
    pub(crate) fn new() -> Source {
        Source { read: Readiness::new(), write: Readiness::new(), had_exceptional_event: AtomicBool::new(false) }
    }

    /// As [`Readiness::notify_all`], for both directions.
    pub(crate) fn notify_all(&self) -> Wakeups {
        let (mut wakeups, writers) = (self.read.notify_all(), self.write.notify_all());
        writers.first.into_iter().chain(writers.rest).for_each(|wakeup| wakeups.push(wakeup));
        wakeups
    }

    #[inline]
    pub(crate) fn deliver_event(&self, event: &Event, wake: &mut impl FnMut(Wakeup)) {
        if event.is_exceptional {
            self.had_exceptional_event.store(true, Relaxed);
        }
        for (readiness, is_ready) in [(&self.read, event.is_readable), (&self.write, event.is_writable)] {
            if is_ready {
                let wakeups = if event.is_exceptional { readiness.notify_all() } else { readiness.notify_one() };
                wakeups.first.into_iter().chain(wakeups.rest).for_each(&mut *wake);
            }
        }
    }
}
