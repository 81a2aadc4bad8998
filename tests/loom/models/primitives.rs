//! The parker, the spin lock and the bit set.

use crate::harness::threads::{race, race3};
use crate::harness::{Data, check};
use crate::sys::clock::{self, NEVER};
use crate::util::bit_set::BitSet;
use crate::util::parker::Parker;
use crate::util::spin_lock::SpinLock;

pub(super) fn parker_keeps_notification_after_timeout_and_can_be_freed_at_once() {
    check(4, || {
        let (parker, message) = (Box::new(Parker::new()), Data::new(0));
        let address = &raw const *parker;
        let wait = || {
            assert!(parker.park_until(clock::now() + 1) || parker.park_until(NEVER));
            assert!(!parker.is_notified());
            drop(parker);
            assert_eq!(message.get(), 1);
        };
        race(wait, || {
            message.increment();
            // SAFETY: the parker lives until it has been unparked.
            unsafe { Parker::unpark_raw(address) }
        });
    });
}

pub(super) fn parker_misses_no_concurrent_unpark() {
    check(2, || {
        use crate::sys::atomic::{AtomicU8, Ordering::Relaxed};
        let (parker, event_count) = (Parker::new(), AtomicU8::new(0));
        let unpark = || {
            event_count.fetch_add(1, Relaxed);
            parker.unpark();
        };
        race3(unpark, unpark, || {
            while event_count.load(Relaxed) < 2 {
                assert!(parker.park_until(NEVER));
            }
        });
    });
}

pub(super) fn spin_lock_excludes() {
    check(3, || {
        let count = SpinLock::new(Data::new(0));
        let add = || {
            let count = count.lock();
            count.increment();
        };
        race(|| (add(), add()), || (add(), add()));
        assert_eq!(count.lock().get(), 4);
    });
}

pub(super) fn bit_set_member_is_taken_once_with_earlier_writes() {
    check(2, || {
        let (set, access_counts) = (BitSet::<2>::new(), [Data::new(0), Data::new(0)]);
        let insert = |word: usize| {
            access_counts[word].increment();
            set.insert(64 * word);
        };
        let take = |start: usize| set.take(start, 128).map(|member| access_counts[member / 64].increment());
        race(|| ((0..2).for_each(insert), take(0)), || (take(64), take(64)));
        while take(0).is_some() {}
        assert_eq!(access_counts.map(|count| count.get()), [2, 2]);
    });
}
