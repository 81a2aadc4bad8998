//! The fibers of one slab that have run since their unused pages were last released.
//!
//! Each slot has its own lock, so a resumer waits only for a release of its own fiber's pages. A bitmap of the occupied
//! entries lets a sweep skip the others without touching them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::resume::ResumeStateRef;
use crate::sys::mutex::{Mutex, MutexGuard};

const WORD_BITS: usize = u64::BITS as usize;

pub(super) struct Candidates {
    entries: Box<[Mutex<Option<ResumeStateRef>>]>,
    /// A bit changes only under the lock of its entry. Without that lock it is a hint.
    occupied: Box<[AtomicU64]>,
}

impl Candidates {
    pub(super) fn new(slot_count: usize) -> Candidates {
        Candidates {
            entries: (0..slot_count).map(|_| Mutex::new(None)).collect(),
            occupied: (0..slot_count.div_ceil(WORD_BITS)).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// The first occupied entry at or after `index`.
    pub(super) fn find_from(&self, mut index: usize) -> Option<usize> {
        loop {
            let bits = self.occupied.get(index / WORD_BITS)?.load(Relaxed) >> (index % WORD_BITS);
            if let Some(distance) = bits.lowest_one() {
                return Some(index + distance as usize);
            }
            index = (index + 1).next_multiple_of(WORD_BITS);
        }
    }

    pub(super) fn lock(&self, index: usize) -> LockedEntry<'_> {
        LockedEntry {
            state: self.entries[index].lock(),
            word: &self.occupied[index / WORD_BITS],
            mask: 1 << (index % WORD_BITS),
        }
    }
}

pub(super) struct LockedEntry<'a> {
    state: MutexGuard<'a, Option<ResumeStateRef>>,
    word: &'a AtomicU64,
    mask: u64,
}

impl LockedEntry<'_> {
    pub(super) fn get(&self) -> Option<&ResumeStateRef> {
        self.state.as_ref()
    }

    pub(super) fn insert(&mut self, state: ResumeStateRef) {
        if self.state.replace(state).is_none() {
            self.word.fetch_or(self.mask, Relaxed);
        }
    }

    pub(super) fn remove(&mut self) {
        if self.state.take().is_some() {
            self.word.fetch_and(!self.mask, Relaxed);
        }
    }
}
