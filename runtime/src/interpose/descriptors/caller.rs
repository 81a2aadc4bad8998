//! The caller of a hook, and its wait for an event on any of several descriptors.

use super::flags::{HAS_WAITED, USES_WATCHER};
use super::watcher::Watch;
use crate::driver::fd_table::FdEntry;
use crate::driver::readiness::Readiness;
use crate::interpose::interrupt::{INTERRUPTED, Restart};
use crate::interpose::routing::{self, ParkableTask};
use crate::io::{CANCELLED, CancelScope};
use crate::sched::{self, CriticalSection};
use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos};
use crate::task::{Node, TIMED_OUT, WaitReason, Wakeups};
use libc::{c_int, c_short};
use nix::errno::Errno;

/// How often a call repeats its attempt if no event would report that it can proceed.
pub(super) const RETRY_INTERVAL: Nanos = 5 * MILLISECOND;

#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    task: &'a ParkableTask,
    cancel_scope: Option<&'a CancelScope<'a>>,
}

/// A queue to wait in. Its node holds the event count that was read before the last attempt.
pub(super) struct Subscription<'a> {
    pub(super) readiness: &'a Readiness,
    node: Node<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitOutcome {
    Notified,
    TimedOut,
}

/// How the events of a descriptor reach its entry, until this is dropped.
pub(super) enum EventRoute {
    Netpoller,
    Watcher {
        _watch: Watch,
    },
    /// They do not, because the process is out of threads or descriptors.
    Unavailable,
}

/// As [`routing::run_in_task`]. Inside `cancel_io`, it also runs `body` for a caller that must keep its thread.
#[inline]
pub(super) fn run_hook<T: From<i8>>(body: impl FnOnce(Caller<'_>) -> Option<Result<T, Errno>>) -> Option<T> {
    CancelScope::with_current(|cancel_scope| {
        let body = |task: &ParkableTask| body(Caller { task, cancel_scope });
        if cancel_scope.is_some() { routing::run_in_task_or_thread(body) } else { routing::run_in_task(body) }
    })
}

/// As [`run_hook`], for a call that `cancel_io` does not end.
#[inline]
pub(super) fn run_uncancellable_hook<T: From<i8>>(
    body: impl FnOnce(Caller<'_>) -> Option<Result<T, Errno>>,
) -> Option<T> {
    routing::run_in_task(|task| body(Caller { task, cancel_scope: None }))
}

impl<'a> Subscription<'a> {
    #[inline]
    pub(super) fn new(readiness: &'a Readiness, event_count: u64) -> Subscription<'a> {
        Subscription { readiness, node: Node::new(event_count) }
    }
}

impl EventRoute {
    /// If `fd` already has one of `events`, its entry gets an event or has had one.
    pub(super) fn open(fd: c_int, entry: &'static FdEntry, generation: u32, events: c_short) -> EventRoute {
        entry.set_flags(generation, HAS_WAITED);
        if !entry.load_state().has_any(USES_WATCHER) {
            match entry.register(fd, select_shard) {
                Ok(()) => return EventRoute::Netpoller,
                // The refusal of a nested epoll instance is too slow to repeat.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                    _ = entry.set_flags(generation, USES_WATCHER)
                }
                Err(_) => {}
            }
        }
        Watch::start(fd, events, &entry.source).map_or(EventRoute::Unavailable, |_watch| EventRoute::Watcher { _watch })
    }

    pub(super) fn limit_deadline(&self, deadline: Nanos) -> Nanos {
        if let EventRoute::Unavailable = self {
            deadline.min(clock::get_timer_time() + RETRY_INTERVAL)
        } else {
            deadline
        }
    }
}

/// Selects a registered descriptor's shard again at one wait in 8, at random: two ends of a connection that each
/// migrated to the other's shard at every wait would swap indefinitely.
fn select_shard(current: Option<usize>) -> usize {
    match current {
        Some(shard) if CriticalSection::enter().random_below(8) != 0 => shard,
        _ => sched::select_shard(current),
    }
}

/// The kernel restarts a socket call for `SA_RESTART` only if it has no timeout.
pub(super) fn get_restart(deadline: Nanos) -> Restart {
    if deadline == NEVER { Restart::IfRequested } else { Restart::Never }
}

impl Caller<'_> {
    pub(super) fn ignore_cancellation(self) -> Self {
        Caller { cancel_scope: None, ..self }
    }

    /// Parks until one of `subscriptions` has a new event, or until `deadline`. Fails if a signal or a context ends the
    /// wait. After `Notified` the caller has the duties of a [woken waiter](crate::driver::readiness).
    #[inline]
    pub(super) fn wait(
        self,
        subscriptions: &[Subscription<'_>],
        reason: WaitReason,
        deadline: Nanos,
        restart: Restart,
    ) -> Result<WaitOutcome, Errno> {
        let Some(scope) = self.cancel_scope else { return self.park(subscriptions.iter(), reason, deadline, restart) };
        if scope.is_cancelled() {
            return Err(CANCELLED);
        }
        // A cancellation counts as an event, so the caller makes another attempt and fails above.
        let mut cancellations = scope.iterate_cancellations().map(|cancellation| Subscription::new(cancellation, 0));
        let (innermost, outer): (_, Vec<_>) = (cancellations.next(), cancellations.collect());
        self.park(subscriptions.iter().chain(&innermost).chain(&outer), reason, deadline, restart)
    }

    #[inline]
    fn park<'s>(
        self,
        subscriptions: impl Iterator<Item = &'s Subscription<'s>> + Clone,
        reason: WaitReason,
        deadline: Nanos,
        restart: Restart,
    ) -> Result<WaitOutcome, Errno> {
        let mut section = CriticalSection::enter();
        let queue_count = subscriptions.clone().count();
        let waiter = self.task.create_waiter(&section, queue_count, deadline);
        for (index, Subscription { readiness, node }) in subscriptions.clone().enumerate() {
            let is_enqueued = section.update_queue(&readiness.waiters, |queue| {
                let is_unchanged = readiness.event_count() == node.data;
                if is_unchanged {
                    // SAFETY: the node is in no list, and it and the waiter stay in place until the removal below.
                    unsafe { queue.waiters.push_back(node, &waiter) };
                }
                is_unchanged
            });
            if is_enqueued {
                continue;
            }
            if index == 0 {
                return Ok(WaitOutcome::Notified);
            }
            // An earlier queue may have claimed the waiter, so it must park, and wakes itself.
            // SAFETY: the waiter allows several wakers, since it has several queues, and it parks below.
            let wakeup = unsafe { waiter.claim(0) };
            section.wake_all(Wakeups { first: wakeup, rest: Vec::new() });
            break;
        }
        // SAFETY: the waiter was created with `deadline`, no lock is held, and the nodes are removed below.
        let outcome = unsafe { self.task.park(&mut section, &waiter, reason, deadline, restart) };
        if queue_count > 1 || outcome != 0 {
            for Subscription { readiness, node } in subscriptions {
                // SAFETY: the node is in this list or in none.
                section.update_queue(&readiness.waiters, |queue| unsafe { queue.waiters.remove(node) });
            }
        }
        match outcome {
            INTERRUPTED => Err(Errno::EINTR),
            TIMED_OUT => Ok(WaitOutcome::TimedOut),
            _ => Ok(WaitOutcome::Notified),
        }
    }
}
