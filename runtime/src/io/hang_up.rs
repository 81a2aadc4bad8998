//! Noticing that a socket's peer has gone, without reading from it.
//!
//! An event is only a hint, since a late one may be for the source's previous descriptor. So the kernel is asked, but only
//! once the source has had an exceptional event.

use super::descriptor::Descriptor;
use crate::future::AsyncWait;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::NEVER;
use crate::sys::fd::Direction;
use crate::sys::socket::{self, HangUp};
use std::os::fd::AsFd;
use std::task::Waker;

impl<T: AsFd> Descriptor<T> {
    /// Returns what the peer has closed, as far as events have shown. Unless that is [`HangUp::Both`], `wait` calls `waker`
    /// at the next event for reading, and the caller should then ask again.
    pub(crate) fn watch_hang_up(&self, wait: &mut AsyncWait, waker: &Waker) -> Option<HangUp> {
        let Ok(fd_ref) = self.get() else { return Some(HangUp::Both) };
        // If this fails, so will the socket's next wait.
        fd_ref.ensure_registered().ok()?;
        let (source, readiness) = (fd_ref.io_state().source, fd_ref.io_state().readiness(Direction::Read));
        loop {
            let event_count = readiness.event_count();
            let hang_up =
                if source.had_exceptional_event.load(Relaxed) { socket::get_hang_up(fd_ref.as_fd()) } else { None };
            if hang_up == Some(HangUp::Both) {
                return hang_up;
            }
            if wait.start_watching(waker, readiness, NEVER, || readiness.event_count() == event_count) {
                return hang_up;
            }
        }
    }
}
