//! The retry loop that turns a non-blocking system call into a future's poll.
//!
//! A future waits as a [watcher](crate::driver::readiness), and holds no [`FdRef`] between polls. So one that is dropped, or
//! is not polled again, delays neither another waiter nor `close`.

use super::async_call::{AsyncCall, CallState, PollState};
use super::cancel_scope::{CANCELLED, CancelScope};
use super::descriptor::{Descriptor, FdRef};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::{self, NEVER, Nanos};
use crate::sys::fd::{self, Direction};
use crate::tuning::MAX_READY_POLLS;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::task::{Context, Poll};

impl<T: AsFd> Descriptor<T> {
    /// Repeats `attempt`, which also gets the event count that was read before it, until it returns anything but
    /// `Interrupted`. On `WouldBlock`, arranges a wakeup.
    #[inline]
    pub(crate) fn poll_call<R>(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        direction: Direction,
        attempt: impl FnMut(&FdRef<'_, T>, u64) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let PollState { calls, ready_count } = &self.poll_state;
        let previous_count = ready_count.load(Relaxed);
        ready_count.store(0, Relaxed);
        if previous_count >= MAX_READY_POLLS {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let (mut new_call, mut shared_call, slot) = (AsyncCall::default(), None, &calls[direction as usize]);
        let is_shared = matches!(state, CallState::Shared);
        let call = match state {
            CallState::Own(call) => call,
            CallState::Shared => {
                shared_call = slot.take();
                shared_call.as_deref_mut().unwrap_or(&mut new_call)
            }
        };
        let poll =
            self.get().map_or_else(|error| Poll::Ready(Err(error)), |fd| call.poll(&fd, context, direction, attempt));
        if poll.is_ready() {
            call.finish();
            ready_count.store(previous_count + 1, Relaxed);
        } else if is_shared && shared_call.is_none() {
            shared_call = Some(Box::new(new_call));
        }
        if shared_call.is_some() {
            slot.store(shared_call);
        }
        poll
    }

    /// As [`Descriptor::poll_call`], for an attempt that needs only the value.
    #[inline]
    pub(crate) fn poll_with<R>(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        direction: Direction,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.poll_call(state, context, direction, |fd_ref, _| attempt(fd_ref))
    }

    /// Asks the kernel, because an event tells only that the descriptor was ready at some time.
    pub(crate) fn poll_ready(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        direction: Direction,
    ) -> Poll<io::Result<()>> {
        self.poll_call(state, context, direction, |fd_ref, _| {
            if !fd::is_ready(fd_ref.as_fd(), direction)? {
                return Err(ErrorKind::WouldBlock.into());
            }
            if direction == Direction::Read {
                // The event may not have been polled yet, and the next read must not wait for it.
                fd_ref.io_state().clear_drained();
            }
            Ok(())
        })
    }

    /// As [`FdRef::read_tcp`].
    #[inline]
    pub(crate) fn poll_read_tcp(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        capacity: usize,
        mut read: impl FnMut(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.poll_call(state, context, Direction::Read, |fd_ref, event_count| {
            let io_state = fd_ref.io_state();
            // A timeout or a cancellation is reported only after a system call.
            if io_state.is_drained(event_count)
                && io_state.timeout(Direction::Read).is_none()
                && !CancelScope::is_current_cancelled()
            {
                return Err(ErrorKind::WouldBlock.into());
            }
            io_state.record_tcp_read(read(fd_ref), capacity, event_count)
        })
    }

    /// Makes one successful `write`, but not between the parts of a blocking one.
    #[inline]
    pub(crate) fn poll_write(
        &self,
        state: CallState<'_>,
        context: &mut Context<'_>,
        mut write: impl FnMut(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.poll_call(state, context, Direction::Write, |fd_ref, _| {
            let _guard = fd_ref.io_state().write_lock.lock_or_request_event().ok_or(ErrorKind::WouldBlock)?;
            write(fd_ref)
        })
    }
}

impl AsyncCall {
    #[inline]
    fn poll<T: AsFd, R>(
        &mut self,
        fd_ref: &FdRef<'_, T>,
        context: &Context<'_>,
        direction: Direction,
        mut attempt: impl FnMut(&FdRef<'_, T>, u64) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let readiness = fd_ref.io_state().readiness(direction);
        loop {
            let deadline = fd_ref.check_stop_conditions(direction)?;
            let event_count = readiness.event_count();
            match attempt(fd_ref, event_count) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if self.try_wait(fd_ref, context, direction, event_count, deadline)? {
                        return Poll::Pending;
                    }
                }
                result => return Poll::Ready(result),
            }
        }
    }

    /// Arranges a wakeup. Returns false if `event_count` or a stop condition has changed, and fails if the call must not wait.
    fn try_wait<T: AsFd>(
        &mut self,
        fd_ref: &FdRef<'_, T>,
        context: &Context<'_>,
        direction: Direction,
        event_count: u64,
        deadline: Nanos,
    ) -> io::Result<bool> {
        let io_state = fd_ref.io_state();
        let mut get_start = || *self.started_at.get_or_insert_with(clock::get_timer_time);
        let timeout_at =
            io_state.timeout(direction).map_or(NEVER, |limit| get_start().saturating_add(clock::span(limit)));
        if clock::has_passed(timeout_at) {
            return Err(ErrorKind::WouldBlock.into());
        }
        if CancelScope::is_current_cancelled() {
            return Err(CANCELLED.into());
        }
        let wake_at = deadline.min(timeout_at).min(fd_ref.get_retry_time(direction, get_start));
        self.cancel_hooks = fd_ref.watch_cancel_scope();
        // A watcher that is still in the list has missed neither an event nor an interruption.
        if self.wait.try_continue(context.waker(), wake_at) {
            return Ok(true);
        }
        fd_ref.ensure_registered()?;
        io_state.registration.count_wait(io_state.source);
        let readiness = io_state.readiness(direction);
        let may_wait = || readiness.event_count() == event_count && fd_ref.may_wait_until(direction, deadline);
        Ok(self.wait.start_watching(context.waker(), readiness, wake_at, may_wait))
    }
}
