//! Task dumps.

mod collect;
mod obstacle;
mod render;
mod sample;
mod stacks;

pub(super) use collect::collect_dump;
pub use collect::dump;

use super::TaskInfo;
use crate::sched::TaskStatus;
use obstacle::Obstacle;
use std::collections::HashMap;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

/// Every task at one moment: what [`dump`] returns.
///
/// `Display` shows the groups, and truncates long lists of tasks. The alternate form, `{:#}`, lists every task.
#[derive(Clone, Debug)]
pub struct Dump {
    /// `None` if the tasks could not be read.
    groups: Option<Vec<TaskGroup>>,
    fallbacks: Vec<String>,
    has_all_locations: bool,
}

/// Tasks that were spawned at the same source location, and have the same state and call stack.
#[derive(Clone, Debug)]
pub struct TaskGroup {
    status: TaskStatus,
    site: &'static Location<'static>,
    /// By id. Never empty.
    members: Vec<(TaskInfo, Option<Duration>)>,
    /// `None` for tasks that have no stack.
    stack: Option<Result<Arc<str>, Obstacle>>,
    /// By the id of the waiting task. All groups share it.
    lock_holders: Arc<HashMap<u64, u64>>,
}

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TaskState {
    /// It computes.
    Running,
    /// It sleeps in the kernel: in a system call, or on a lock that is not the runtime's.
    Blocked,
    /// It waits only for a P.
    Runnable,
    /// It is parked, for a [reason](TaskGroup::wait_reason).
    Waiting,
}

impl Dump {
    /// The groups, ordered by state. Empty, as `Display` explains, if the workers could not be stopped.
    pub fn groups(&self) -> &[TaskGroup] {
        self.groups.as_deref().unwrap_or_default()
    }

    /// Keeps only the tasks whose id satisfies `is_included`.
    pub(crate) fn retain_tasks(&mut self, is_included: impl Fn(u64) -> bool) {
        if let Some(groups) = &mut self.groups {
            groups.iter_mut().for_each(|group| group.members.retain(|member| is_included(member.0.id())));
            groups.retain(|group| !group.members.is_empty());
        }
    }
}

impl TaskGroup {
    /// Each task, by id, with roughly how long it has been waiting or blocked.
    pub fn tasks(&self) -> impl ExactSizeIterator<Item = (&TaskInfo, Option<Duration>)> {
        self.members.iter().map(|(task, waited)| (task, *waited))
    }

    /// What the tasks are doing.
    pub fn state(&self) -> TaskState {
        match self.status {
            TaskStatus::Running => TaskState::Running,
            TaskStatus::Blocked => TaskState::Blocked,
            TaskStatus::Preempted | TaskStatus::Runnable | TaskStatus::Unstarted => TaskState::Runnable,
            TaskStatus::Waiting(_) => TaskState::Waiting,
        }
    }

    /// What parked tasks wait for, such as `chan receive` or `mutex`.
    pub fn wait_reason(&self) -> Option<&'static str> {
        let TaskStatus::Waiting(reason) = self.status else { return None };
        Some(reason.name())
    }

    /// If `task` waits for a `Mutex`, an `RwLock` or a `OnceLock` of [`sync`](crate::sync): the id of the task that has
    /// locked it, and which may since have passed its guard on. `None` if readers or a plain thread hold the lock.
    pub fn lock_holder(&self, task: &TaskInfo) -> Option<u64> {
        self.lock_holders.get(&task.id()).copied()
    }

    /// The calls that the tasks are in, innermost first, as human-readable lines. Empty for tasks that have no stack,
    /// and if it [could not be read](Self::stack_error).
    pub fn stack(&self) -> &str {
        self.stack.as_ref().and_then(|stack| stack.as_deref().ok()).unwrap_or("")
    }

    /// Why the tasks' stack could not be read.
    pub fn stack_error(&self) -> Option<&'static str> {
        self.stack.as_ref()?.as_ref().err().map(|obstacle| obstacle.describe())
    }
}
