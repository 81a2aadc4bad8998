//! How a dump finds the task that holds a lock.

/// Identifies a caller in a lock's state: one more than its task's id, so never 0.
#[derive(Clone, Copy)]
pub(crate) struct TaskTag(pub(crate) u64);

impl TaskTag {
    /// An external thread, or a task without an id.
    pub(crate) const ANONYMOUS: TaskTag = TaskTag::new(0);

    pub(crate) const fn new(task_id: u64) -> TaskTag {
        TaskTag(task_id + 1)
    }

    pub(crate) fn get_id(self) -> Option<u64> {
        self.0.checked_sub(1).filter(|&id| id != 0)
    }
}

pub(crate) trait AwaitedLock {
    /// The id of the task that has locked it. Another thread calls this while the world is stopped.
    fn find_holder(&self) -> Option<u64>;
}
