//! A slab that returns memory after a burst, even while some entries remain.
//!
//! Keys are stable, so entries cannot be compacted. Instead those past the first page are stored in small pages, each
//! freed with its last entry. A new entry goes to the lowest page with a vacant slot, so that the high pages drain.

use super::shrink::Shrink;
use slab::Slab;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Index, IndexMut};

/// The first page grows on demand to this many entries, and is never freed.
const FIRST_PAGE_LEN: usize = 1024;
/// The entries in each further page, and so the most slots that one surviving entry keeps allocated.
const PAGE_LEN: usize = 128;

pub(crate) struct PagedSlab<T> {
    first_page: Slab<T>,
    overflow: Option<Box<Overflow<T>>>,
}

struct Overflow<T> {
    /// The last page is not empty.
    pages: Vec<Slab<T>>,
    /// The index of each page that is not full, and possibly indices past the end of `pages`.
    open_pages: BinaryHeap<Reverse<usize>>,
}

impl<T> PagedSlab<T> {
    pub(crate) const fn new() -> PagedSlab<T> {
        PagedSlab { first_page: Slab::new(), overflow: None }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first_page.is_empty() && self.overflow.is_none()
    }

    /// An upper bound on the slots, occupied or vacant, that an iteration visits.
    #[inline]
    pub(crate) fn slot_count(&self) -> usize {
        self.first_page.capacity() + self.overflow.as_ref().map_or(0, |overflow| overflow.pages.len() * PAGE_LEN)
    }

    /// Returns the new entry's key.
    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> usize {
        if self.first_page.len() < FIRST_PAGE_LEN {
            return self.first_page.insert(value);
        }
        let new_overflow = || Box::new(Overflow { pages: Vec::new(), open_pages: BinaryHeap::new() });
        FIRST_PAGE_LEN + self.overflow.get_or_insert_with(new_overflow).insert(value)
    }

    #[inline]
    pub(crate) fn get(&self, key: usize) -> Option<&T> {
        match key.checked_sub(FIRST_PAGE_LEN) {
            None => self.first_page.get(key),
            Some(key) => self.overflow.as_ref()?.pages.get(key / PAGE_LEN)?.get(key % PAGE_LEN),
        }
    }

    #[inline]
    fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        match key.checked_sub(FIRST_PAGE_LEN) {
            None => self.first_page.get_mut(key),
            Some(key) => self.overflow.as_mut()?.pages.get_mut(key / PAGE_LEN)?.get_mut(key % PAGE_LEN),
        }
    }

    /// Returns `None` if `key` is vacant.
    #[inline]
    pub(crate) fn remove(&mut self, key: usize) -> Option<T> {
        let Some(key) = key.checked_sub(FIRST_PAGE_LEN) else { return self.first_page.try_remove(key) };
        let overflow = self.overflow.as_mut()?;
        let value = overflow.remove(key);
        if overflow.pages.is_empty() {
            self.overflow = None;
        }
        value
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        let overflow_pages = self.overflow.iter().flat_map(|overflow| &overflow.pages);
        [&self.first_page].into_iter().chain(overflow_pages).flatten().map(|(_, value)| value)
    }

    /// Passes every value to `consume`.
    #[inline]
    pub(crate) fn consume_values(self, mut consume: impl FnMut(T)) {
        self.first_page.into_iter().for_each(|(_, value)| consume(value));
        if let Some(overflow) = self.overflow {
            overflow.pages.into_iter().flatten().for_each(|(_, value)| consume(value));
        }
    }
}

impl<T> Overflow<T> {
    fn insert(&mut self, value: T) -> usize {
        let index = self.open_pages.peek().map_or(usize::MAX, |lowest| lowest.0).min(self.pages.len());
        if index == self.pages.len() {
            self.pages.push(Slab::with_capacity(PAGE_LEN));
            self.open_pages.clear();
            self.open_pages.push(Reverse(index));
        }
        let page = &mut self.pages[index];
        let offset = page.insert(value);
        if page.len() == PAGE_LEN {
            self.open_pages.pop();
        }
        index * PAGE_LEN + offset
    }

    fn remove(&mut self, key: usize) -> Option<T> {
        let index = key / PAGE_LEN;
        let page = self.pages.get_mut(index)?;
        let value = page.try_remove(key % PAGE_LEN)?;
        if page.len() == PAGE_LEN - 1 {
            self.open_pages.push(Reverse(index));
        } else if page.is_empty() {
            *page = Slab::new();
            while self.pages.pop_if(|page| page.is_empty()).is_some() {}
            self.pages.shrink_if_sparse();
        }
        Some(value)
    }
}

impl<T> Default for PagedSlab<T> {
    fn default() -> PagedSlab<T> {
        PagedSlab::new()
    }
}

impl<T> Index<usize> for PagedSlab<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: usize) -> &T {
        self.get(key).unwrap_or_else(|| panic!("slab key {key} is vacant"))
    }
}

impl<T> IndexMut<usize> for PagedSlab<T> {
    #[inline]
    fn index_mut(&mut self, key: usize) -> &mut T {
        self.get_mut(key).unwrap_or_else(|| panic!("slab key {key} is vacant"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::random::Random;

    #[test]
    fn surviving_entries_keep_only_their_own_pages() {
        let mut slab = PagedSlab::new();
        let keys: Vec<usize> = (0..100_000).map(|value| slab.insert(value)).collect();
        for value in (0..100_000).filter(|value| value % 10_000 != 9_999) {
            assert_eq!(slab.remove(keys[value]), Some(value));
        }
        let allocated_count: usize = slab.overflow.as_ref().unwrap().pages.iter().map(Slab::capacity).sum();
        assert_eq!(allocated_count, 10 * PAGE_LEN);
        assert!(slab.values().copied().eq((9_999..100_000).step_by(10_000)));
    }

    #[test]
    fn keys_stay_valid_across_growth_and_drain() {
        let (mut slab, mut entries) = (PagedSlab::new(), Vec::new());
        let (random, mut value) = (Random::new(), 0);
        for target_len in [3000, 5, 2000, 1100, 4000, 0] {
            while entries.len() != target_len {
                let insert_percent = if entries.len() < target_len { 75 } else { 25 };
                if entries.is_empty() || random.below(100) < insert_percent {
                    value += 1;
                    entries.push((slab.insert(value), value));
                } else {
                    let (key, value) = entries.swap_remove(random.below(entries.len()));
                    assert_eq!((slab.remove(key), slab.remove(key)), (Some(value), None));
                }
            }
            assert!(entries.iter().all(|&(key, value)| slab[key] == value));
            assert_eq!(slab.values().count(), target_len);
        }
        assert!(slab.is_empty());
    }
}
