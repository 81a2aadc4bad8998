//! Timers that can be stopped and reset.

use super::timer_core::{Job, TimerCore};
use crate::chan::{self, Receiver, Schedule};
use crate::sys::clock;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// One event in the future, like Go's `time.Timer`: the time sent on a channel, or a call from [`after_func`].
///
/// A timer dereferences to its [`Receiver`], so it goes straight into a `select!`. The channel never closes, and never
/// holds a value from before a [`stop`](Self::stop) or [`reset`](Self::reset). Dropping the timer and all clones of its
/// receiver stops it.
///
/// ```
/// use runtime::{chan, select, time::Timer};
/// use std::time::Duration;
///
/// let (_client, requests) = chan::bounded::<String>(0);
/// let idle_timeout = Duration::from_millis(2);
/// let idle = Timer::new(idle_timeout);
/// loop {
///     select! {
///         recv(requests) -> _request => _ = idle.reset(idle_timeout),
///         recv(idle) -> _ => break,
///     }
/// }
/// ```
pub struct Timer {
    /// Set for a timer that calls a function. Any other timer is just its channel.
    core: Option<Arc<TimerCore>>,
    receiver: Receiver<Instant>,
}

impl Timer {
    /// A timer that sends the time after `delay`.
    pub fn new(delay: Duration) -> Timer {
        Timer { core: None, receiver: chan::after(delay) }
    }

    /// Keeps the timer from firing. Returns false if it had been stopped, its value had been received, or its function
    /// had been started. It does not wait for that function.
    pub fn stop(&self) -> bool {
        match &self.core {
            Some(core) => core.reschedule(None),
            None => self.receiver.reschedule(Schedule::STOPPED),
        }
    }

    /// Makes the timer fire after `delay` from now, and not before. Returns what [`stop`](Self::stop) would have.
    ///
    /// This also restarts a timer that has fired, except one from [`after_func`], whose function is consumed.
    pub fn reset(&self, delay: Duration) -> bool {
        match &self.core {
            Some(core) => core.reschedule(Some(delay)),
            None => self.receiver.reschedule(Schedule::once(clock::after(delay))),
        }
    }

    #[track_caller]
    fn with_job(delay: Duration, job: Job) -> Timer {
        Timer { core: Some(TimerCore::start(delay, job)), receiver: chan::never() }
    }
}

super::impl_receiver_access!(Timer);

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(core) = &self.core {
            core.release_handle();
        }
    }
}

/// Runs `f` as a new task after `delay`, like Go's `time.AfterFunc`. A panic in `f` ends the process, as with
/// [`go`](crate::go).
///
/// The timer can stop or move the call, and dropping it does neither. Its receiver never gets a value. `f` runs once at
/// most: to have [`Timer::reset`] run it again, use [`after_func_reusable`].
///
/// ```
/// use std::time::Duration;
///
/// let warning = runtime::time::after_func(Duration::from_secs(60), || eprintln!("this is taking long"));
/// assert!(warning.stop());
/// ```
///
/// ```compile_fail,E0373
/// let local = 1;
/// runtime::time::after_func(std::time::Duration::ZERO, || println!("{local}"));
/// ```
#[track_caller]
pub fn after_func<F: FnOnce() + Send + 'static>(delay: Duration, f: F) -> Timer {
    Timer::with_job(delay, Job::Once(Box::new(f)))
}

/// Like [`after_func`], but resetting the timer after it has fired runs `f` again, even if the last call still runs.
#[track_caller]
pub fn after_func_reusable<F: Fn() + Send + Sync + 'static>(delay: Duration, f: F) -> Timer {
    Timer::with_job(delay, Job::Reusable(Arc::new(f)))
}
