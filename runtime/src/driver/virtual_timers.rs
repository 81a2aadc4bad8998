//! The heap that takes the timers of a test in virtual time, in place of a P's.

use super::timer_heap::{Action, Key, Timers};
use crate::sys::clock::Nanos;
use std::cell::Cell;

thread_local! {
    /// Set together with the caller's `VirtualClock`.
    pub(crate) static VIRTUAL_TIMERS: Cell<Option<&'static dyn VirtualTimers>> = const { Cell::new(None) };
}

pub(crate) trait VirtualTimers {
    /// # Safety
    /// As for [`Timers::insert`].
    unsafe fn arm(&'static self, deadline: Nanos, action: Action) -> (&'static Timers, Key);
}
