//! The table in which tasks wait for libc's futex calls. It has one bucket, so all words collide.

use super::TIMEOUT;
use crate::harness::{check, check_with_bounds};
use crate::harness::threads::{race, race3};
use crate::park::address::{AddressTable, Sweep, WOKEN};
use crate::sched::CriticalSection;
use crate::sys::atomic::{AtomicU32, Ordering::Relaxed};
use crate::sys::clock::{self, NEVER, Nanos};
use crate::task::{Node, WaitReason, Wakeups};
use crate::util::parker::Parker;
use std::sync::OnceLock;

struct Futexes {
    table: OnceLock<AddressTable>,
    words: [AtomicU32; 2],
}

impl Futexes {
    fn new() -> Futexes {
        Futexes { table: AddressTable::new(1).into(), words: [AtomicU32::new(0), AtomicU32::new(0)] }
    }

    fn table(&self) -> &AddressTable {
        self.table.get().unwrap()
    }

    fn address(&self, index: usize) -> usize {
        (&raw const self.words[index]).addr()
    }

    /// Waits while the word is 0. Returns whether the table ended the wait.
    fn wait(&self, index: usize, deadline: Nanos) -> bool {
        let mut section = CriticalSection::enter();
        let (waiter, node) = (section.waiter(1, deadline), Node::new(()));
        // SAFETY: `node` and `waiter` stay in this frame until the table has claimed the waiter or removed the node.
        unsafe {
            if !self.table().enqueue(&self.words[index], 0, &node, &waiter) {
                return false;
            }
            let outcome = section.park(&waiter, WaitReason::Futex, deadline, None);
            if outcome != WOKEN {
                self.table().remove(self.address(index), &node);
            }
            outcome == WOKEN
        }
    }

    /// Sets the word without any ordering, as a futex allows, and returns the table if it may have waiters.
    fn set_word(&self, index: usize) -> Option<&AddressTable> {
        self.words[index].store(1, Relaxed);
        AddressTable::get_if_contended(&self.table, self.address(index))
    }

    fn set_and_wake(&self, index: usize, limit: usize) -> usize {
        self.set_word(index).map_or(0, |table| deliver(table.wake(self.address(index), limit)))
    }
}

fn deliver(wakeups: Wakeups) -> usize {
    let count = wakeups.len();
    CriticalSection::enter().wake_all(wakeups);
    count
}

pub(super) fn wake_reaches_waiter_of_old_value() {
    check(3, || {
        let futexes = Futexes::new();
        let (is_woken, count) = race(|| futexes.wait(0, NEVER), || futexes.set_and_wake(0, 1));
        assert_eq!(usize::from(is_woken), count);
        assert!(futexes.table().is_empty());
    });
}

pub(super) fn colliding_words_keep_their_own_waiters() {
    check_with_bounds(2, 1, || {
        let futexes = Futexes::new();
        let wake_both = || [1, 0].map(|index| futexes.set_and_wake(index, 1));
        let (first, second, counts) = race3(|| futexes.wait(0, NEVER), || futexes.wait(1, NEVER), wake_both);
        assert_eq!([second, first].map(usize::from), counts);
    });
}

pub(super) fn timed_out_waiter_leaves_wake_to_next() {
    check_with_bounds(2, 1, || {
        let futexes = Futexes::new();
        let wait_and_forward = || {
            let is_woken = futexes.wait(0, clock::after(TIMEOUT));
            if is_woken {
                futexes.set_and_wake(0, 1);
            }
        };
        race3(wait_and_forward, || futexes.wait(0, NEVER), || futexes.set_and_wake(0, 1));
        assert!(futexes.table().is_empty());
    });
}

/// The service thread also wakes for other reasons, so its first pass races with the deferral.
pub(super) fn deferred_wakes_reach_their_waiters() {
    for waiting_index in [0, 1] {
        check(2, move || {
            let (futexes, service_parker) = (Futexes::new(), Parker::new());
            let defer_both = || {
                for index in [0, 1] {
                    if let Some(table) = futexes.set_word(index) {
                        table.defer_wake(futexes.address(index));
                    }
                }
                service_parker.unpark();
            };
            let serve = || {
                deliver(futexes.table().take_deferred_wakes());
                service_parker.park_until(NEVER);
                deliver(futexes.table().take_deferred_wakes());
            };
            race3(|| futexes.wait(waiting_index, NEVER), defer_both, serve);
        });
    }
}

pub(super) fn sweep_and_wake_claim_waiter_once() {
    check_with_bounds(2, 1, || {
        let futexes = Futexes::new();
        let sweep = || deliver(futexes.table().sweep(Sweep::Full, |_, value| futexes.words[0].load(Relaxed) != value));
        let (is_woken, wake_count, sweep_count) = race3(|| futexes.wait(0, NEVER), || futexes.set_and_wake(0, 1), sweep);
        assert_eq!(usize::from(is_woken), wake_count + sweep_count);
    });
}
