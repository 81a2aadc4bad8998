//! `mprotect` guards, for the stacks that have no [permanent guard](super::permanent_guard).
//!
//! Such a guard costs two mappings, of which a process has about 65,000. But only a running stack can overflow, so a
//! bounded table holds the guards, and a stack's guard is restored before it resumes. [`resume`](super::resume) has the
//! protocol.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::resume::{Flag, ResumeState, ResumeStateRef};
use super::slab::Slot;
use crate::sys::membarrier;
use crate::sys::memory::{self, Access};
use crate::sys::mutex::{Mutex, MutexGuard};
use crate::sys::process;

pub(super) const MAPPINGS_PER_GUARD: usize = 2;
/// Bounds the table's allocation where `vm.max_map_count` is practically unlimited.
const MAX_GUARD_COUNT: usize = 1 << 20;
/// The number of guards that are evicted for one heavy fence.
const MAX_BATCH_SIZE: usize = 256;
/// One in this many new guards replaces an old one. The others are evicted first.
const PROMOTION_INTERVAL: usize = 8;

/// Not a spin lock, since its holder makes system calls.
static TABLE: Mutex<Table> = Mutex::new(Table { entries: Vec::new(), hand: 0, budget: 0, max_budget: 0 });

pub(in crate::fiber) fn init() {
    let max_budget = (memory::read_mapping_limit() / MAPPINGS_PER_GUARD).min(MAX_GUARD_COUNT);
    // A resumer must not allocate, since a preempted task may hold malloc's lock.
    let entries = Vec::with_capacity(max_budget);
    *lock_table() = Table { entries, hand: 0, budget: max_budget / 2, max_budget };
}

pub(super) fn count_installed() -> usize {
    lock_table().entries.len()
}

pub(in crate::fiber) fn get_budget() -> usize {
    lock_table().budget
}

/// Evicts the guards that exceed `guard_count`, and releases the lock between two batches.
pub(in crate::fiber) fn set_budget(guard_count: usize) {
    loop {
        let mut table = lock_table();
        table.budget = guard_count.min(table.max_budget);
        if table.entries.len() <= table.budget || !table.evict_some() {
            return;
        }
    }
}

#[cfg(test)]
pub(in crate::fiber) fn set_max_budget(guard_count: usize) {
    lock_table().max_budget = guard_count;
    set_budget(guard_count);
}

/// Installs the guard of `slot` if it is absent, and protects it from eviction. Aborts if it cannot be installed.
///
/// # Safety
/// [`unregister`] is called for `state` before it is moved or freed.
pub(super) unsafe fn restore(state: &ResumeState, slot: &Slot) {
    let mut table = lock_table();
    if state.has(Flag::GuardAbsent) {
        // SAFETY: `unregister` drops the entry.
        let entry = Entry { state: unsafe { ResumeStateRef::new(state) }, pages: slot.guard() };
        if let Err(error) = table.install(entry) {
            process::abort_with(format_args!(
                "fatal runtime error: cannot guard a task's stack: {error}\nThe process has run out of memory \
                 mappings. Raise vm.max_map_count, or use Linux 6.13 or later, where guards need none."
            ));
        }
    }
    state.clear(Flag::GuardCold);
}

/// Removes the `mprotect` guard of a stack that will never run again.
pub(super) fn unregister(state: &ResumeState) {
    let mut table = lock_table();
    if !state.has(Flag::GuardAbsent) {
        table.remove(state.guard_index.load(Relaxed) as usize);
    }
}

struct Entry {
    state: ResumeStateRef,
    pages: Range<usize>,
}

/// The installed guards, the newest last.
///
/// Eviction takes mostly the newest. Tasks tend to run in a cycle, on which evicting the least recently used would miss
/// every time. The promoted ones let the table follow a working set that changes.
///
/// Invariant: when the lock is free, no entry is marked cold.
struct Table {
    entries: Vec<Entry>,
    /// The index of the old entry that was replaced last.
    hand: usize,
    /// The maximum number of entries. Exceeded only while that many stacks are in use at once.
    budget: usize,
    max_budget: usize,
}

fn lock_table() -> MutexGuard<'static, Table> {
    TABLE.lock()
}

impl Table {
    fn install(&mut self, entry: Entry) -> io::Result<()> {
        if self.entries.len() >= self.budget {
            self.evict_some();
        }
        // SAFETY: a guard holds no data.
        while let Err(error) = unsafe { memory::set_access(entry.pages.clone(), Access::None) } {
            // The rest of the program has taken more mappings since they were last counted.
            let installed_count = self.entries.len();
            self.budget = installed_count / 2;
            while self.entries.len() > self.budget && self.evict_some() {}
            if self.entries.len() == installed_count {
                return Err(error);
            }
        }
        entry.state.clear(Flag::GuardAbsent);
        entry.state.guard_index.store(self.entries.len() as u32, Relaxed);
        self.entries.push(entry);
        Ok(())
    }

    /// Evicts one batch. Returns false if every stack is in use, or the fence fails.
    fn evict_some(&mut self) -> bool {
        let entry_count = self.entries.len();
        let batch = entry_count - entry_count.div_ceil(4).min(MAX_BATCH_SIZE)..entry_count;
        let promoted = batch.start..batch.start + batch.len().div_ceil(PROMOTION_INTERVAL);
        // Until the hand has made one revolution.
        for _ in 0..entry_count.div_ceil(promoted.len().max(1)) {
            promoted.clone().for_each(|index| self.promote(index));
            if !self.mark_cold(batch.clone()) {
                continue;
            }
            let is_fenced = membarrier::heavy_fence();
            for index in batch.clone().rev() {
                if is_fenced && self.entries[index].state.may_modify(Flag::GuardCold) {
                    self.remove(index);
                } else {
                    self.entries[index].state.clear(Flag::GuardCold);
                }
            }
            if !is_fenced || self.entries.len() < entry_count {
                break;
            }
        }
        self.entries.len() < entry_count
    }

    /// Exchanges the entry `index` with the next old one.
    fn promote(&mut self, index: usize) {
        self.hand = (self.hand + 1) % self.entries.len();
        self.entries.swap(index, self.hand);
        for index in [index, self.hand] {
            self.entries[index].state.guard_index.store(index as u32, Relaxed);
        }
    }

    /// Marks the stacks that appear to be saved, and returns whether there are any.
    fn mark_cold(&self, batch: Range<usize>) -> bool {
        let mut has_marked = false;
        for entry in self.entries[batch].iter().filter(|entry| !entry.state.context.is_in_use()) {
            has_marked |= entry.state.set(Flag::GuardCold);
        }
        has_marked
    }

    fn remove(&mut self, index: usize) {
        let entry = self.entries.swap_remove(index);
        if let Some(moved) = self.entries.get(index) {
            moved.state.guard_index.store(index as u32, Relaxed);
        }
        entry.state.set(Flag::GuardAbsent);
        // SAFETY: a guard holds no data. If the call fails, the guard stays, which is harmless.
        _ = unsafe { memory::set_access(entry.pages, Access::ReadWrite) };
    }
}
