//! The retry loop that turns a non-blocking system call into one that parks its task, or blocks its external thread.

use super::cancel_scope::{CANCELLED, CancelScope};
use super::descriptor::FdRef;
use super::write_lock::WriteGuard;
use crate::driver::readiness::{Readiness, ReadinessQueue};
use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND, NEVER, Nanos};
use crate::sys::fd::{self, Direction};
use crate::task::WaitReason;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsFd;

const INITIAL_BACKOFF: Nanos = 50 * MICROSECOND;
/// With 5 ms, one sender to a stalled receiver keeps a debug build's process at a tenth of a CPU.
const MAX_BACKOFF: Nanos = 50 * MILLISECOND;

/// When to make the next attempt after `WouldBlock`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RetryPolicy {
    OnEvent,
    /// As `OnEvent`. The first attempt also waits for an event, if the socket is known to be drained.
    OnEventIfDrained,
    Backoff,
}

impl<T: AsFd> FdRef<'_, T> {
    /// Repeats `attempt` until it returns anything but `WouldBlock` or `Interrupted`, or the call must stop.
    #[inline]
    pub(crate) fn retry<R>(&self, direction: Direction, mut attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        Call::begin(self, direction).retry(RetryPolicy::OnEvent, |value, _| attempt(value))
    }

    /// As [`FdRef::retry`], with exponential backoff, for a write whose condition has no kernel event.
    pub(crate) fn retry_with_backoff<R>(&self, mut attempt: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        Call::begin(self, Direction::Write).retry(RetryPolicy::Backoff, |value, _| attempt(value))
    }

    /// Reads up to `capacity` bytes from a TCP socket. After a short read, the next one waits without a system call.
    #[inline]
    pub(crate) fn read_tcp(&self, capacity: usize, mut read: impl FnMut(&T) -> io::Result<usize>) -> io::Result<usize> {
        Call::begin(self, Direction::Read).retry(RetryPolicy::OnEventIfDrained, |value, event_count| {
            self.io_state().record_tcp_read(read(value), capacity, event_count)
        })
    }

    /// Writes `length` bytes with no other such write in between, or as many as it can before it must stop. `write_from`
    /// gets the offset of the first unwritten byte.
    #[inline]
    pub(crate) fn write_whole(
        &self,
        length: usize,
        mut write_from: impl FnMut(&T, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut call = Call::begin(self, Direction::Write);
        let needs_lock = !self.is_exclusive() && !self.io_state().is_nonblocking();
        let _guard = if needs_lock { Some(call.lock_writes()?) } else { None };
        let mut offset = 0;
        let result = call.retry(RetryPolicy::OnEvent, |value, _| {
            loop {
                let byte_count = write_from(value, offset)?;
                offset += byte_count;
                if offset == length || byte_count == 0 {
                    return Ok(offset);
                }
            }
        });
        if offset > 0 { Ok(offset) } else { result }
    }

    /// As [`FdRef::write_whole`], for the first [`fd::MAX_BUFFERS`] of `buffers`. `write` gets the unwritten part.
    pub(crate) fn write_whole_vectored(
        &self,
        buffers: &[IoSlice<'_>],
        mut write: impl FnMut(&T, &[IoSlice<'_>]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let buffers = &buffers[..buffers.len().min(fd::MAX_BUFFERS)];
        self.write_whole(buffers.iter().map(|buffer| buffer.len()).sum(), |value, offset| {
            if offset == 0 {
                return write(value, buffers);
            }
            let mut unwritten: &mut [IoSlice<'_>] = &mut buffers.to_vec();
            IoSlice::advance_slices(&mut unwritten, offset);
            write(value, unwritten)
        })
    }
}

/// One read or write, which may wait several times.
struct Call<'a, T: AsFd> {
    fd_ref: &'a FdRef<'a, T>,
    direction: Direction,
    /// When the descriptor's timeout expires. It starts at the first wait.
    timeout_at: Option<Nanos>,
    /// The time of the first wait, for a write on a Unix socket.
    unix_write_started_at: Option<Nanos>,
}

impl<'a, T: AsFd> Call<'a, T> {
    #[inline]
    fn begin(fd_ref: &'a FdRef<'a, T>, direction: Direction) -> Call<'a, T> {
        // A task whose descriptor is always ready yields here, when its time slice is over.
        drop(CriticalSection::enter());
        Call { fd_ref, direction, timeout_at: None, unix_write_started_at: None }
    }

    /// `attempt` also gets the event count that was read before it.
    #[inline]
    fn retry<R>(&mut self, policy: RetryPolicy, mut attempt: impl FnMut(&T, u64) -> io::Result<R>) -> io::Result<R> {
        let (fd_ref, io_state) = (self.fd_ref, self.fd_ref.io_state());
        let readiness = io_state.readiness(self.direction);
        let mut deadline = self.fd_ref.check_stop_conditions(self.direction)?;
        let mut event_count = readiness.event_count();
        let mut wakeup: Option<WakeupGuard<'_, T>> = None;

        if policy == RetryPolicy::OnEventIfDrained && io_state.is_drained(event_count) && !io_state.is_nonblocking() {
            // Data may have arrived whose event is not yet polled. So a timeout is reported only after an attempt.
            if self.wait_for_event(event_count, deadline, &mut wakeup) != WaitResult::TimedOut {
                deadline = self.fd_ref.check_stop_conditions(self.direction)?;
            }
            event_count = readiness.event_count();
        }
        let mut backoff = INITIAL_BACKOFF;
        loop {
            let result = attempt(fd_ref, event_count);
            drop(wakeup.take());
            match result {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && !io_state.is_nonblocking() => {
                    let timeout_at = self.start_timeout();
                    if clock::has_passed(timeout_at) {
                        return Err(error);
                    } else if CancelScope::is_current_cancelled() {
                        return Err(CANCELLED.into());
                    } else if policy == RetryPolicy::Backoff {
                        CriticalSection::enter()
                            .sleep_until(deadline.min(timeout_at).min(clock::get_timer_time() + backoff));
                        backoff = MAX_BACKOFF.min(2 * backoff);
                    } else {
                        fd_ref.ensure_registered()?;
                        self.wait_for_event(event_count, deadline, &mut wakeup);
                    }
                }
                result => {
                    let has_waited = self.timeout_at.is_some();
                    if self.direction == Direction::Read && !has_waited {
                        CriticalSection::enter().yield_if_contended();
                    }
                    return result;
                }
            }
            deadline = self.fd_ref.check_stop_conditions(self.direction)?;
            event_count = readiness.event_count();
        }
    }

    #[inline]
    fn lock_writes(&mut self) -> io::Result<WriteGuard<'a>> {
        let write_lock = &self.fd_ref.io_state().write_lock;
        loop {
            if let Some(guard) = write_lock.try_lock() {
                return Ok(guard);
            }
            let deadline = self.fd_ref.check_stop_conditions(self.direction)?;
            let timeout_at = self.start_timeout();
            if clock::has_passed(timeout_at) {
                return Err(ErrorKind::WouldBlock.into());
            }
            if CancelScope::is_current_cancelled() {
                return Err(CANCELLED.into());
            }
            let _hooks = self.fd_ref.watch_cancel_scope();
            if let Some(guard) =
                write_lock.lock_until(deadline.min(timeout_at), || self.fd_ref.may_wait_until(self.direction, deadline))
            {
                return Ok(guard);
            }
        }
    }

    /// Starts the timeout unless it is running, and returns when it expires.
    #[inline]
    fn start_timeout(&mut self) -> Nanos {
        let io_state = self.fd_ref.io_state();
        *self.timeout_at.get_or_insert_with(|| io_state.timeout(self.direction).map_or(NEVER, clock::after))
    }

    /// Waits, unless `event_count` or a stop condition has changed. If it is woken, it sets `wakeup`.
    fn wait_for_event(
        &mut self,
        event_count: u64,
        deadline: Nanos,
        wakeup: &mut Option<WakeupGuard<'a, T>>,
    ) -> WaitResult {
        let (fd_ref, direction) = (self.fd_ref, self.direction);
        let readiness = fd_ref.io_state().readiness(direction);
        let reason = if direction == Direction::Read { WaitReason::IoRead } else { WaitReason::IoWrite };
        let retry_at =
            fd_ref.get_retry_time(direction, || *self.unix_write_started_at.get_or_insert_with(clock::get_timer_time));
        let wake_at = deadline.min(self.start_timeout()).min(retry_at);
        fd_ref.io_state().registration.count_wait(fd_ref.io_state().source);
        let _hooks = self.fd_ref.watch_cancel_scope();
        let validate = |_: &mut ReadinessQueue<'_>| {
            let is_unchanged =
                readiness.event_count() == event_count && self.fd_ref.may_wait_until(self.direction, deadline);
            is_unchanged.then_some(Enqueue::Back(event_count))
        };
        let result = CriticalSection::enter().wait_on_queue(&readiness.waiters, reason, wake_at, validate, |_| ());
        if let WaitResult::Woken(_) = result {
            *wakeup = Some(WakeupGuard { fd_ref, direction, readiness });
        }
        result
    }
}

/// A woken waiter's duty to [pass its event on](crate::driver::readiness). Dropping it does so, also after an error or a
/// panic.
struct WakeupGuard<'a, T: AsFd> {
    fd_ref: &'a FdRef<'a, T>,
    direction: Direction,
    readiness: &'a Readiness,
}

impl<T: AsFd> Drop for WakeupGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // The attempt's result does not tell whether the descriptor is still ready: a success may have drained it, and
        // the closure of a `read_with` may refuse what another waiter would take.
        if self.readiness.has_stale_waiters() && fd::is_ready(self.fd_ref.as_fd(), self.direction).unwrap_or(true) {
            CriticalSection::enter().wake_all(self.readiness.wake_stale_waiter());
        }
    }
}
