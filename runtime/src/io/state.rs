//! What a descriptor shares with its clones: readiness, and the settings that decide how long a call waits.
//!
//! Code that sets a stop condition (an earlier deadline, a close, a cancellation) stores it and then wakes the queues. A
//! call checks those conditions again under a queue's lock before it enqueues. So it sees the condition or is woken.

use super::cancel_list::CancelList;
use super::registration::Registration;
use super::write_lock::WriteLock;
use crate::context::{self, Context};
use crate::driver::readiness::{Readiness, Source};
use crate::driver::source_pool::SOURCE_POOL;
use crate::sched::{self, CriticalSection};
use crate::sys::atomic::{AtomicBool, AtomicU64, Ordering::*};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::fd::Direction;
use crate::task::WaitQueue;
use crate::util::spin_lock::SpinLock;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// An event count that no source reaches.
const NOT_DRAINED: u64 = u64::MAX;

pub(crate) struct IoState {
    pub(super) source: &'static Source,
    pub(super) registration: Registration,
    pub(super) write_lock: WriteLock,
    /// Callers of `close` that wait for their descriptor's release.
    pub(super) release_waiters: WaitQueue,
    deadlines: [AtomicU64; 2],
    timeouts: [AtomicU64; 2],
    /// The event count before the last read that emptied the socket.
    drained_at: AtomicU64,
    /// The mode that the user chose, which is independent of `O_NONBLOCK`.
    is_nonblocking: AtomicBool,
    /// Whether other code has had the descriptor, and may have duplicated it or set any option.
    has_fd_escaped: AtomicBool,
    /// Allocated at its first use, which many descriptors never have.
    cancel_list: SpinLock<Option<Box<CancelList>>>,
    /// Whether `cancel_list` has a cancelled entry. Written under its lock.
    is_cancelled: AtomicBool,
}

impl IoState {
    pub(super) fn new() -> IoState {
        sched::start();
        let _section = CriticalSection::enter();
        let source = SOURCE_POOL.take_source(sched::get_shard_hint());
        IoState {
            source,
            registration: Registration::new(),
            write_lock: WriteLock::new(&source.write),
            release_waiters: WaitQueue::new(()),
            deadlines: [NEVER; 2].map(AtomicU64::new),
            timeouts: [NEVER; 2].map(AtomicU64::new),
            drained_at: AtomicU64::new(NOT_DRAINED),
            is_nonblocking: AtomicBool::new(false),
            has_fd_escaped: AtomicBool::new(false),
            cancel_list: SpinLock::new(None),
            is_cancelled: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn readiness(&self, direction: Direction) -> &'static Readiness {
        match direction {
            Direction::Read => &self.source.read,
            Direction::Write => &self.source.write,
        }
    }

    /// Makes the waiting calls of one direction check their stop conditions.
    fn interrupt_calls(&self, direction: Direction) {
        CriticalSection::enter().update_queue(&self.readiness(direction).waiters, |queue| {
            queue.wake_all(0);
            queue.wake_watchers();
        });
        if direction == Direction::Write {
            self.write_lock.interrupt_waiters();
        }
    }

    pub(super) fn interrupt_all_calls(&self) {
        self.interrupt_calls(Direction::Read);
        self.interrupt_calls(Direction::Write);
    }

    /// Makes every call repeat its attempt, including one that is about to enqueue.
    pub(super) fn force_retry(&self) {
        CriticalSection::enter().wake_all(self.source.notify_all());
    }

    #[inline]
    pub(super) fn deadline(&self, direction: Direction) -> Nanos {
        self.deadlines[direction as usize].load(Relaxed)
    }

    /// A later deadline wakes no waiter: each reads it when its previous deadline expires.
    pub(crate) fn set_deadline(&self, direction: Direction, deadline: Option<Instant>) {
        let deadline = deadline.map_or(NEVER, clock::at);
        if deadline < self.deadlines[direction as usize].swap(deadline, Relaxed) {
            self.interrupt_calls(direction);
        }
    }

    #[inline]
    pub(crate) fn timeout(&self, direction: Direction) -> Option<Duration> {
        Some(self.timeouts[direction as usize].load(Relaxed)).filter(|&nanos| nanos != NEVER).map(Duration::from_nanos)
    }

    pub(crate) fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "`timeout` is 0; pass `None` for no timeout"));
        }
        self.timeouts[direction as usize]
            .store(timeout.map_or(NEVER, |timeout| clock::span(timeout).min(NEVER - 1)), Relaxed);
        Ok(())
    }

    /// Runs `update` under the list's lock, and interrupts the waiting calls if it marked the first entry as cancelled.
    pub(super) fn update_cancel_list<R>(&self, update: impl FnOnce(&mut CancelList) -> R) -> R {
        let section = CriticalSection::enter();
        let mut guard = self.cancel_list.lock();
        let cancel_list = guard.get_or_insert_default();
        let (was_cancelled, result) = (self.is_cancelled(), update(cancel_list));
        let is_cancelled = cancel_list.get_first_cancelled().is_some();
        self.is_cancelled.store(is_cancelled, Relaxed);
        drop((guard, section));
        if is_cancelled && !was_cancelled {
            self.interrupt_all_calls();
        }
        result
    }

    #[cold]
    pub(super) fn get_cancel_error(&self) -> Option<context::Error> {
        self.update_cancel_list(|list| list.get_first_cancelled().cloned()).as_ref().and_then(Context::err)
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_nonblocking(&self) -> bool {
        self.is_nonblocking.load(Relaxed)
    }

    pub(crate) fn set_nonblocking(&self, nonblocking: bool) {
        self.is_nonblocking.store(nonblocking, Relaxed);
    }

    #[inline]
    pub(crate) fn has_fd_escaped(&self) -> bool {
        self.has_fd_escaped.load(Relaxed)
    }

    pub(crate) fn mark_fd_escaped(&self) {
        self.has_fd_escaped.store(true, Relaxed);
    }

    /// Takes note if a TCP read of up to `capacity` bytes, which began at `event_count`, was short. Returns `result`.
    #[inline]
    pub(super) fn record_tcp_read(
        &self,
        result: io::Result<usize>,
        capacity: usize,
        event_count: u64,
    ) -> io::Result<usize> {
        if matches!(result, Ok(byte_count) if (1..capacity).contains(&byte_count)) {
            self.drained_at.store(event_count, Relaxed);
        }
        result
    }

    pub(super) fn clear_drained(&self) {
        self.drained_at.store(NOT_DRAINED, Relaxed);
    }

    /// Whether a TCP socket is registered, and has no data except what an event will report.
    ///
    /// A short read empties the socket, and whatever comes later is an event. The exceptions are an end of stream, an
    /// error or urgent data, whose event either is still to be counted or has marked the source; and options such as
    /// kernel TLS, which only code that has had the descriptor can set.
    #[inline]
    pub(super) fn is_drained(&self, event_count: u64) -> bool {
        self.drained_at.load(Relaxed) == event_count
            && self.registration.is_registered()
            && !self.source.had_exceptional_event.load(Relaxed)
            && !self.has_fd_escaped()
    }
}

impl Drop for IoState {
    fn drop(&mut self) {
        let _section = CriticalSection::enter();
        SOURCE_POOL.release_source(sched::get_shard_hint(), self.source);
    }
}
