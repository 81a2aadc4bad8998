//! Where a P's owner puts a runnable task, and what a full local queue displaces.

use super::global_queue::GLOBAL_QUEUE;
use super::shared_queue::SharedQueue;
use super::state::LocalProc;
use crate::sys::clock::Nanos;
use crate::task::Runnable;
use crate::tuning::{BATCH_SIZE, FAIRNESS_INTERVAL, QUEUE_CAPACITY, SHORT_QUEUE_LENGTH};

/// The free slots that a displacement leaves at least.
const MIN_DISPLACED_COUNT: usize = BATCH_SIZE.div_ceil(2);

impl LocalProc {
    /// Queues `task` at the tail.
    #[inline(always)]
    pub(crate) fn push(&self, task: Runnable) {
        if self.queue.len() >= QUEUE_CAPACITY {
            self.displace_older_half(&task);
        }
        self.queue.push(task);
    }

    /// As [`LocalProc::push`], but a started task stays behind those in the overflow, and displaces none.
    #[inline(always)]
    pub(crate) fn push_in_order(&self, task: Runnable) {
        let started = &self.overflow.started;
        let has_overflowed = !started.is_empty() || self.queue.len() >= QUEUE_CAPACITY;
        if has_overflowed && task.has_started() && self.has_capacity(started) {
            started.append([task]);
        } else {
            self.push(task);
        }
    }

    /// Drains `tasks` as [`LocalProc::push_in_order`] would, but locks the overflow once for consecutive started tasks.
    pub(crate) fn push_all_in_order(&self, tasks: &mut Vec<Runnable>) {
        let (started, mut tasks) = (&self.overflow.started, tasks.drain(..));
        while let Some(task) = tasks.next() {
            self.push_in_order(task);
            let capacity =
                if started.is_empty() { 0 } else { self.overflow_capacity.get().saturating_sub(started.len()) };
            let count = tasks.as_slice().iter().take(capacity).take_while(|task| task.has_started()).count();
            if count > 0 {
                started.append(tasks.by_ref().take(count));
            }
        }
    }

    /// Queues all tasks of `source` behind this P's own of the same kind.
    pub(crate) fn adopt_tasks(&self, source: &LocalProc) {
        let mut tasks = Vec::new();
        source.overflow.subtasks.pop_batch(usize::MAX, &mut tasks);
        self.overflow.subtasks.append(tasks.drain(..));
        tasks.extend(source.run_next.take().into_iter().chain(std::iter::from_fn(|| source.queue.pop())));
        source.overflow.started.pop_batch(usize::MAX, &mut tasks);
        tasks.extract_if(.., |task| task.is_event()).for_each(|event| self.push(event));
        self.push_all_in_order(&mut tasks);
    }

    #[inline(always)]
    fn has_capacity(&self, overflow_queue: &SharedQueue) -> bool {
        overflow_queue.len() < self.overflow_capacity.get()
    }

    /// Moves the older half of the queue to the overflow or the global queue, to make room for `new_task`.
    #[cold]
    fn displace_older_half(&self, new_task: &Runnable) {
        let older_half: [Option<Runnable>; BATCH_SIZE] = std::array::from_fn(|_| self.pop_down_to(BATCH_SIZE));
        if older_half.iter().flatten().any(is_started_or_event) {
            self.displace_unstarted(self.displace_started_and_events(older_half, new_task));
        } else {
            self.displace_unstarted(older_half);
        }
    }

    /// The oldest task, while the queue is longer than `length`.
    #[inline(always)]
    fn pop_down_to(&self, length: usize) -> Option<Runnable> {
        loop {
            let task = (self.queue.len() > length).then(|| self.queue.pop())??;
            if let Some(task) = task.discard_if_stale(&self.blocks) {
                return Some(task);
            }
        }
    }

    /// Events and, if `new_task` is unstarted, started tasks return to the head of the queue, as far as that leaves
    /// [`MIN_DISPLACED_COUNT`] free slots. A task that spawns in a loop could otherwise displace them each time that they return. Returns
    /// the unstarted tasks.
    fn displace_started_and_events(
        &self,
        mut older_half: [Option<Runnable>; BATCH_SIZE],
        new_task: &Runnable,
    ) -> [Option<Runnable>; BATCH_SIZE + MIN_DISPLACED_COUNT] {
        // Many events displace the third quarter of the queue instead. The last may be a refill, which must run.
        let has_many_events = older_half.iter().flatten().filter(|task| task.is_event()).count() > MIN_DISPLACED_COUNT;
        let pop_newer_task = || has_many_events.then(|| self.pop_down_to(BATCH_SIZE - MIN_DISPLACED_COUNT))?;
        let mut tasks =
            std::array::from_fn(|index| older_half.get_mut(index).map_or_else(pop_newer_task, Option::take));
        let (newer_count, mut retained_count) = (self.queue.len(), 0);
        let retention_limit = QUEUE_CAPACITY - MIN_DISPLACED_COUNT - newer_count;
        let mut retain = |predicate: fn(&Runnable) -> bool| {
            for task in take_matching(&mut tasks, predicate).take(retention_limit - retained_count) {
                self.queue.push(task);
                retained_count += 1;
            }
        };
        retain(Runnable::is_event);
        if !new_task.has_started() {
            retain(Runnable::has_started);
        }
        if retained_count > 0 {
            (0..newer_count).filter_map(|_| self.queue.pop()).for_each(|task| self.queue.push(task));
        }
        if self.has_capacity(&self.overflow.started) {
            let mut started = take_matching(&mut tasks, Runnable::has_started).peekable();
            if started.peek().is_some() {
                self.overflow.started.append(started);
            }
        }
        GLOBAL_QUEUE.append(take_matching(&mut tasks, is_started_or_event));
        tasks
    }

    fn displace_unstarted<const N: usize>(&self, tasks: [Option<Runnable>; N]) {
        if tasks.iter().all(Option::is_none) {
            return;
        }
        let tasks = tasks.into_iter().flatten();
        // A task that displaces others twice in one run is spawning a series of jobs, which keep their order.
        let is_series = self.displaced_at.replace(self.switch_count.get()) == self.switch_count.get();
        if is_series || self.overflow_capacity.get() == 0 {
            GLOBAL_QUEUE.unstarted.append(tasks);
            return;
        }
        if !self.has_capacity(&self.overflow.subtasks) {
            self.overflow.release_subtasks(BATCH_SIZE);
        }
        self.overflow.subtasks.append(tasks);
    }

    /// Moves the oldest subtasks to the global queue: a batch periodically, and all beyond the capacity. Returns whether
    /// there were any.
    pub(crate) fn release_overdue_subtasks(&self, now: Nanos) -> bool {
        let subtask_count = self.overflow.subtasks.len();
        let mut release_count = subtask_count.saturating_sub(self.overflow_capacity.get());
        if subtask_count == 0 || now >= self.times.released_at.get() + FAIRNESS_INTERVAL {
            self.times.released_at.set(now);
            release_count = release_count.max(subtask_count.min(BATCH_SIZE));
        }
        if release_count > 0 {
            self.overflow.release_subtasks(release_count);
        }
        release_count > 0
    }

    /// Puts `task` in the run-next slot. Returns whether that has made the queue long enough to notify a worker.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn push_next(&self, task: Runnable) -> bool {
        // SAFETY: only the P's owner has its `LocalProc`.
        let displaced = unsafe { self.run_next.replace(task) };
        let Some(displaced) = displaced.and_then(|task| task.discard_if_stale(&self.blocks)) else { return false };
        self.push_in_order(displaced);
        self.queue.len() + self.overflow.len() > SHORT_QUEUE_LENGTH && self.steal_throttle.is_enabled()
    }

    /// As [`LocalProc::push_next`], for code that is inlined in a task's own.
    #[inline(always)]
    pub(crate) fn push_woken(&self, task: Runnable) -> bool {
        #[inline(never)]
        fn displace_next(proc: &LocalProc, task: Runnable) -> bool {
            proc.push_next(task)
        }
        // SAFETY: only the P's owner has its `LocalProc`.
        let Some(task) = (unsafe { self.run_next.try_fill(task) }) else { return false };
        displace_next(self, task)
    }

    /// Ends a run-next chain. Its next task counts as an event if its first did. Any other goes behind the overflow: chains would
    /// otherwise keep the queue full.
    pub(crate) fn demote_next(&self) {
        match self.run_next.take() {
            Some(task) if self.is_event_chain.get() => self.push(task.mark_as_event()),
            Some(task) => self.push_in_order(task),
            None => {}
        }
    }
}

fn is_started_or_event(task: &Runnable) -> bool {
    task.has_started() || task.is_event()
}

fn take_matching(
    tasks: &mut [Option<Runnable>],
    predicate: impl Fn(&Runnable) -> bool,
) -> impl Iterator<Item = Runnable> {
    tasks.iter_mut().filter_map(move |task| task.take_if(|task| predicate(task)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ops::Range;

    /// Tasks that are only queued, with their indices in place of addresses.
    fn create_tasks(indices: Range<usize>, tag: usize) -> impl Iterator<Item = Runnable> {
        // SAFETY: the tag is one of those below, whose address no queue dereferences.
        indices.filter_map(move |index| unsafe { Runnable::from_word((index + 1) << 8 | tag) })
    }

    fn create_started_tasks(indices: Range<usize>) -> impl Iterator<Item = Runnable> {
        create_tasks(indices, 0)
    }

    fn create_polled_futures(indices: Range<usize>) -> impl Iterator<Item = Runnable> {
        create_tasks(indices, 3)
    }

    fn create_events(indices: Range<usize>) -> impl Iterator<Item = Runnable> {
        create_tasks(indices, 1).map(Runnable::mark_as_event)
    }

    /// Queues detached tasks, as one run of a task would.
    fn spawn_in_one_run(proc: &LocalProc, indices: Range<usize>) {
        proc.switch_count.add(1);
        create_tasks(indices, 1).for_each(|task| proc.push_in_order(task));
    }

    fn get_index(task: Runnable) -> usize {
        (task.into_word() >> 8) - 1
    }

    /// The indices of the tasks that `pop` moves to a batch.
    fn take_indices(pop: impl FnOnce(&mut Vec<Runnable>)) -> Vec<usize> {
        let mut batch = Vec::new();
        pop(&mut batch);
        batch.into_iter().map(get_index).collect()
    }

    fn drain_global_queue() -> Vec<usize> {
        take_indices(|batch| GLOBAL_QUEUE.pop_batch(usize::MAX, batch))
    }

    /// Runs `test` in a child process, which has a global queue of its own.
    #[track_caller]
    fn run_with_proc(overflow_capacity: usize, test: impl FnOnce(&LocalProc) + Send) {
        support::run_in_child_process(|| {
            let proc = LocalProc::new(0);
            proc.overflow_capacity.set(overflow_capacity);
            test(&proc);
        });
    }

    fn list_tasks(proc: &LocalProc) -> Vec<usize> {
        let mut indices = Vec::new();
        // SAFETY: no other thread has the P, and the copy of a task is only converted.
        unsafe { proc.for_each_task(|task| indices.push(get_index(std::ptr::read(task)))) };
        indices
    }

    #[test]
    fn woken_tasks_keep_their_order_up_to_the_overflow_capacity() {
        run_with_proc(100, |proc| {
            create_started_tasks(0..150).for_each(|task| proc.push_in_order(task));
            _ = proc.queue.pop();
            create_polled_futures(150..165).for_each(|task| proc.push_in_order(task));
            assert_eq!(list_tasks(proc), Vec::from_iter((1..64).chain([164]).chain(64..164)));
            assert!(GLOBAL_QUEUE.is_empty());

            create_started_tasks(165..166).for_each(|task| proc.push_in_order(task));
            assert_eq!((proc.queue_len(), GLOBAL_QUEUE.len()), (133, BATCH_SIZE));
        });
    }

    #[test]
    fn batch_is_queued_like_its_tasks_one_at_a_time() {
        run_with_proc(100, |proc| {
            let create_batch = || {
                let started_ranges = [0..70, 75..120, 125..260];
                started_ranges.into_iter().flat_map(|range| {
                    create_started_tasks(range.clone()).chain(create_tasks(range.end..range.end + 5, 1))
                })
            };
            proc.push_all_in_order(&mut create_batch().collect());
            let actual = (list_tasks(proc), drain_global_queue());
            let reference = LocalProc::new(1);
            reference.overflow_capacity.set(100);
            create_batch().for_each(|task| reference.push_in_order(task));
            assert_eq!(actual, (list_tasks(&reference), drain_global_queue()));
        });
    }

    #[test]
    fn adopted_tasks_keep_their_order_and_kind() {
        run_with_proc(1024, |proc| {
            let source = LocalProc::new(1);
            source.overflow_capacity.set(1024);
            create_started_tasks(0..10).for_each(|task| proc.push_in_order(task));
            create_started_tasks(11..12).for_each(|task| _ = source.push_next(task));
            create_started_tasks(12..70).for_each(|task| source.push_in_order(task));
            create_started_tasks(10..11).for_each(|task| source.push(task.mark_as_event()));
            create_started_tasks(70..200).for_each(|task| source.push_in_order(task));
            source.overflow.subtasks.append(create_tasks(200..400, 1));
            proc.adopt_tasks(&source);
            assert_eq!((list_tasks(proc), source.count_tasks()), (Vec::from_iter(0..400), 0));
        });
    }

    #[test]
    fn owner_takes_the_newest_subtasks_and_thieves_the_oldest() {
        run_with_proc(1024, |proc| {
            (0..48).for_each(|run| spawn_in_one_run(proc, 4 * run..4 * run + 4));
            assert_eq!(take_indices(|batch| proc.overflow.pop_batch(32, batch)), Vec::from_iter(96..128));
            assert_eq!(take_indices(|batch| proc.overflow.steal_batch(batch)), Vec::from_iter(0..32));
            assert_eq!((proc.queue_len(), GLOBAL_QUEUE.len()), (128, 0));
        });
    }

    #[test]
    fn subtasks_get_a_share_beside_started_tasks() {
        run_with_proc(1024, |proc| {
            (0..24).for_each(|run| spawn_in_one_run(proc, 4 * run..4 * run + 4));
            create_started_tasks(100..126).for_each(|task| proc.push_in_order(task));
            let take_batch = || take_indices(|batch| proc.overflow.pop_batch(32, batch));
            assert_eq!(take_batch(), Vec::from_iter((100..124).chain(24..32)));
            assert_eq!(take_batch(), Vec::from_iter((124..126).chain(0..24)));
        });
    }

    #[test]
    fn each_kind_has_a_share_of_the_global_queue() {
        run_with_proc(0, |_| {
            GLOBAL_QUEUE
                .append(create_tasks(0..6, 1).chain(create_events(200..207)).chain(create_started_tasks(100..106)));
            let take_batch = |limit: usize| take_indices(|batch| GLOBAL_QUEUE.pop_batch(limit, batch));
            assert_eq!([1, 8].map(take_batch), [&[200][..], &[201, 202, 203, 204, 100, 101, 102, 0]]);

            let periodic_tasks = (0..).map_while(|turn| GLOBAL_QUEUE.select_source(turn).try_pop());
            assert_eq!(Vec::from_iter(periodic_tasks.map(get_index)), [205, 103, 1, 206, 104, 2, 105, 3, 4, 5]);
        });
    }

    #[test]
    fn long_series_of_injected_spawns_is_a_backlog_until_its_last_task_is_taken() {
        run_with_proc(0, |_| {
            let inject = |indices: Range<usize>| create_tasks(indices, 1).for_each(|task| GLOBAL_QUEUE.inject(task));
            let take_events = || take_indices(|batch| GLOBAL_QUEUE.events.pop_batch(usize::MAX, batch));
            let take_jobs = |limit: usize| take_indices(|batch| GLOBAL_QUEUE.unstarted.pop_batch(limit, batch));
            inject(0..100);
            assert_eq!((take_events(), take_jobs(67)), (Vec::from_iter(0..32), Vec::from_iter(32..99)));
            inject(100..101);
            GLOBAL_QUEUE.append(create_tasks(200..300, 1));
            assert_eq!(take_jobs(2), [99, 100]);
            for index in 0..100 {
                inject(index..index + 1);
                assert_eq!(take_events(), [index]);
            }
        });
    }

    #[test]
    fn full_queue_displaces_other_tasks_before_events() {
        run_with_proc(0, |proc| {
            create_tasks(0..12, 1)
                .chain(create_events(12..44))
                .chain(create_tasks(44..65, 1))
                .for_each(|task| proc.push(task));
            assert_eq!(list_tasks(proc), Vec::from_iter((12..44).chain(48..65)));
            assert_eq!(drain_global_queue(), Vec::from_iter((0..12).chain(44..48)));
        });
    }

    #[test]
    fn events_beyond_a_batch_are_displaced_before_the_newest_tasks() {
        run_with_proc(0, |proc| {
            create_tasks(0..4, 1)
                .chain(create_events(4..48))
                .chain(create_tasks(48..65, 1))
                .for_each(|task| proc.push(task));
            assert_eq!(list_tasks(proc), Vec::from_iter((4..36).chain(48..65)));
            assert_eq!(drain_global_queue(), Vec::from_iter((36..48).chain(0..4)));
        });
    }

    #[test]
    fn started_events_are_taken_up_to_the_first_unstarted_one() {
        run_with_proc(0, |_| {
            let started_events = |indices: Range<usize>| create_started_tasks(indices).map(Runnable::mark_as_event);
            GLOBAL_QUEUE.append(started_events(0..5).chain(create_events(5..6)).chain(started_events(6..8)));
            let take_started =
                |limit: usize| take_indices(|batch| GLOBAL_QUEUE.events.pop_while(limit, Runnable::has_started, batch));
            assert_eq!([3, 8, 8].map(take_started), [&[0, 1, 2][..], &[3, 4], &[]]);
        });
    }

    #[test]
    fn chain_of_an_event_stays_ahead_of_the_overflow() {
        run_with_proc(100, |proc| {
            proc.overflow.started.append(create_started_tasks(0..1));
            for (task, is_event_chain) in create_started_tasks(1..3).zip([false, true]) {
                proc.is_event_chain.set(is_event_chain);
                proc.push_next(task);
                proc.demote_next();
            }
            assert_eq!(list_tasks(proc), [2, 0, 1]);
            assert!(proc.queue.pop().unwrap().is_event());
        });
    }

    #[test]
    fn series_of_jobs_keeps_its_order() {
        run_with_proc(1024, |proc| {
            spawn_in_one_run(proc, 0..192);
            assert_eq!(take_indices(|batch| proc.overflow.pop_batch(64, batch)), Vec::from_iter(0..32));
            assert_eq!(drain_global_queue(), Vec::from_iter(32..128));
        });
    }

    #[test]
    fn oldest_subtasks_are_released_periodically_and_beyond_the_capacity() {
        run_with_proc(128, |proc| {
            assert!(!proc.release_overdue_subtasks(7));
            (0..56).for_each(|run| spawn_in_one_run(proc, 4 * run..4 * run + 4));
            assert_eq!(drain_global_queue(), Vec::from_iter(0..32));
            assert!(!proc.release_overdue_subtasks(6 + FAIRNESS_INTERVAL));
            assert!(proc.release_overdue_subtasks(7 + FAIRNESS_INTERVAL));
            assert_eq!(drain_global_queue(), Vec::from_iter(32..64));
            proc.overflow_capacity.set(0);
            assert!(proc.release_overdue_subtasks(8 + FAIRNESS_INTERVAL));
            assert_eq!(drain_global_queue(), Vec::from_iter(64..160));
        });
    }
}
