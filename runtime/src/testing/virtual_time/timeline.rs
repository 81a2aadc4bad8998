//! A test's clock and timers, and the *driver* that moves the clock when no task has work.
//!
//! One word holds the count of work (see `task::activity`) and a version, which rises with each unit that begins. Whoever
//! ends the last unit schedules the driver: a real timer that is due at once, so virtual timers fire on a scheduler stack
//! as real ones do.
//!
//! **The clock jumps only while nothing else can run.** The driver holds a unit itself, so no second driver jumps past
//! the timers that it is firing. It jumps only if that unit was the only one, and the word is unchanged after it has
//! delivered the pending events.
//!
//! **No jump is missed.** A driver that ends the last unit schedules another, unless the word stayed as it set it and it
//! found nothing to do. The word's operations are `SeqCst`.

use super::{clock_symbol, outside};
use crate::driver::timer_heap::{Action, CallbackVtable, Key, RawCallback, Timers};
use crate::driver::virtual_timers::{VIRTUAL_TIMERS, VirtualTimers};
use crate::interpose::virtual_waits;
use crate::sched::{CriticalSection, TimerId};
use crate::signal;
use crate::sys::capture::OutputCapture;
use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos, SECOND};
use crate::sys::virtual_clock::VirtualClock;
use crate::task::{Activity, ActivityObserver, TestContext, WaitReason};
use crate::util::spin_lock::SpinLock;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};

const VERSION_UNIT: u64 = 1 << 32;
const COUNT_MASK: u64 = VERSION_UNIT - 1;

/// How long the clock stands still, in total, for threads, child processes and delayed TCP data that are not known to
/// make progress. A new thread or a new wait for a child renews it.
const OUTSIDE_TIMEOUT: Nanos = SECOND;
/// How often the driver checks them.
const RETRY_INTERVAL: Nanos = MILLISECOND;

static DRIVER_VTABLE: CallbackVtable = CallbackVtable {
    // SAFETY: the target is a `&'static Timeline`.
    fire: |target, now| unsafe { target.cast::<Timeline>().as_ref() }.drive(now),
    drop: |_| {},
};

/// It is never freed, as its test is not.
pub(in crate::testing) struct Timeline {
    test: OnceLock<TestContext>,
    clock: VirtualClock,
    timers: Timers,
    work: AtomicU64,
    /// The real timer of the next driver, and its deadline.
    driver_timer: SpinLock<Option<(TimerId, Nanos)>>,
    /// How many tasks wait for a lock, which another test may hold.
    lock_wait_count: AtomicUsize,
    /// How many tasks wait for a descriptor or a child process.
    io_wait_count: AtomicUsize,
    has_used_async_io: AtomicBool,
    /// Whether a wait for a descriptor has begun since the last jump.
    has_new_io_wait: AtomicBool,
    /// What is left of [`OUTSIDE_TIMEOUT`], and the real time of the last check if that decided to wait, or `NEVER`.
    outside_time_left: AtomicU64,
    outside_wait_checked_at: AtomicU64,
}

impl Timeline {
    /// The runtime must have started.
    pub(in crate::testing) fn create(name: &'static str, capture: Option<OutputCapture>) -> &'static Timeline {
        virtual_waits::init();
        let timeline: &Timeline = Box::leak(Box::new(Timeline {
            test: OnceLock::new(),
            clock: clock_symbol::create_clock(),
            timers: Timers::new(),
            work: AtomicU64::new(0),
            driver_timer: SpinLock::new(None),
            lock_wait_count: AtomicUsize::new(0),
            io_wait_count: AtomicUsize::new(0),
            has_used_async_io: AtomicBool::new(false),
            has_new_io_wait: AtomicBool::new(false),
            outside_time_left: AtomicU64::new(OUTSIDE_TIMEOUT),
            outside_wait_checked_at: AtomicU64::new(NEVER),
        }));
        timeline.test.get_or_init(|| TestContext::new(name, capture, Activity::new(timeline)));
        timeline
    }

    pub(in crate::testing) fn get_test(&self) -> &TestContext {
        self.test.get().expect("`create` has set the test")
    }

    /// Ends virtual time. The tasks that remain may serve other tests, so their clock continues at the real rate.
    pub(in crate::testing) fn resume_real_time(&'static self) {
        self.clock.resume(clock::now());
        self.schedule_driver(0);
    }

    /// If every task waits and no timer is left, returns a number that changes when any of them is woken.
    pub(super) fn get_stalled_version(&self) -> Option<u64> {
        let work = self.work.load(SeqCst);
        (work & COUNT_MASK == 0 && self.timers.earliest() == NEVER).then_some(work)
    }

    pub(super) fn may_wait_for_lock(&self) -> bool {
        self.lock_wait_count.load(Relaxed) != 0
    }

    pub(super) fn may_wait_for_io(&self) -> bool {
        self.io_wait_count.load(Relaxed) != 0 || self.has_used_async_io.load(Relaxed)
    }

    pub(super) fn may_wait_for_thread_or_child(&self) -> bool {
        self.get_test().update_state(|state| state.thread_count != 0)
            || (self.may_wait_for_io() && outside::has_child_process())
    }

    /// Has the driver run at the real time `deadline` or earlier.
    fn schedule_driver(&'static self, deadline: Nanos) {
        let section = CriticalSection::enter();
        let mut driver_timer = self.driver_timer.lock();
        if deadline >= driver_timer.map_or(NEVER, |(_, scheduled)| scheduled) {
            return;
        }
        if let Some((timer, _)) = driver_timer.take() {
            section.cancel_timer(timer);
        }
        // The timer is the test's, also if the driver arms it.
        let _owner = TestContext::spawn_into(Some(self.get_test()));
        // SAFETY: any thread may drive a timeline, which is never freed. `Action::Call` has no safety conditions.
        let timer = unsafe {
            section.arm_real_timer(deadline, Action::Call(RawCallback::new(NonNull::from(self).cast(), &DRIVER_VTABLE)))
        };
        *driver_timer = Some((timer, deadline));
    }

    /// A timer's callback.
    fn drive(&'static self, real_time: Nanos) {
        let section = CriticalSection::enter();
        *self.driver_timer.lock() = None;
        let _spawn_guard = TestContext::spawn_into(Some(self.get_test()));
        self.enter();
        let own_work = self.work.fetch_add(VERSION_UNIT + 1, SeqCst).wrapping_add(VERSION_UNIT + 1);

        let is_due = |time: Nanos| self.timers.earliest() <= time;
        let mut next_run = NEVER;
        if own_work & COUNT_MASK == 1 && !self.clock.is_resumed() && !is_due(clock::get_timer_time()) {
            next_run = self.try_jump(own_work, real_time);
        }
        let time = clock::get_timer_time();
        let has_fired = is_due(time);
        self.timers.expire(time, usize::MAX, |wakeup| section.wake(wakeup));
        self.leave();

        let work = self.work.fetch_sub(1, SeqCst);
        let has_new_state = has_fired || work != own_work;
        if self.clock.is_resumed() {
            next_run = self.convert_to_real_time(self.timers.earliest());
        } else if is_due(time) || (work & COUNT_MASK == 1 && has_new_state) {
            next_run = 0;
        }
        self.schedule_driver(next_run);
    }

    /// Moves the clock to the earliest timer, unless an event comes first. Returns the real time of the next attempt.
    fn try_jump(&self, own_work: u64, real_time: Nanos) -> Nanos {
        let has_timers = self.timers.earliest() != NEVER;
        // Before the events are delivered, since whatever has stopped by then has caused its last one.
        if has_timers && self.should_wait_for_outside(real_time) {
            return real_time + RETRY_INTERVAL;
        }
        virtual_waits::wake_changed_futexes();
        if has_timers && self.may_wait_for_io() && !outside::deliver_ready_io() {
            return 0;
        }
        let deadline = self.timers.earliest();
        if deadline != NEVER && self.work.load(SeqCst) == own_work {
            self.has_new_io_wait.store(false, Relaxed);
            self.clock.advance_to(deadline);
        }
        NEVER
    }

    fn should_wait_for_outside(&self, real_time: Nanos) -> bool {
        let thread_ids = self.get_test().update_state(|state| state.thread_ids.clone());
        if thread_ids.iter().any(|thread| thread.is_asleep() == Some(false)) || signal::may_be_in_transit() {
            return true;
        }
        let waited = real_time.saturating_sub(self.outside_wait_checked_at.swap(NEVER, Relaxed));
        let previous = self.outside_time_left.update(Relaxed, Relaxed, |time_left| time_left.saturating_sub(waited));
        let may_have_delayed_data = || self.has_new_io_wait.load(Relaxed) && outside::has_delayed_tcp_data();
        if previous <= waited || !(self.may_wait_for_thread_or_child() || may_have_delayed_data()) {
            return false;
        }
        self.outside_wait_checked_at.store(real_time, Relaxed);
        true
    }

    /// For a clock that has resumed.
    fn convert_to_real_time(&self, deadline: Nanos) -> Nanos {
        match deadline {
            NEVER => NEVER,
            _ => clock::now().saturating_add(deadline.saturating_sub(clock::read_virtual(&self.clock))),
        }
    }

    fn get_wait_count(&self, reason: WaitReason) -> Option<&AtomicUsize> {
        use WaitReason::*;
        match reason {
            Mutex | RwLock | Semaphore | Once | Futex => Some(&self.lock_wait_count),
            IoRead | IoWrite | Poll | Child => Some(&self.io_wait_count),
            _ => None,
        }
    }
}

impl VirtualTimers for Timeline {
    unsafe fn arm(&'static self, deadline: Nanos, action: Action) -> (&'static Timers, Key) {
        // SAFETY: the contracts are the same.
        let (key, _) = unsafe { self.timers.insert(deadline, action) };
        if self.clock.is_resumed() {
            self.schedule_driver(self.convert_to_real_time(deadline));
        } else if deadline <= clock::get_timer_time() {
            self.schedule_driver(0);
        }
        (&self.timers, key)
    }
}

impl ActivityObserver for Timeline {
    fn enter(&'static self) {
        VirtualClock::set_current(Some(&self.clock));
        VIRTUAL_TIMERS.set(Some(self));
    }

    fn leave(&self) {
        VirtualClock::set_current(None);
        VIRTUAL_TIMERS.set(None);
    }

    fn begin_work(&self) {
        self.work.fetch_add(VERSION_UNIT + 1, SeqCst);
    }

    fn end_work(&'static self) {
        let work = self.work.fetch_sub(1, SeqCst);
        debug_assert!(work & COUNT_MASK != 0);
        if work & COUNT_MASK == 1 && self.timers.earliest() != NEVER {
            self.schedule_driver(0);
        }
    }

    fn begin_wait(&self, reason: WaitReason) {
        if reason == WaitReason::Child {
            self.record_outside_work();
        }
        if let Some(count) = self.get_wait_count(reason) {
            count.fetch_add(1, Relaxed);
            self.has_new_io_wait.fetch_or(std::ptr::eq(count, &self.io_wait_count), Relaxed);
        }
    }

    fn end_wait(&self, reason: WaitReason) {
        // The time for which a task runs is not spent on waiting.
        self.outside_wait_checked_at.store(NEVER, Relaxed);
        if let Some(count) = self.get_wait_count(reason) {
            count.fetch_sub(1, Relaxed);
        }
    }

    fn record_async_io(&self) {
        self.has_used_async_io.store(true, Relaxed);
        self.has_new_io_wait.store(true, Relaxed);
    }

    fn record_outside_work(&self) {
        self.outside_wait_checked_at.store(NEVER, Relaxed);
        self.outside_time_left.store(OUTSIDE_TIMEOUT, Relaxed);
    }
}
