//! The one rule by which a growable container returns memory after a burst.
//!
//! A container that is less than a quarter full shrinks to twice its length. Its length must then halve or double before
//! the next reallocation, so the cost per operation stays constant. Containers with stable keys cannot move their
//! elements, and use [`PagedSlab`](super::paged_slab::PagedSlab) instead.

use std::collections::VecDeque;

/// No container shrinks below this size, so ordinary fluctuations never reach the allocator.
const RETAINED_BYTES: usize = 64 << 10;

pub(crate) trait Shrink {
    /// Applies the rule. Call it after removing elements.
    fn shrink_if_sparse(&mut self);
}

/// The capacity to shrink to, or `None` if the container keeps its allocation.
#[inline(always)]
fn get_target_capacity<T>(len: usize, capacity: usize) -> Option<usize> {
    let retained_count = RETAINED_BYTES.checked_div(size_of::<T>())?.max(1);
    (capacity > retained_count && len < capacity / 4).then(|| retained_count.max(2 * len))
}

macro_rules! impl_shrink {
    ($($container:ident),*) => {$(
        impl<T> Shrink for $container<T> {
            #[inline(always)]
            fn shrink_if_sparse(&mut self) {
                #[cold]
                #[inline(never)]
                fn shrink_to<T>(container: &mut $container<T>, capacity: usize) {
                    container.shrink_to(capacity);
                }
                if let Some(capacity) = get_target_capacity::<T>(self.len(), self.capacity()) {
                    shrink_to(self, capacity);
                }
            }
        }
    )*};
}

impl_shrink!(Vec, VecDeque);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_follows_length_with_few_reallocations() {
        let mut queue: VecDeque<u64> = (0..1 << 18).collect();
        let mut reallocation_count = 0;
        for expected in 0..1 << 18 {
            let old_capacity = queue.capacity();
            assert_eq!(queue.pop_front(), Some(expected));
            queue.shrink_if_sparse();
            reallocation_count += usize::from(queue.capacity() != old_capacity);
            assert!(queue.capacity() <= (RETAINED_BYTES / 8).max(4 * queue.len() + 3));
        }
        assert_eq!((queue.capacity(), reallocation_count), (RETAINED_BYTES / 8, 5));
    }

    #[test]
    fn small_and_zero_sized_containers_keep_their_capacity() {
        assert_eq!(get_target_capacity::<u8>(0, RETAINED_BYTES), None);
        assert_eq!(get_target_capacity::<()>(0, usize::MAX), None);
        assert_eq!(get_target_capacity::<[u8; 2 * RETAINED_BYTES]>(0, 4), Some(1));
    }
}
