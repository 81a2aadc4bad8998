//! A list that only grows and whose entries are never freed, so that reading it takes no lock.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};

pub(crate) struct AppendOnlyTable<T, const CAPACITY: usize> {
    len: AtomicUsize,
    entries: [AtomicPtr<T>; CAPACITY],
}

impl<T: Sync + 'static, const CAPACITY: usize> AppendOnlyTable<T, CAPACITY> {
    pub(crate) const fn new() -> Self {
        AppendOnlyTable { len: AtomicUsize::new(0), entries: [const { AtomicPtr::new(ptr::null_mut()) }; CAPACITY] }
    }

    /// Adds `make(index)`. One caller at a time.
    pub(crate) fn push(&self, make: impl FnOnce(usize) -> T) -> &'static T {
        let index = self.len();
        self.entries[index].store(Box::into_raw(Box::new(make(index))), Release);
        self.len.store(index + 1, Release);
        self.get(index)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Acquire)
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &'static T {
        // SAFETY: an entry is null or a leaked box.
        unsafe { self.entries[index].load(Acquire).as_ref() }.expect("the index came from this table")
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static T> {
        self.iter_from(0)
    }

    /// Every entry, starting at `start` and wrapping around.
    pub(crate) fn iter_from(&self, start: usize) -> impl Iterator<Item = &'static T> {
        let len = self.len();
        let start = start.min(len);
        (start..len).chain(0..start).map(|index| self.get(index))
    }
}
