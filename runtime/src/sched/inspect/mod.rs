//! What diagnostics read: the counters, and the state of every task.

mod stats;
mod task_walk;

pub(crate) use stats::{SchedulerStats, collect_stats, has_timer, is_quiescent};
pub(crate) use task_walk::{ActiveTask, TaskStack, TaskStatus, TaskWalk};
