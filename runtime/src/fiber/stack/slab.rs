//! Stack memory, allocated from large reservations so that a million stacks need few mappings.
//!
//! A slab is an array of equal slots, each a guard followed by usable pages. A free slot reads as zeros, and holds no
//! memory unless it was prepared in a batch. A slab whose slots are all free is unmapped. No system call is made under the lock.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::candidates::Candidates;
use super::permanent_guard;
use crate::sys::mutex::{Mutex, MutexGuard};
use crate::sys::{memory, seccomp};

/// Rust probes every page of a large frame, but C code and the kernel's signal frames may skip a single page.
/// This is also a whole number of pages at every page size.
const GUARD_SIZE: usize = 64 << 10;
/// Slabs grow with the number of slots in use, between these counts and up to this size.
const MIN_SLOT_COUNT: usize = 8;
const MAX_SLOT_COUNT: usize = 256;
const MAX_SLAB_SIZE: usize = 512 << 20;

/// Slots are prepared in batches of up to this size, and only in slabs of [`MAX_SLOT_COUNT`] slots. A guard region and
/// two page faults take 8.0 µs for one slot alone, and 4.9 µs in a batch of 50.
const MAX_BATCH_SIZE: usize = 64;
/// glibc allocates for each fiber, and grows an arena by one page at a time, with an `mprotect` that waits for the batches of
/// all other threads. So a new slab grows it by this much. Without that, at 2 Ps: `parked_time` 1.2.
const HEAP_GROWTH_SIZE: usize = 512 << 10;
/// The pages at the top of a slot that every fiber touches.
const POPULATED_PAGE_COUNT: usize = 2;

static SLABS: Mutex<Slabs> = Mutex::new(Slabs { all: BTreeMap::new(), free: BTreeMap::new(), used_slot_count: 0 });
static HAS_BATCH_FAILED: AtomicBool = AtomicBool::new(false);

/// The first slab that starts at or above `address`. It may be unmapped at any time.
pub(super) fn find_slab_from(address: usize) -> Option<Arc<Slab>> {
    lock_slabs().all.range(address..).next().map(|(_, slab)| slab.clone())
}

pub(super) struct Slab {
    pub(super) pages: Range<usize>,
    slot_size: usize,
    pub(super) candidates: Candidates,
}

impl Slab {
    /// Reserves fewer than `requested_count` slots if address space is short.
    fn reserve(slot_size: usize, requested_count: usize) -> io::Result<Slab> {
        let mut slot_count =
            requested_count.clamp(MIN_SLOT_COUNT, MAX_SLOT_COUNT).min(MAX_SLAB_SIZE / slot_size).max(1);
        loop {
            match memory::reserve(slot_count * slot_size) {
                Ok(pages) => {
                    permanent_guard::prepare_reservation(pages.clone());
                    return Ok(Slab { pages, slot_size, candidates: Candidates::new(slot_count) });
                }
                Err(_) if slot_count > 1 => slot_count /= 2,
                Err(error) => {
                    let limits = memory::describe_reservation_limits(&error);
                    let message = format!("cannot map {slot_size} bytes for a stack: {error}; the limit is {limits}");
                    return Err(io::Error::new(error.kind(), message));
                }
            }
        }
    }

    fn slot_count(&self) -> usize {
        self.pages.len() / self.slot_size
    }

    fn allows_batches(&self) -> bool {
        self.slot_count() == MAX_SLOT_COUNT
            && permanent_guard::uses_guard_regions()
            && !HAS_BATCH_FAILED.load(Relaxed)
            && !seccomp::is_filtered()
    }

    /// The pages of the slot `index` that lie above its guard.
    pub(super) fn get_usable_pages(&self, index: usize) -> Range<usize> {
        let start = self.pages.start + index * self.slot_size;
        start + GUARD_SIZE..start + self.slot_size
    }
}

#[derive(Clone, Copy)]
struct FreeSlot {
    index: u16,
    has_permanent_guard: bool,
}

struct Slabs {
    /// By start address.
    all: BTreeMap<usize, Arc<Slab>>,
    /// Non-empty lists, by slot size and slab address. Allocating from the first slab of a size lets the others drain.
    free: BTreeMap<(usize, usize), Vec<FreeSlot>>,
    used_slot_count: usize,
}

fn lock_slabs() -> MutexGuard<'static, Slabs> {
    SLABS.lock()
}

impl Slabs {
    fn insert_slab(&mut self, slab: Arc<Slab>, free_slots: Vec<FreeSlot>) {
        self.free.insert((slab.slot_size, slab.pages.start), free_slots);
        self.all.insert(slab.pages.start, slab);
    }

    fn pop_slot(&mut self, slot_size: usize) -> Option<Slot> {
        let (&(_, start), free_slots) = self.free.range_mut((slot_size, 0)..=(slot_size, usize::MAX)).next()?;
        let FreeSlot { index, has_permanent_guard } = free_slots.pop()?;
        if free_slots.is_empty() {
            self.free.remove(&(slot_size, start));
        }
        self.used_slot_count += 1;
        Some(Slot { slab: self.all[&start].clone(), index, has_permanent_guard })
    }

    /// Takes free slots of `slab` that have no guard, but no more than a sixteenth of those in use, so that few are prepared in vain.
    fn pop_batch(&mut self, slab: &Slab) -> Vec<FreeSlot> {
        let key = (slab.slot_size, slab.pages.start);
        let Some(free_slots) = self.free.get_mut(&key) else { return Vec::new() };
        let batch_size = (self.used_slot_count / 16).min(MAX_BATCH_SIZE - 1);
        let start = free_slots.len().saturating_sub(batch_size);
        let batch: Vec<FreeSlot> = free_slots.extract_if(start.., |slot| !slot.has_permanent_guard).collect();
        if free_slots.is_empty() {
            self.free.remove(&key);
        }
        self.used_slot_count += batch.len();
        batch
    }

    /// If all the slots of `slab` are now free, removes it and returns them.
    fn push_slot(&mut self, slab: &Slab, slot: FreeSlot) -> Option<Vec<FreeSlot>> {
        self.used_slot_count -= 1;
        let key = (slab.slot_size, slab.pages.start);
        let free_slots = self.free.entry(key).or_default();
        free_slots.push(slot);
        if free_slots.len() < slab.slot_count() {
            return None;
        }
        self.all.remove(&slab.pages.start);
        self.free.remove(&key)
    }
}

/// Exclusive ownership of one slot of a slab.
pub(in crate::fiber) struct Slot {
    slab: Arc<Slab>,
    index: u16,
    has_permanent_guard: bool,
}

impl Slot {
    /// Allocates `usable_size` zeroed bytes, a whole number of pages, with a permanent guard if there are any.
    pub(in crate::fiber) fn allocate(usable_size: usize) -> io::Result<Slot> {
        let slot_size = GUARD_SIZE + usable_size;
        let mut slabs = lock_slabs();
        let mut slot = loop {
            if let Some(slot) = slabs.pop_slot(slot_size) {
                break slot;
            }
            let requested_count = slabs.used_slot_count;
            drop(slabs);
            let slab = Arc::new(Slab::reserve(slot_size, requested_count)?);
            if slab.allows_batches() {
                memory::grow_heap(HEAP_GROWTH_SIZE);
            }
            let free_slots = (0..slab.slot_count() as u16).map(|index| FreeSlot { index, has_permanent_guard: false });
            slabs = lock_slabs();
            slabs.insert_slab(slab, free_slots.collect());
        };
        drop(slabs);

        if !slot.has_permanent_guard && slot.slab.allows_batches() {
            slot.prepare_with_batch();
        }
        if !slot.has_permanent_guard {
            // SAFETY: this call owns the slot, whose guard is accessible and holds no data.
            slot.has_permanent_guard = unsafe { permanent_guard::install(slot.guard()) }?;
        }
        Ok(slot)
    }

    /// Gives guard regions and their top pages to this slot and to the next free ones, if the kernel supports that.
    fn prepare_with_batch(&mut self) {
        let batch = lock_slabs().pop_batch(&self.slab);
        let indices = batch.iter().map(|slot| slot.index).chain([self.index]);
        let stacks = indices.map(|index| self.slab.get_usable_pages(index.into()));
        let populated_size = POPULATED_PAGE_COUNT * memory::page_size();
        let guards = stacks.clone().map(|pages| pages.start - GUARD_SIZE..pages.start);
        let top_pages = stacks.map(|pages| pages.end - populated_size..pages.end);
        // SAFETY: this call owns the slots, and a guard holds no data.
        self.has_permanent_guard = unsafe { memory::prepare_stacks(guards, top_pages) };
        if !self.has_permanent_guard {
            HAS_BATCH_FAILED.store(true, Relaxed);
        }
        let mut slabs = lock_slabs();
        for slot in batch {
            // `self` keeps the slab in use.
            slabs.push_slot(&self.slab, FreeSlot { has_permanent_guard: self.has_permanent_guard, ..slot });
        }
    }

    pub(in crate::fiber) fn has_permanent_guard(&self) -> bool {
        self.has_permanent_guard
    }

    pub(super) fn slab(&self) -> &Slab {
        &self.slab
    }

    pub(in crate::fiber) fn index(&self) -> usize {
        self.index.into()
    }

    pub(in crate::fiber) fn guard(&self) -> Range<usize> {
        let end = self.usable().start;
        end - GUARD_SIZE..end
    }

    pub(in crate::fiber) fn usable(&self) -> Range<usize> {
        self.slab.get_usable_pages(self.index())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: dropping the slot ends every use of its pages.
        unsafe { memory::reset(self.usable()) };
        let free_slot = FreeSlot { index: self.index, has_permanent_guard: self.has_permanent_guard };
        let Some(free_slots) = lock_slabs().push_slot(&self.slab, free_slot) else { return };
        // SAFETY: no slot of the slab is in use, and none can be allocated.
        if unsafe { memory::unreserve(self.slab.pages.clone()) }.is_err() {
            // Unmapping the middle of a mapping needs one more mapping, and the process is at its limit.
            lock_slabs().insert_slab(self.slab.clone(), free_slots);
        }
    }
}
