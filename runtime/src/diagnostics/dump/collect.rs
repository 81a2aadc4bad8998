//! Reading every task, and grouping the equal ones.

use super::obstacle::Obstacle;
use super::sample::sample_tasks;
use super::stacks::{StackId, Stacks, Texts};
use super::{Dump, TaskGroup};
use crate::diagnostics::TaskInfo;
use crate::fallback;
use crate::future::waiting_futures;
use crate::sched::{self, NoPreemptGuard, TaskStack, TaskStatus, TaskWalk};
use crate::sys::clock::{self, MILLISECOND, Nanos};
use crate::task::{TaskMetaSnapshot, WaitReason};
use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

/// From the call of [`dump`], how long to wait for function names.
const SYMBOLIZE_TIMEOUT: Nanos = 800 * MILLISECOND;
/// From the start of a dump: how long to wait for the workers, and how long to unwind stacks not seen before.
const STOP_THE_WORLD_TIMEOUT: Nanos = 600 * MILLISECOND;
const UNWIND_TIMEOUT: Nanos = 650 * MILLISECOND;
/// From the end of the walk: how long to sample the stacks of the tasks that are not parked, within [`UNWIND_TIMEOUT`].
const SAMPLE_TIMEOUT: Nanos = 400 * MILLISECOND;

/// Lists every task: its identity, what it waits for and for how long, and its call stack.
///
/// This returns within a second, whatever the tasks are doing; stacks that would take longer are left out, and the dump
/// says so. Tasks that compute or block run on, and no system call is interrupted. Others pause at their next runtime call while the list is made. Every task
/// is listed, so with hundreds of thousands of them both the call and the pause take longer.
///
/// ```
/// let dump = runtime::run(runtime::dump);
/// assert!(dump.to_string().contains("\"main\""));
/// ```
pub fn dump() -> Dump {
    collect_dump(SYMBOLIZE_TIMEOUT)
}

pub(in crate::diagnostics) fn collect_dump(symbolize_timeout: Nanos) -> Dump {
    sched::start();
    let started_at = clock::now();
    let (mut builder, mut stacks) = (GroupBuilder::default(), Stacks::default());
    // As an external thread, which does not wait for a P.
    let futures = sched::with_thread_tls(waiting_futures);
    // Sharing time slices with CPU-bound tasks would multiply the pause.
    let _no_preempt = NoPreemptGuard::new();
    let Some(walk) = TaskWalk::begin(started_at + STOP_THE_WORLD_TIMEOUT) else {
        return Dump { groups: None, fallbacks: fallback::describe_all(), has_all_locations: true };
    };
    let now = clock::now();
    let get_wait_time = |since: Nanos| Duration::from_nanos(now.saturating_sub(since));
    let (unwind_deadline, mut active_tasks, mut active_entries) = (started_at + UNWIND_TIMEOUT, Vec::new(), Vec::new());
    _ = walk.for_each_task(|snapshot| {
        // A task without an id only calls a waker.
        if let Some(task) = snapshot.task.map(|task| task.label()).filter(|task| task.id != 0) {
            let waited = snapshot.since.map(get_wait_time);
            builder.lock_holders.extend(snapshot.lock_holder.map(|holder| (task.id, holder)));
            match snapshot.stack {
                TaskStack::Absent => builder.add(snapshot.status, None, task, waited),
                TaskStack::Suspended(frames) => {
                    let stack =
                        frames.ok_or(Obstacle::OtherStack).and_then(|frames| stacks.identify(&frames, unwind_deadline));
                    builder.add(snapshot.status, Some(stack), task, waited);
                }
                TaskStack::Active(active) => {
                    active_tasks.push(active);
                    active_entries.push((snapshot.status, task, waited));
                }
            }
        }
        ControlFlow::Continue(())
    });
    let samples = sample_tasks(&active_tasks, unwind_deadline.min(clock::now() + SAMPLE_TIMEOUT));
    drop(walk);
    for ((status, task, waited), sample) in active_entries.into_iter().zip(samples) {
        builder.add(status, Some(stacks.add_sample(sample)), task, waited);
    }

    if !futures.is_empty() {
        let woken_since: HashSet<u64> = builder.members.iter().flatten().map(|(task, _)| task.id()).collect();
        for future in futures.into_iter().filter(|future| !woken_since.contains(&future.id)) {
            let label = TaskMetaSnapshot { id: future.id, parent: future.parent, site: future.site, name: future.name };
            let reason = if future.has_waker { WaitReason::Future } else { WaitReason::LostWaker };
            builder.add(TaskStatus::Waiting(reason), None, label, Some(get_wait_time(future.since)));
        }
    }
    let Texts { texts, has_all_locations } = stacks.describe(started_at + symbolize_timeout);
    Dump { groups: Some(builder.into_groups(&texts)), fallbacks: fallback::describe_all(), has_all_locations }
}

/// What a group's tasks share: the status, the address of the spawn site, and the stack, if they have one.
type GroupKey = (TaskStatus, usize, Option<Result<StackId, Obstacle>>);

#[derive(Default)]
struct GroupBuilder {
    groups: HashMap<GroupKey, usize>,
    members: Vec<Vec<(TaskInfo, Option<Duration>)>>,
    lock_holders: HashMap<u64, u64>,
    /// The last key and its group index. Consecutive tasks often share a key.
    last: Option<(GroupKey, usize)>,
}

impl GroupBuilder {
    fn add(
        &mut self,
        status: TaskStatus,
        stack: Option<Result<StackId, Obstacle>>,
        task: TaskMetaSnapshot,
        waited: Option<Duration>,
    ) {
        let key = (status, std::ptr::from_ref(task.site).addr(), stack);
        let group = match self.last {
            Some((last, group)) if last == key => group,
            _ => *self.groups.entry(key).or_insert_with(|| {
                self.members.push(Vec::new());
                self.members.len() - 1
            }),
        };
        self.last = Some((key, group));
        self.members[group].push((TaskInfo(task), waited));
    }

    /// Merges the groups whose text would be equal.
    fn into_groups(mut self, texts: &[Result<Arc<str>, Obstacle>]) -> Vec<TaskGroup> {
        let mut merged = HashMap::<_, Vec<_>>::new();
        for ((status, _, stack), group) in self.groups {
            let members = &mut self.members[group];
            let stack = stack.map(|stack| texts[stack?].clone());
            merged.entry((status, members[0].0.spawn_site(), stack)).or_default().append(members);
        }
        let (mut groups, lock_holders) = (Vec::new(), Arc::new(self.lock_holders));
        for ((status, site, stack), mut members) in merged {
            members.sort_by_key(|(task, _)| task.0.id);
            groups.push(TaskGroup { status, site, members, stack, lock_holders: lock_holders.clone() });
        }
        groups.sort_by_key(|group| (group.state(), group.members[0].0.id()));
        groups
    }
}
