//! Passing work to the scheduler: new tasks, woken tasks and timers.
//!
//! Work goes to the caller's P, or else to the P that runs the calling timer callback, or else to any P.

use super::section::{CriticalSection, get_shard_hint};
use crate::driver::timer_heap::{Action, Key, Timers};
use crate::sched::dispatch::{WAITING, inject_task, notify_for_local_work, notify_idle_worker, notify_if_stealable};
use crate::sched::find_work::{deliver_wakeup, get_expiring_proc, wake_poller_for_timer};
use crate::sched::instrument::Sampler;
use crate::sched::proc::{PROCS, Proc, get_proc_count};
use crate::sched::worker::with_current_task;
use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sys::clock::Nanos;
use crate::task::{Options, Runnable, TaskMeta, Wakeup, Wakeups};
use crate::tuning::{ID_BATCH_SIZE, QUEUE_CAPACITY};
use std::hint::cold_path;
use std::panic::Location;

static NEXT_TASK_ID: AtomicU64 = AtomicU64::new(1);
/// The tasks spawned without a P.
pub(crate) static REMOTE_SPAWN_COUNT: AtomicU64 = AtomicU64::new(0);

/// An armed timer: its heap, and its key there.
#[derive(Clone, Copy)]
pub(crate) struct TimerId(&'static Timers, Key);

impl CriticalSection {
    /// Assigns an id to a new task, and counts it.
    #[inline]
    pub(crate) fn new_task(&self, site: &'static Location<'static>, options: Option<Box<Options>>) -> TaskMeta {
        let id = match self.proc() {
            Some(proc) => {
                proc.stats.spawn_count.add(1);
                let mut ids = proc.task_ids.take();
                if ids.is_empty() {
                    ids.start = NEXT_TASK_ID.fetch_add(ID_BATCH_SIZE, Relaxed);
                    ids.end = ids.start + ID_BATCH_SIZE;
                }
                proc.task_ids.set(ids.start + 1..ids.end);
                ids.start
            }
            None => {
                REMOTE_SPAWN_COUNT.fetch_add(1, Relaxed);
                NEXT_TASK_ID.fetch_add(1, Relaxed)
            }
        };
        let options = Options::inherit_test(options, id);
        TaskMeta { id, parent: with_current_task(|parent| parent.id).unwrap_or(0), site, options }
    }

    /// Queues a new task to run next.
    #[inline]
    pub(crate) fn submit(&self, task: Runnable) {
        let Some(proc) = self.proc() else { return schedule_remote(task) };
        proc.sampler.sample_enqueue(&task);
        let should_notify = get_proc_count() > 1 && proc.steal_throttle.should_notify_on_spawn();
        proc.push_next(task);
        if should_notify {
            notify_idle_worker();
        }
    }

    /// Queues a task behind the others. The caller's own task is about to return.
    #[inline]
    pub(crate) fn defer(&self, task: Runnable) {
        let Some(proc) = self.proc() else { return schedule_remote(task) };
        let has_other_tasks = proc.count_own_tasks() > 0;
        proc.push_in_order(task);
        if has_other_tasks {
            notify_for_local_work();
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn wake(&self, wakeup: Wakeup) {
        match (wakeup, self.proc()) {
            (Wakeup::Task(task), Some(proc)) => {
                proc.sampler.sample_enqueue(&task);
                let should_notify = proc.steal_throttle.should_notify_on_wake();
                let is_queue_long = proc.push_woken(task);
                if should_notify || is_queue_long {
                    notify_for_local_work();
                }
            }
            (wakeup, _) => {
                cold_path();
                self.wake_in_order(wakeup, Vec::new())
            }
        }
    }

    #[inline(always)]
    pub(crate) fn wake_if_any(&self, wakeup: Option<Wakeup>) {
        if let Some(wakeup) = wakeup {
            self.wake(wakeup);
        }
    }

    #[inline]
    pub(crate) fn wake_all(&self, mut wakeups: Wakeups) {
        self.drain_wakeups(&mut wakeups);
    }

    #[inline]
    pub(crate) fn drain_wakeups(&self, wakeups: &mut Wakeups) {
        match wakeups.first.take() {
            Some(only) if wakeups.rest.is_empty() => self.wake(only),
            Some(first) => self.wake_in_order(first, std::mem::take(&mut wakeups.rest)),
            None => {}
        }
    }

    #[inline(never)]
    fn wake_in_order(&self, first: Wakeup, rest: Vec<Wakeup>) {
        let mut tasks = std::iter::once(first).chain(rest).filter_map(deliver_wakeup).peekable();
        let Some(proc) = self.proc() else { return tasks.for_each(schedule_remote) };
        if tasks.peek().is_some() {
            while tasks.peek().is_some() {
                let mut batch = proc.ready_batch.borrow_mut();
                batch.extend(tasks.by_ref().take(QUEUE_CAPACITY));
                batch.iter().for_each(|task| proc.sampler.sample_enqueue(task));
                proc.push_all_in_order(&mut batch);
            }
            proc.steal_throttle.refill_notify_budget();
            notify_if_stealable(proc);
        }
        if !WAITING.pinned.workers.is_empty() {
            proc.schedule_maintenance_within(0);
        }
    }

    /// `deadline` is on the caller's clock, which is virtual in some tests. The runtime must have started.
    ///
    /// # Safety
    /// As for [`Timers::insert`].
    #[inline(always)]
    pub(crate) unsafe fn arm_timer(&self, deadline: Nanos, action: Action) -> TimerId {
        #[cfg(feature = "test-util")]
        if let Some(timers) = crate::driver::virtual_timers::VIRTUAL_TIMERS.get() {
            // SAFETY: the contracts are the same.
            let (heap, key) = unsafe { timers.arm(deadline, action) };
            return TimerId(heap, key);
        }
        // SAFETY: the contracts are the same.
        unsafe { self.arm_real_timer(deadline, action) }
    }

    /// # Safety
    /// As for [`Timers::insert`].
    pub(crate) unsafe fn arm_real_timer(&self, deadline: Nanos, action: Action) -> TimerId {
        let proc: &'static Proc = match self.proc() {
            Some(proc) => PROCS.get(proc.index()),
            None => get_expiring_proc().map_or_else(|| PROCS.get(get_shard_hint() % get_proc_count()), |proc| proc),
        };
        // SAFETY: the contracts are the same.
        let (key, is_earliest) = unsafe { proc.timers.insert(deadline, action) };
        if let Some(test) = crate::task::TestContext::get_current() {
            proc.timers.set_owner(key, test);
        }
        if is_earliest {
            wake_poller_for_timer(proc, deadline);
        }
        TimerId(&proc.timers, key)
    }

    /// `None` if the timer has expired, or is expiring.
    pub(crate) fn cancel_timer(&self, timer: TimerId) -> Option<Action> {
        timer.0.cancel(timer.1)
    }
}

fn schedule_remote(task: Runnable) {
    thread_local!(static SAMPLER: Sampler = const { Sampler::new() });
    SAMPLER.with(|sampler| sampler.sample_enqueue(&task));
    match get_expiring_proc() {
        Some(proc) => proc.ready_batch.borrow_mut().push(task.mark_as_event()),
        None => inject_task(task),
    }
}
