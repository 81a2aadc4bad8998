//! A task's identity.

use crate::sched;
use crate::task::TaskMetaSnapshot;
use std::fmt;
use std::panic::Location;

/// A task's identity, from [`current_task`] or a [`Dump`](super::Dump).
///
/// `Display` gives `task 7 "parser" (spawned at src/main.rs:12)`.
#[derive(Clone, Debug)]
pub struct TaskInfo(pub(super) TaskMetaSnapshot);

/// The calling task, or `None` on a plain thread. A panic hook may call it.
///
/// ```
/// let task = runtime::Builder::new().name("parser").spawn(runtime::current_task)?;
/// assert_eq!(task.join().unwrap().unwrap().name(), Some("parser"));
/// assert!(runtime::current_task().is_none());
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn current_task() -> Option<TaskInfo> {
    sched::with_current_task(|task| TaskInfo(task.label())).filter(|task| task.id() != 0)
}

impl TaskInfo {
    /// A number that no other task of this process has had. Ids have gaps, and do not follow the order of spawning.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The name given by [`Builder::name`](crate::Builder::name).
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The id of the task that spawned it, which may have ended. `None` if a plain thread or a timer did.
    pub fn parent(&self) -> Option<u64> {
        Some(self.0.parent).filter(|&id| id != 0)
    }

    /// The call that spawned it.
    pub fn spawn_site(&self) -> &'static Location<'static> {
        self.0.site
    }
}

impl fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
