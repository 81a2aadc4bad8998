//! What the hooks have recorded about the calling task or external thread.

use crate::sched;
use std::cell::Cell;

thread_local! {
    static STATE: Cell<TaskState> = const { Cell::new(TaskState::new(0)) };
}

#[derive(Clone, Copy)]
pub(super) struct TaskState {
    /// A fiber's thread-locals outlive its task, so the state of another id is stale. 0 outside a task.
    task_id: u64,
    /// Locks of the C library that are held. Their waiters block threads, so a parked holder might never get one.
    pub(super) lock_count: u32,
    pub(super) signal_handler_depth: u32,
    /// The thread's signal mask before the task changed it, while the two differ.
    pub(super) original_signal_mask: Option<u64>,
    /// Whether the task has made a call whose effect on its thread has no observable end.
    pub(super) depends_on_thread: bool,
}

impl TaskState {
    const fn new(task_id: u64) -> TaskState {
        TaskState {
            task_id,
            lock_count: 0,
            signal_handler_depth: 0,
            original_signal_mask: None,
            depends_on_thread: false,
        }
    }

    /// Async-signal-safe.
    #[inline]
    pub(super) fn get() -> TaskState {
        let task_id = sched::with_current_task(|task| task.id).unwrap_or(0);
        let state = STATE.get();
        if state.task_id == task_id { state } else { TaskState::new(task_id) }
    }

    /// Async-signal-safe, because a handler leaves the state as it found it.
    #[inline]
    pub(super) fn update(change: impl FnOnce(&mut TaskState)) {
        let mut state = TaskState::get();
        change(&mut state);
        STATE.set(state);
    }

    #[inline]
    pub(super) fn allows_parking(&self) -> bool {
        self.lock_count == 0
            && self.signal_handler_depth == 0
            && self.original_signal_mask.is_none()
            && !self.depends_on_thread
    }
}
