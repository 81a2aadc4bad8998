//! A dump as text.

use super::obstacle::Obstacle;
use super::{Dump, TaskGroup, TaskInfo, TaskState};
use crate::sched::TaskStatus;
use crate::sys::membarrier;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

/// A group shows this many of its tasks, unless all are requested.
const MAX_LISTED_TASKS: usize = 12;

impl Display for Dump {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.groups.is_none() {
            let cause = match membarrier::LAST_ERRNO.get() {
                Some(_) if membarrier::is_asymmetric() => "membarrier is refused",
                _ => "a worker is stuck inside the runtime",
            };
            writeln!(f, "the tasks could not be read: {cause}")?;
        } else {
            let count = |state: TaskState| -> usize {
                self.groups().iter().filter(|group| group.state() == state).map(|group| group.members.len()).sum()
            };
            let counts = [TaskState::Running, TaskState::Blocked, TaskState::Runnable, TaskState::Waiting].map(count);
            let ([running, blocked, runnable, waiting], total) = (counts, format_task_count(counts.iter().sum()));
            writeln!(f, "{total}: {running} running, {blocked} blocked, {runnable} runnable, {waiting} waiting")?;
        }
        self.fallbacks.iter().try_for_each(|fallback| writeln!(f, "fallback: {fallback}"))?;
        if self.groups().iter().any(|group| group.stack == Some(Err(Obstacle::Timeout))) {
            writeln!(f, "some stacks are left out: reading them all would have taken too long")?;
        }
        if !self.has_all_locations {
            writeln!(f, "some source locations are left out: reading them all would have taken too long")?;
        }
        self.groups().iter().try_for_each(|group| writeln!(f).and_then(|()| group.fmt(f)))
    }
}

impl Display for TaskGroup {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let site = format_args!("spawned at {}:{}", self.site.file(), self.site.line());
        let state = format_status(self.status);
        if let [(task, waited)] = &self.members[..] {
            writeln!(f, "{} [{state}{}] {site}{}", format_name(task), format_wait_time(*waited), format_parent(task))?;
            self.lock_holder(task).map_or(Ok(()), |holder| writeln!(f, "  locked by task {holder}"))?;
        } else {
            let longest = self.members.iter().filter_map(|&(_, waited)| waited).max();
            write!(f, "{} [{state}", format_task_count(self.members.len()))?;
            longest.map_or(Ok(()), |longest| write!(f, ", up to {}", format_duration(longest)))?;
            writeln!(f, "] {site}")?;
            let listed_count = if f.alternate() { usize::MAX } else { MAX_LISTED_TASKS };
            for (task, waited) in self.members.iter().take(listed_count) {
                write!(f, "  {}{}{}", format_name(task), format_parent(task), format_wait_time(*waited))?;
                self.lock_holder(task).map_or(Ok(()), |holder| write!(f, ", locked by task {holder}"))?;
                writeln!(f)?;
            }
            if self.members.len() > listed_count {
                writeln!(f, "  and {} more", self.members.len() - listed_count)?;
            }
        }
        self.stack_error().map_or(Ok(()), |cause| writeln!(f, "    (no stack: {cause})"))?;
        self.stack().lines().try_for_each(|frame| writeln!(f, "    {frame}"))
    }
}

fn format_task_count(count: usize) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{count} task{}", if count == 1 { "" } else { "s" }))
}

fn format_status(status: TaskStatus) -> impl Display {
    fmt::from_fn(move |f| match status {
        TaskStatus::Running => f.write_str("running"),
        TaskStatus::Blocked => f.write_str("blocked in a system call"),
        TaskStatus::Preempted => f.write_str("runnable: preempted while running"),
        TaskStatus::Runnable => f.write_str("runnable"),
        TaskStatus::Unstarted => f.write_str("runnable: no stack yet"),
        TaskStatus::Waiting(reason) => write!(f, "waiting: {}", reason.name()),
    })
}

/// The name is quoted and escaped, so that it cannot be mistaken for another line.
fn format_name(task: &TaskInfo) -> impl Display {
    fmt::from_fn(|f| match task.name() {
        Some(name) => write!(f, "task {} {name:?}", task.id()),
        None => write!(f, "task {}", task.id()),
    })
}

fn format_parent(task: &TaskInfo) -> impl Display {
    fmt::from_fn(|f| task.parent().map_or(Ok(()), |parent| write!(f, " by task {parent}")))
}

fn format_wait_time(wait_time: Option<Duration>) -> impl Display {
    fmt::from_fn(move |f| wait_time.map_or(Ok(()), |wait_time| write!(f, ", {}", format_duration(wait_time))))
}

fn format_duration(duration: Duration) -> impl Display {
    fmt::from_fn(move |f| match duration.as_secs() {
        0 => write!(f, "{} ms", duration.as_millis()),
        1..120 => write!(f, "{:.1} s", duration.as_secs_f64()),
        seconds @ 120..7200 => write!(f, "{} min", seconds / 60),
        seconds => write!(f, "{} h", seconds / 3600),
    })
}
