//! std's atomic types, on the harness's words.

use crate::harness::StaticCell;
use crate::harness::memory::Word;

pub(crate) use crate::harness::memory::fence;
pub(crate) use std::sync::atomic::Ordering;

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicU8 = Atomic<u8>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicU64 = Atomic<u64>;
pub(crate) type AtomicUsize = Atomic<usize>;

#[derive(Default)]
pub(crate) struct Atomic<T>(pub(super) Word, std::marker::PhantomData<T>);

pub(crate) trait Value: Copy {
    fn to_bits(self) -> u64;
    /// Truncates.
    fn from_bits(bits: u64) -> Self;
}

macro_rules! impl_value {
    ($($type:ty: $from_bits:expr),*) => {$(
        impl Value for $type {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> $type {
                $from_bits(bits)
            }
        }

        impl Atomic<$type> {
            pub(crate) const fn new(value: $type) -> Self {
                Atomic(Word::new(value as u64), std::marker::PhantomData)
            }
        }
    )*};
}

impl_value!(bool: |bits| bits != 0, u8: |bits| bits as u8, u32: |bits| bits as u32, u64: |bits| bits, usize: |bits| bits as usize);

macro_rules! impl_read_modify_write {
    ($($name:ident: $operation:expr),*) => {$(
        pub(crate) fn $name(&self, operand: T, order: Ordering) -> T {
            T::from_bits(self.0.modify(order, |bits| T::from_bits($operation(bits, operand.to_bits())).to_bits()))
        }
    )*};
}

impl<T: Value> Atomic<T> {
    impl_read_modify_write! {
        swap: |_, new| new,
        fetch_or: std::ops::BitOr::bitor,
        fetch_and: std::ops::BitAnd::bitand,
        fetch_max: u64::max,
        fetch_min: u64::min,
        fetch_add: u64::wrapping_add,
        fetch_sub: u64::wrapping_sub
    }

    pub(crate) fn load(&self, order: Ordering) -> T {
        T::from_bits(self.0.load(order))
    }

    pub(crate) fn store(&self, value: T, order: Ordering) {
        self.swap(value, if order == Ordering::SeqCst { Ordering::Release } else { order });
    }

    pub(crate) fn compare_exchange(&self, expected: T, new: T, success: Ordering, failure: Ordering) -> Result<T, T> {
        self.0.exchange(expected.to_bits(), new.to_bits(), success, failure).map(T::from_bits).map_err(T::from_bits)
    }

    pub(crate) fn try_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut update: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut current = self.load(failure);
        loop {
            match self.compare_exchange(current, update(current).ok_or(current)?, success, failure) {
                Ok(previous) => return Ok(previous),
                Err(changed) => current = changed,
            }
        }
    }

    /// Retries are not modelled, since a failed attempt has no effect.
    pub(crate) fn update(&self, success: Ordering, _failure: Ordering, update: impl FnOnce(T) -> T) -> T {
        T::from_bits(self.0.modify(success, |bits| update(T::from_bits(bits)).to_bits()))
    }
}

/// Counters steer only heuristics, so they add no interleavings.
#[derive(Default)]
pub(crate) struct Counter(StaticCell<u64>);

impl Counter {
    pub(crate) const fn new() -> Counter {
        Counter(StaticCell::new(0))
    }

    pub(crate) fn add(&self, amount: u64) {
        self.0.set(self.get().wrapping_add(amount));
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.set(value);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.get()
    }
}
