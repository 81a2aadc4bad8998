//! The table of all Ps, and the masks by which scans skip the idle ones.
//!
//! - An idle P that has tasks is in `idle_with_tasks`. Its last owner sets the bit before it marks the P idle, and the
//!   next one clears it. A scan reads the idle mask first, so it visits every P that is not on its way to a new owner.
//! - A P that has timers is in `with_timers`. The bit is set after a timer becomes its heap's earliest, before the fence
//!   that announces the timer, and is cleared only under the lock of an empty heap.

use super::idle::{IDLE, ProcSet, get_enabled_proc_count};
use super::state::{LocalProc, Proc, ProcState};
use crate::cpu_limit::MAX_PROCS;
use crate::sys::clock::{NEVER, Nanos};
use crate::util::append_only_table::AppendOnlyTable;
use crate::util::bit_set::iterate_bits;

pub(crate) static PROCS: ProcTable =
    ProcTable { idle_with_tasks: ProcSet::new(), with_timers: ProcSet::new(), entries: AppendOnlyTable::new() };

pub(crate) struct ProcTable {
    idle_with_tasks: ProcSet,
    with_timers: ProcSet,
    entries: AppendOnlyTable<ProcEntry, MAX_PROCS>,
}

struct ProcEntry(LocalProc);

// SAFETY: threads other than the P's owner reach only its `Proc`; see `ProcTable::get_local`.
unsafe impl Sync for ProcEntry {}

impl ProcTable {
    pub(crate) fn get(&self, index: usize) -> &'static Proc {
        &self.entries.get(index).0
    }

    /// # Safety
    /// The caller owns the P for as long as it uses the result, or has stopped the world.
    pub(crate) unsafe fn get_local(&self, index: usize) -> &'static LocalProc {
        &self.entries.get(index).0
    }

    /// The number of Ps ever created, disabled ones included.
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Creates idle Ps until there are `count`. One caller at a time.
    pub(crate) fn grow(&self, count: usize) {
        while self.len() < count {
            self.put_idle(&self.entries.push(|index| ProcEntry(LocalProc::new(index))).0);
        }
    }

    pub(crate) fn are_all_idle(&self) -> bool {
        IDLE.procs.len() == self.len()
    }

    /// Gives up a P that is in transit.
    pub(crate) fn put_idle(&self, local: &LocalProc) {
        self.record_queued_tasks(local);
        local.state.set(ProcState::Idle);
        IDLE.procs.insert(local.index());
    }

    pub(crate) fn record_queued_tasks(&self, proc: &Proc) {
        if proc.has_tasks() {
            self.idle_with_tasks.insert(proc.index());
        }
    }

    /// Takes the first idle P from index `preferred` on that is not disabled.
    pub(crate) fn take_idle(&self, preferred: usize) -> Option<&'static LocalProc> {
        IDLE.procs.take(preferred, get_enabled_proc_count()).map(|index| self.begin_transit(index))
    }

    /// Takes `proc` if it is idle, disabled or not.
    pub(crate) fn take_if_idle(&self, proc: &Proc) -> Option<&'static LocalProc> {
        IDLE.procs.remove(proc.index()).then(|| self.begin_transit(proc.index()))
    }

    fn begin_transit(&self, index: usize) -> &'static LocalProc {
        if self.idle_with_tasks.contains(index) {
            self.idle_with_tasks.remove(index);
        }
        let local = &self.entries.get(index).0;
        local.state.set(ProcState::InTransit);
        local
    }

    /// Call after a timer has become the earliest of `proc`.
    #[inline]
    pub(crate) fn record_timer(&self, proc: &Proc) {
        if !self.with_timers.contains(proc.index()) {
            self.with_timers.insert(proc.index());
        }
    }

    /// Removes the idle Ps that no longer have timers from the mask. It takes their heaps' locks.
    pub(crate) fn prune_timer_mask(&self) {
        for proc in self.iter_with_timers(0).filter(|proc| proc.timers.earliest() == NEVER && proc.is_idle()) {
            proc.timers.run_if_empty(|| _ = self.with_timers.remove(proc.index()));
        }
    }

    pub(crate) fn find_earliest_timer(&self) -> Nanos {
        self.iter_with_timers(0).map(|proc| proc.timers.earliest()).min().unwrap_or(NEVER)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static Proc> {
        self.entries.iter().map(|entry| &*entry.0)
    }

    /// This and the other filtered iterators begin at index `start`, and wrap around.
    pub(crate) fn iter_busy(&self, start: usize) -> impl Iterator<Item = &'static Proc> {
        self.iter_masked(start, |word| !IDLE.procs.load_word(word))
    }

    /// Every P that may have tasks.
    pub(crate) fn iter_victims(&self, start: usize) -> impl Iterator<Item = &'static Proc> {
        self.iter_masked(start, |word| !IDLE.procs.load_word(word) | self.idle_with_tasks.load_word(word))
    }

    pub(crate) fn iter_idle_with_tasks(&self) -> impl Iterator<Item = &'static Proc> {
        let candidates = self.iter_masked(0, |word| self.idle_with_tasks.load_word(word));
        candidates.filter(|proc| proc.is_idle() && proc.has_tasks())
    }

    pub(crate) fn iter_with_timers(&self, start: usize) -> impl Iterator<Item = &'static Proc> {
        self.iter_masked(start, |word| self.with_timers.load_word(word))
    }

    fn iter_masked(
        &self,
        start: usize,
        load_word: impl Fn(usize) -> u64 + Copy,
    ) -> impl Iterator<Item = &'static Proc> {
        let indices = iterate_bits(start..self.len(), load_word).chain(iterate_bits(0..start, load_word));
        indices.map(|index| self.get(index))
    }
}
