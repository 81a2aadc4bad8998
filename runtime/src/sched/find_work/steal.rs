//! Taking tasks from other Ps.
//!
//! Moving a task moves its data to another cache. So a long queue is stolen from at once, but a short one or a run-next
//! slot only after a task is seen to wait there, and the thief reports the outcome to the victim's throttle.

use crate::sched::instrument::trace_buffer::{self, Event};
use crate::sched::policy::steal_throttle::StealOutcome;
use crate::sched::proc::{LocalProc, PROCS, Proc, StealSnapshot};
use crate::sched::worker::{ObservedBy, get_owner};
use crate::sys::clock::Nanos;
use crate::task::Runnable;
use crate::tuning::{BATCH_SIZE, SHORT_QUEUE_LENGTH, STEAL_DELAY, VICTIMS_PER_ROUND};
use crossbeam_deque::Steal;

/// A P whose ready batch is empty, and whose queue has capacity for a batch. The stolen tasks go there.
pub(super) struct Thief {
    proc: &'static LocalProc,
    /// A victim with a short queue, which is stolen from if that has not moved after [`STEAL_DELAY`].
    candidate: Option<StealSnapshot>,
}

impl Thief {
    pub(super) fn new(proc: &'static LocalProc) -> Thief {
        Thief { proc, candidate: None }
    }

    pub(super) fn has_candidate(&self) -> bool {
        self.candidate.is_some()
    }

    /// Takes half of the tasks of one victim, among at most `victim_limit` from a random start.
    pub(super) fn steal(&mut self, now: Nanos, victim_limit: usize) -> bool {
        let Some(victim) = self.steal_without_delay(now, victim_limit).or_else(|| self.steal_from_candidate(now))
        else {
            return false;
        };
        if let Some(owner) = get_owner(victim) {
            owner.ownership.observe_section(ObservedBy::Thief);
        }
        self.proc.last_steal.set(Some(self.take_snapshot(victim, now)));
        true
    }

    fn steal_without_delay(&mut self, now: Nanos, victim_limit: usize) -> Option<&'static Proc> {
        for victim in iterate_victims(self.proc).take(victim_limit) {
            let is_idle = victim.is_idle();
            let task_count = if is_idle || victim.steal_throttle.is_enabled() { victim.count_tasks() } else { 0 };
            if task_count == 0 {
                continue;
            }
            if (is_idle || task_count > SHORT_QUEUE_LENGTH + 1) && self.steal_from(victim) {
                return Some(victim);
            }
            if self.candidate.is_none() {
                self.candidate = Some(self.take_snapshot(victim, now));
            }
        }
        None
    }

    fn steal_from_candidate(&mut self, now: Nanos) -> Option<&'static Proc> {
        let snapshot = self.candidate.take_if(|snapshot| now >= snapshot.taken_at + STEAL_DELAY)?;
        let victim = snapshot.victim;
        if victim.sched_tick.get() < snapshot.drained_by || victim.switch_count.get() == snapshot.switch_count {
            return self.steal_from(victim).then_some(victim);
        }
        victim.steal_throttle.record_wasted_steal(self.measure_outcome(snapshot, now), now);
        None
    }

    /// For a P that is not idle, and so does not wait for [`STEAL_DELAY`]: the monitor marks the tasks that have waited.
    pub(super) fn steal_marked_tasks(&self) {
        for victim in iterate_victims(self.proc).take(VICTIMS_PER_ROUND) {
            if victim.has_stealable_tasks() && self.steal_from(victim) {
                return;
            }
        }
    }

    /// For a P that has run out of tasks.
    pub(super) fn evaluate_last_steal(&self, now: Nanos) {
        if let Some(snapshot) = self.proc.last_steal.take() {
            snapshot.victim.steal_throttle.record_steal(self.measure_outcome(snapshot, now), now);
        }
    }

    fn take_snapshot(&self, victim: &'static Proc, taken_at: Nanos) -> StealSnapshot {
        StealSnapshot {
            victim,
            taken_at,
            switch_count: victim.switch_count.get(),
            steal_count: victim.stats.steal_count.get(),
            spawn_count: victim.stats.spawn_count.get(),
            drained_by: victim.sched_tick.get() + victim.queue_len() as u64,
            thief_switch_count: self.proc.switch_count.get(),
        }
    }

    fn measure_outcome(&self, snapshot: StealSnapshot, now: Nanos) -> StealOutcome {
        let victim = snapshot.victim;
        let victim_section = get_owner(victim).map(|owner| owner.ownership.load_section());
        StealOutcome {
            run_time: now.saturating_sub(snapshot.taken_at),
            switch_count: self.proc.switch_count.get() - snapshot.thief_switch_count,
            is_victim_stalled: victim_section.is_some_and(|section| section.is_unchanged_since(ObservedBy::Thief)),
            has_victim_spawned: victim.stats.spawn_count.get() != snapshot.spawn_count,
            has_victim_stolen: victim.stats.steal_count.get() != snapshot.steal_count,
        }
    }

    fn steal_from(&self, victim: &Proc) -> bool {
        let (proc, stealer) = (self.proc, &victim.shared.stealer);
        let previous_len = proc.queue.len();
        if stealer.is_empty() || retry_steal(|| stealer.steal_batch_with_limit(&proc.queue, BATCH_SIZE)).is_none() {
            let mut batch = proc.ready_batch.borrow_mut();
            victim.overflow.steal_batch(&mut batch);
            if batch.is_empty() {
                let Some(task) = victim.run_next.take() else { return false };
                batch.push(task);
            }
            drop(batch);
            proc.push_ready_batch();
        }
        let tasks = proc.queue.len().saturating_sub(previous_len).max(1);
        proc.stats.steal_count.add(tasks as u64);
        trace_buffer::record(proc.index(), Event::Steal { victim: victim.index(), tasks });
        victim.steal_throttle.enable();
        proc.steal_throttle.refill_notify_budget();
        true
    }
}

fn iterate_victims(thief: &LocalProc) -> impl Iterator<Item = &'static Proc> + use<> {
    let own_index = thief.index();
    PROCS.iter_victims(thief.random.below(PROCS.len())).filter(move |victim| victim.index() != own_index)
}

/// Takes the tasks of `victim`, one at a time.
pub(super) fn drain_tasks(victim: &Proc) -> impl Iterator<Item = Runnable> {
    victim.run_next.take().into_iter().chain(std::iter::from_fn(|| retry_steal(|| victim.shared.stealer.steal())))
}

/// Repeats a steal that lost a race, which does not mean that the queue is empty.
fn retry_steal<T>(steal: impl FnMut() -> Steal<T>) -> Option<T> {
    std::iter::repeat_with(steal).find(|outcome| !outcome.is_retry())?.success()
}
