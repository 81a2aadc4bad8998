//! The retry loop of a call on one descriptor.
//!
//! # Deferred checks
//!
//! A wait depends on three facts that only the kernel has, at a system call each: `O_NONBLOCK`, the socket's timeout, and
//! whether the number's present file is registered. A cache of them would be wrong after a change through a duplicate, in
//! another process or by a raw system call.
//!
//! So if the previous wait was short, a call parks without those checks, and makes them only if no event has come within
//! [`MAX_CHECK_DELAY`]. **No result depends on a hint:** data comes from a real attempt, and an error only after the
//! checks. If the facts had changed, the call behaves as if its thread had been descheduled for that long before it, and
//! the number stops deferring. On the same terms, a read that follows a short read on TCP omits its first attempt.

use super::caller::{self, Caller, EventRoute, RETRY_INTERVAL, Subscription, WaitOutcome};
use super::flags::{DEFERS_CHECKS, HAS_WAITED, IS_PROTOCOL_KNOWN, NEVER_DEFERS_CHECKS, SHORT_READ_DRAINS};
use super::query;
use crate::driver::fd_table::{self, FdEntry};
use crate::driver::readiness::Readiness;
use crate::interpose::interrupt::Restart;
use crate::sched::{self, CriticalSection};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND, NEVER, Nanos};
use crate::sys::fd::Direction;
use crate::sys::socket;
use crate::task::WaitReason;
use libc::c_int;
use nix::errno::Errno;

/// The scheduler's time slice, so a delay of this length can happen to any call.
const MAX_CHECK_DELAY: Nanos = 10 * MILLISECOND;
/// One deferring wait in this many, by event count, checks whether the descriptor belongs in another shard.
const SHARD_CHECK_INTERVAL: u64 = 4;
const INITIAL_BACKOFF: Nanos = 50 * MICROSECOND;

pub(super) struct Call<'a> {
    caller: Caller<'a>,
    pub(super) fd: c_int,
    pub(super) entry: &'static FdEntry,
    generation: u32,
    direction: Direction,
    reason: WaitReason,
    /// The count before the last attempt.
    event_count: u64,
    /// The time of the first wait.
    started_at: Option<Nanos>,
    /// `None` until it has been read from the descriptor.
    timeout: Option<Nanos>,
    /// `None` if the timeout decides.
    restart: Option<Restart>,
    checks: Checks,
    /// Whether the call was woken, and has not [passed the event on](crate::driver::readiness).
    owes_wakeup: bool,
    /// If set, no event reports that the call can proceed, and the next wait is a sleep of this length.
    backoff: Option<Nanos>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Checks {
    Deferred,
    /// The call has waited for [`MAX_CHECK_DELAY`] without them.
    Overdue,
    Immediate,
}

impl<'a> Call<'a> {
    /// A call that obeys `O_NONBLOCK` and the socket's timeout. `None` if `fd` is out of range.
    #[inline]
    pub(super) fn begin(caller: Caller<'a>, fd: c_int, direction: Direction) -> Option<Call<'a>> {
        let entry = fd_table::get_or_create_entry(fd)?;
        let state = entry.load_state();
        let defers_checks = state.has_any(DEFERS_CHECKS[direction as usize]) && state.shard().is_some();
        Some(Call {
            caller,
            fd,
            entry,
            generation: state.generation(),
            direction,
            reason: if direction == Direction::Read { WaitReason::IoRead } else { WaitReason::IoWrite },
            event_count: 0,
            started_at: None,
            timeout: None,
            restart: None,
            checks: if defers_checks { Checks::Deferred } else { Checks::Immediate },
            owes_wakeup: false,
            backoff: None,
        })
    }

    /// Makes the call ignore the descriptor's settings.
    pub(super) fn set_timeout(&mut self, timeout: Nanos, restart: Restart) {
        (self.timeout, self.restart) = (Some(timeout), Some(restart));
    }

    pub(super) fn set_reason(&mut self, reason: WaitReason) {
        self.reason = reason;
    }

    /// Makes the call sleep between attempts, for a condition that has no event.
    pub(super) fn use_backoff(&mut self) {
        (self.backoff, self.checks) = (Some(INITIAL_BACKOFF), Checks::Immediate);
    }

    /// Whether a wait has read a timeout from the socket.
    pub(super) fn has_timeout(&self) -> bool {
        self.timeout.is_some_and(|timeout| timeout != 0 && timeout != NEVER)
    }

    pub(super) fn restart_timeout(&mut self) {
        self.started_at = None;
    }

    /// A signal ends a call that has made progress, even with `SA_RESTART`.
    pub(super) fn record_progress(&mut self) {
        self.restart = Some(Restart::Never);
    }

    #[inline]
    fn readiness(&self) -> &'static Readiness {
        match self.direction {
            Direction::Read => &self.entry.source.read,
            Direction::Write => &self.entry.source.write,
        }
    }

    /// Repeats `attempt` until it returns anything but `EAGAIN`. Fails with `EAGAIN` if the descriptor is non-blocking or
    /// the timeout expires. As in the kernel, a signal fails the call only if one more attempt would still wait.
    #[inline]
    pub(super) fn retry<T>(&mut self, mut attempt: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
        let mut is_interrupted = false;
        loop {
            self.event_count = self.readiness().event_count();
            let result = self.check_generation().and_then(|()| attempt());
            self.pass_event_on();
            match result {
                Err(Errno::EAGAIN) if is_interrupted => return Err(Errno::EINTR),
                Err(Errno::EAGAIN) => match self.wait() {
                    Err(Errno::EINTR) => is_interrupted = true,
                    result => result?,
                },
                result => return result,
            }
        }
    }

    /// As [`Call::retry`], for a receive. `attempt` gets a flag to add: `MSG_DONTWAIT`, or 0 if the socket is shut down for
    /// reading. On such a datagram socket only a blocking call returns 0.
    #[inline]
    pub(super) fn retry_receive<T>(&mut self, mut attempt: impl FnMut(c_int) -> Result<T, Errno>) -> Result<T, Errno> {
        let (fd, source) = (self.fd, &self.entry.source);
        let is_shut_down = || query::poll_now(fd, libc::POLLRDHUP) & libc::POLLRDHUP != 0;
        let result = self.retry(|| match attempt(libc::MSG_DONTWAIT) {
            Err(Errno::EAGAIN) if source.had_exceptional_event.load(Relaxed) && is_shut_down() => attempt(0),
            result => result,
        });
        match result {
            // The timeout may have expired before the event was polled.
            Err(Errno::EAGAIN) if self.has_timeout() && is_shut_down() => attempt(0),
            result => result,
        }
    }

    /// As [`Call::retry_receive`], for an `attempt` that consumes up to `capacity` bytes.
    #[inline]
    pub(super) fn retry_read(
        &mut self,
        capacity: usize,
        mut attempt: impl FnMut(c_int) -> Result<usize, Errno>,
    ) -> Result<usize, Errno> {
        let entry = self.entry;
        self.event_count = self.readiness().event_count();
        let is_drained = self.checks == Checks::Deferred
            && entry.drained_at.load(Relaxed) == self.event_count + 1
            && entry.load_state().has_any(SHORT_READ_DRAINS)
            && !entry.source.had_exceptional_event.load(Relaxed);
        let mut was_event_missed = false;
        if is_drained {
            self.wait_without_checks();
            was_event_missed = self.checks == Checks::Overdue && self.readiness().event_count() == self.event_count;
        }
        let byte_count = self.retry_receive(|wait_flag| {
            let result = attempt(wait_flag);
            was_event_missed &= result != Err(Errno::EAGAIN);
            result
        })?;
        if was_event_missed {
            entry.clear_flags(SHORT_READ_DRAINS);
        }
        entry.drained_at.store(if (1..capacity).contains(&byte_count) { self.event_count + 1 } else { 0 }, Relaxed);
        Ok(byte_count)
    }

    /// Parks until `condition`, which another call makes true before it notifies `readiness`. The listener's write queue
    /// has no events but those of a close.
    pub(super) fn wait_on_listener(
        &mut self,
        readiness: &Readiness,
        condition: impl Fn() -> bool,
    ) -> Result<(), Errno> {
        loop {
            let subscriptions =
                [readiness, &self.entry.source.write].map(|queue| Subscription::new(queue, queue.event_count()));
            if condition() {
                return Ok(());
            }
            self.entry.set_flags(self.generation, HAS_WAITED).ok_or(Errno::EBADF)?;
            let deadline = self.get_deadline()?;
            self.caller.wait(&subscriptions, self.reason, deadline, caller::get_restart(deadline))?;
        }
    }

    #[inline]
    fn check_generation(&self) -> Result<(), Errno> {
        (self.entry.load_state().generation() == self.generation).ok_or(Errno::EBADF)
    }

    #[inline]
    fn pass_event_on(&mut self) {
        let readiness = self.readiness();
        if self.owes_wakeup && readiness.has_stale_waiters() && query::check_ready(self.fd, self.direction).is_ok() {
            CriticalSection::enter().wake_all(readiness.wake_stale_waiter());
        }
        self.owes_wakeup = false;
    }

    #[inline]
    fn wait(&mut self) -> Result<(), Errno> {
        if self.checks == Checks::Deferred {
            self.wait_without_checks();
            return Ok(());
        }
        let deadline = self.get_deadline()?;
        let restart = self.restart.unwrap_or(caller::get_restart(deadline));
        if let Some(backoff) = self.backoff {
            self.backoff = Some(RETRY_INTERVAL.min(2 * backoff));
            return self
                .caller
                .wait(&[], self.reason, deadline.min(clock::get_timer_time() + backoff), restart)
                .map(drop);
        }
        let route = EventRoute::open(self.fd, self.entry, self.generation, query::get_poll_events(self.direction));
        self.check_generation()?;
        let mut wake_at = route.limit_deadline(deadline);
        if self.direction == Direction::Write && query::is_unix_socket(self.fd) {
            wake_at =
                wake_at.min(socket::get_unix_write_retry_time(self.started_at.unwrap_or_else(clock::get_timer_time)));
        }
        if self.park(wake_at, restart)? == WaitOutcome::Notified
            && let EventRoute::Netpoller = route
        {
            self.allow_deferring();
        }
        Ok(())
    }

    #[inline]
    fn park(&mut self, deadline: Nanos, restart: Restart) -> Result<WaitOutcome, Errno> {
        let subscription = Subscription::new(self.readiness(), self.event_count);
        let outcome = self.caller.wait(&[subscription], self.reason, deadline, restart)?;
        self.owes_wakeup = outcome == WaitOutcome::Notified;
        Ok(outcome)
    }

    /// A signal or a context that ends this wait also ends the next one, which has made the checks.
    #[inline]
    fn wait_without_checks(&mut self) {
        let started_at = *self.started_at.get_or_insert_with(clock::get_timer_time);
        if self.event_count.is_multiple_of(SHARD_CHECK_INTERVAL)
            && let shard @ Some(_) = self.entry.load_state().shard()
            && Some(sched::select_shard(shard)) != shard
        {
            self.checks = Checks::Immediate;
            return;
        }
        match self.park(started_at + MAX_CHECK_DELAY.min(self.timeout.unwrap_or(NEVER)), Restart::Never) {
            Ok(WaitOutcome::Notified) if self.entry.load_state().shard().is_some() => {}
            Ok(WaitOutcome::TimedOut) => {
                self.entry.clear_flags(DEFERS_CHECKS[self.direction as usize]);
                self.checks = Checks::Overdue;
            }
            _ => self.checks = Checks::Immediate,
        }
    }

    /// Fails with `EAGAIN` if the call must not wait any longer.
    fn get_deadline(&mut self) -> Result<Nanos, Errno> {
        let started_at = *self.started_at.get_or_insert_with(clock::get_timer_time);
        let timeout = match self.timeout {
            Some(timeout) => timeout,
            None => self.read_timeout()?,
        };
        self.timeout = Some(timeout);
        let deadline = started_at.saturating_add(timeout);
        if clock::has_passed(deadline) { Err(Errno::EAGAIN) } else { Ok(deadline) }
    }

    /// Returns 0 for a non-blocking descriptor.
    fn read_timeout(&self) -> Result<Nanos, Errno> {
        let is_nonblocking = query::get_status_flags(self.fd)? & libc::O_NONBLOCK != 0;
        let timeout = if is_nonblocking { 0 } else { query::get_timeout(self.fd, self.direction) };
        if timeout < MAX_CHECK_DELAY && self.checks == Checks::Overdue {
            self.entry.set_flags(self.generation, NEVER_DEFERS_CHECKS);
        }
        Ok(timeout)
    }

    /// Call after a wait that made the checks. A long wait would pay for them anyway, and for a second wakeup.
    fn allow_deferring(&self) {
        let state = self.entry.load_state();
        let was_short =
            self.started_at.is_some_and(|started_at| clock::get_timer_time() < started_at + MAX_CHECK_DELAY / 2);
        if !was_short || self.timeout < Some(MAX_CHECK_DELAY) || state.has_any(NEVER_DEFERS_CHECKS) {
            return;
        }
        let mut flags = DEFERS_CHECKS[self.direction as usize] | IS_PROTOCOL_KNOWN | HAS_WAITED;
        if !state.has_any(IS_PROTOCOL_KNOWN)
            && query::get_integer_option(self.fd, libc::SO_PROTOCOL) == Some(libc::IPPROTO_TCP)
            && query::get_integer_option(self.fd, libc::SO_TYPE) == Some(libc::SOCK_STREAM)
        {
            flags |= SHORT_READ_DRAINS;
        }
        self.entry.set_flags(self.generation, flags);
    }
}
