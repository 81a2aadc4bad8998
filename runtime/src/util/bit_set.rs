//! A lock-free set of small numbers. It never allocates, so the monitor and the signal handler can use it.

use crate::sys::atomic::{AtomicU64, AtomicUsize, Ordering::*};
use std::ops::Range;

/// Holds numbers below `64 * WORDS`. The thread that removes a number sees what was written before its insertion. Protocols
/// supply their own full fences.
pub(crate) struct BitSet<const WORDS: usize> {
    /// No word from here on was ever written.
    words_in_use: AtomicUsize,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> BitSet<WORDS> {
    pub(crate) const fn new() -> Self {
        BitSet { words_in_use: AtomicUsize::new(1), words: [const { AtomicU64::new(0) }; WORDS] }
    }

    pub(crate) fn insert(&self, number: usize) {
        if number / 64 >= self.words_in_use.load(Relaxed) {
            self.words_in_use.fetch_max(number / 64 + 1, Relaxed);
        }
        self.words[number / 64].fetch_or(bit(number), AcqRel);
    }

    /// Returns whether this call was the one that removed it.
    pub(crate) fn remove(&self, number: usize) -> bool {
        self.words[number / 64].fetch_and(!bit(number), AcqRel) & bit(number) != 0
    }

    #[inline]
    pub(crate) fn contains(&self, number: usize) -> bool {
        self.words[number / 64].load(Acquire) & bit(number) != 0
    }

    /// The members from `64 * index` on, as bits.
    #[inline]
    pub(crate) fn load_word(&self, index: usize) -> u64 {
        self.words[index].load(Acquire)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        iterate_bits(0..64 * self.words_in_use.load(Relaxed), |index| self.load_word(index))
    }

    /// The smallest member that is at least `start`.
    #[inline]
    pub(crate) fn first_from(&self, start: usize) -> Option<usize> {
        let mut mask = !(bit(start) - 1);
        (start / 64..self.words_in_use.load(Relaxed)).find_map(|index| {
            let word = self.words[index].load(Relaxed) & std::mem::replace(&mut mask, !0);
            Some(index * 64 + word.lowest_one()? as usize)
        })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first_from(0).is_none()
    }

    pub(crate) fn len(&self) -> usize {
        self.count_below(64 * self.words_in_use.load(Relaxed))
    }

    pub(crate) fn count_below(&self, limit: usize) -> usize {
        let mask = |index: usize| if index == limit / 64 { bit(limit) - 1 } else { !0 };
        (0..limit.div_ceil(64)).map(|index| (self.words[index].load(Relaxed) & mask(index)).count_ones() as usize).sum()
    }

    /// Removes the first member below `limit`, searching from `start` and wrapping around.
    pub(crate) fn take(&self, start: usize, limit: usize) -> Option<usize> {
        loop {
            let first_from = |start: usize| self.first_from(start).filter(|&number| number < limit);
            let number = first_from(start).or_else(|| first_from(0))?;
            if self.remove(number) {
                return Some(number);
            }
        }
    }
}

/// The set bits in `range` of the words that `load_word` returns by index, in rising order.
#[inline]
pub(crate) fn iterate_bits(range: Range<usize>, load_word: impl Fn(usize) -> u64) -> impl Iterator<Item = usize> {
    let (mut next_index, mut word, mut start_mask) = (range.start / 64, 0_u64, !(bit(range.start) - 1));
    std::iter::from_fn(move || {
        while word == 0 && next_index * 64 < range.end {
            word = load_word(next_index) & std::mem::replace(&mut start_mask, !0);
            next_index += 1;
        }
        let offset = word.lowest_one()? as usize;
        word &= word - 1;
        Some((next_index - 1) * 64 + offset).filter(|&number| number < range.end)
    })
}

fn bit(number: usize) -> u64 {
    1 << (number % 64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iteration_keeps_to_its_range() {
        let set = BitSet::<4>::new();
        [3, 63, 64, 130, 255].into_iter().for_each(|number| set.insert(number));
        let collect = |range: Range<usize>| iterate_bits(range, |index| set.load_word(index)).collect::<Vec<usize>>();
        assert_eq!([collect(4..131), collect(64..130), collect(3..3)], [vec![63, 64, 130], vec![64], vec![]]);
        assert!(set.iter().eq([3, 63, 64, 130, 255]));
    }

    #[test]
    fn take_rotates_below_the_limit() {
        let set = BitSet::<4>::new();
        [3, 63, 64, 130, 255].into_iter().for_each(|number| set.insert(number));
        let taken: Vec<usize> = std::iter::from_fn(|| set.take(64, 255)).collect();
        assert_eq!(taken, [64, 130, 3, 63]);
        assert_eq!((set.len(), set.take(256, 256), set.is_empty()), (1, Some(255), true));
    }
}
