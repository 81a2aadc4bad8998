//! Deadlock detection.
//!
//! The service thread keeps the parked external threads parked, and stops the world. If those threads, the workers and the
//! runtime's background threads are all the process's threads, none can change what it then reads, or call a waker. It is
//! a deadlock if no task or thread has been woken, there is no timer, and none waits for a descriptor. Subscribed signals
//! arrive through a descriptor.
//!
//! An idle fiber's thread-locals may hold a sender or a guard, which its retirement would drop. So the idle fibers are
//! retired first, and the next check decides.

use super::fatal;
use crate::config;
use crate::driver::source_pool::SOURCE_POOL;
use crate::interpose;
use crate::park::external::ParkedThreads;
use crate::sched::{self, TaskStatus, TaskWalk};
use crate::sys::clock::{self, MILLISECOND, Nanos};
use crate::sys::thread;
use crate::task::WaitReason;
use std::ops::ControlFlow;

/// Idle workers stop immediately.
const STOP_THE_WORLD_TIMEOUT: Nanos = MILLISECOND;

pub(super) fn check_for_deadlock() {
    if let Some(reasons) = find_deadlock(0) {
        let threads: Vec<&str> = reasons.into_iter().map(WaitReason::name).collect();
        fatal::exit_with_dump(format!(
            "deadlock: all tasks and threads are waiting, and nothing can wake one (the threads wait for: {})",
            threads.join(", ")
        ));
    }
}

/// If there is a deadlock, returns what the external threads wait for. `idle_thread_count` other threads are known to
/// wake nothing. Only for the service thread.
pub(crate) fn find_deadlock(idle_thread_count: usize) -> Option<Vec<WaitReason>> {
    (config::get().deadlock_check && sched::is_quiescent()).then_some(())?;
    let parked = ParkedThreads::hold()?;
    let reasons = parked.reasons();
    let waiting_count = reasons.len() + idle_thread_count;
    // Read the kernel's count first: a worker that exits meanwhile then counts as an unknown thread, and cannot mask one.
    let is_every_thread_known =
        || thread::count() == Some(waiting_count + sched::get_service_thread_count() + sched::get_worker_count());
    (waiting_count != 0 && is_every_thread_known()).then_some(())?;

    let walk = TaskWalk::begin(clock::now() + STOP_THE_WORLD_TIMEOUT)?;
    // Again, since a task may have started a thread before the world stopped. That thread's effects are visible below.
    is_every_thread_known().then_some(())?;
    (!SOURCE_POOL.has_watchers()).then_some(())?;
    let tasks = walk.for_each_task(|snapshot| match snapshot.status {
        TaskStatus::Waiting(reason) if !reason.can_end_by_itself() => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    (tasks.is_continue() && sched::is_quiescent() && parked.are_all_asleep()).then_some(())?;
    let has_retired_fibers = walk.retire_idle_fibers();
    drop(walk);
    let can_wake_tasks = interpose::can_wake_futex_waiters();
    (!has_retired_fibers && !can_wake_tasks).then_some(reasons)
}
