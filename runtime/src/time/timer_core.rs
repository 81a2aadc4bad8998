//! The state of a timer that runs a function as a new task.
//!
//! A callback that left the heap before it could be cancelled acts on the deadline that it finds under the lock, so a
//! timer never fires early or after it has been stopped.
//!
//! Dropping the function is user code, which a callback must not run. So the function leaves the state before a callback
//! can hold the last reference: the last firing moves it to its task, or [`TimerCore::release_handle`] takes it.

use crate::driver::timer_heap::{Action, Callback};
use crate::sched::{self, CriticalSection, TimerId};
use crate::spawn::go_from;
use crate::sys::clock::{self, NEVER, Nanos};
use crate::task::TestContext;
use crate::util::spin_lock::SpinLock;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

pub(super) struct TimerCore {
    state: SpinLock<State>,
    site: &'static Location<'static>,
    test: Option<&'static TestContext>,
}

struct State {
    /// `None` while the timer is stopped.
    deadline: Option<Nanos>,
    heap_entry: Option<TimerId>,
    job: Option<Job>,
    /// Whether the `Timer` exists, and so can reschedule the job.
    has_handle: bool,
}

pub(super) enum Job {
    Once(Box<dyn FnOnce() + Send>),
    Reusable(Arc<dyn Fn() + Send + Sync>),
}

impl TimerCore {
    /// The caller must call [`release_handle`](TimerCore::release_handle) before it drops the result.
    #[track_caller]
    pub(super) fn start(delay: Duration, job: Job) -> Arc<TimerCore> {
        sched::start();
        let state = SpinLock::new(State { deadline: None, heap_entry: None, job: Some(job), has_handle: true });
        let core = Arc::new(TimerCore { state, site: Location::caller(), test: TestContext::get_current() });
        core.reschedule(Some(delay));
        core
    }

    /// Schedules the job after `delay`, or stops the timer. Returns whether the job was scheduled.
    pub(super) fn reschedule(self: &Arc<Self>, delay: Option<Duration>) -> bool {
        // A zero delay needs no clock read.
        let deadline = delay.map(|delay| if delay.is_zero() { 0 } else { clock::after(delay) });
        let section = CriticalSection::enter();
        let mut state = self.state.lock();
        let was_scheduled = state.deadline.is_some();
        state.stop(&section);
        if state.job.is_some() {
            state.deadline = deadline;
        }
        if let Some(deadline) = state.deadline.filter(|&deadline| deadline != NEVER) {
            // SAFETY: `Action::Call` has no safety conditions.
            state.heap_entry = Some(unsafe { section.arm_timer(deadline, Action::Call(self.clone().into())) });
        }
        was_scheduled
    }

    /// Records that the timer will not be rescheduled, and drops the job if it cannot run any more.
    pub(super) fn release_handle(self: &Arc<Self>) {
        // Without a heap entry, the caller holds the last reference, and drops the job with it.
        if Arc::strong_count(self) == 1 {
            return;
        }
        let section = CriticalSection::enter();
        let mut state = self.state.lock();
        state.has_handle = false;
        let unused_job = if state.heap_entry.is_none() { state.job.take() } else { None };
        drop(state);
        drop(section);
        drop(unused_job);
    }
}

impl State {
    fn stop(&mut self, section: &CriticalSection) {
        self.deadline = None;
        if let Some(entry) = self.heap_entry.take() {
            section.cancel_timer(entry);
        }
    }
}

impl Callback for TimerCore {
    fn fire(self: Arc<Self>, now: Nanos) {
        let section = CriticalSection::enter();
        let mut state = self.state.lock();
        if state.deadline.is_none_or(|deadline| deadline > now) {
            return;
        }
        state.stop(&section);
        let job = match &state.job {
            Some(Job::Reusable(f)) if state.has_handle => Some(Job::Reusable(f.clone())),
            _ => state.job.take(),
        };
        if let Some(job) = job {
            let _guard = TestContext::spawn_into(self.test);
            go_from(self.site, move || job.run());
        }
    }
}

impl Job {
    fn run(self) {
        match self {
            Job::Once(f) => f(),
            Job::Reusable(f) => f(),
        }
    }
}
