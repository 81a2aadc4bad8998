//! Cheap random numbers, for choosing a victim or a select case.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

/// wyrand.
pub(crate) struct Random(Cell<u64>);

impl Random {
    pub(crate) fn new() -> Random {
        Random(Cell::new(RandomState::new().hash_one(0)))
    }

    #[inline]
    pub(crate) fn below(&self, limit: usize) -> usize {
        let state = self.0.get().wrapping_add(0xa076_1d64_78bd_642f);
        self.0.set(state);
        let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
        let uniform = (product >> 64) as u64 ^ product as u64;
        ((u128::from(uniform) * limit as u128) >> 64) as usize
    }
}
