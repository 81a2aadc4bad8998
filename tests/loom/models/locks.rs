//! Each lock excludes conflicting holders, orders one holder's writes before the next one's reads, and loses no wakeup.

use super::TIMEOUT;
use crate::context::Context;
use crate::harness::memory::disable_drop_order_check;
use crate::cpu_limit::{CPU_LIMIT, CpuLimit};
use crate::harness::threads::{advance_clock, prepare, race, race3};
use crate::harness::{Data, check};
use crate::sched;
use crate::sync::{
    Barrier, Condvar, Mutex, MutexGuard, OnceLock, RwLock, RwLockUpgradableReadGuard, RwLockWriteGuard, Semaphore,
};
use crate::sys::clock::MILLISECOND;

pub(super) fn mutex_excludes_and_wakes() {
    check(2, || {
        let count = Mutex::new(Data::new(0));
        let add = || count.lock().increment();
        race(|| (add(), add()), || (add(), add()));
        assert_eq!(count.lock().get(), 4);
    });
}

pub(super) fn mutex_wakes_each_waiter() {
    check(1, || {
        let count = Mutex::new(Data::new(0));
        let (held, add) = (count.lock(), || count.lock().increment());
        race3(|| drop(held), add, add);
        assert_eq!(count.lock().get(), 2);
    });
}

pub(super) fn mutex_is_handed_off_to_starving_waiter() {
    check(2, || {
        let count = Mutex::new(Data::new(0));
        let hold_past_threshold = |_| {
            let held = count.lock();
            held.increment();
            advance_clock(2 * MILLISECOND);
        };
        race(|| (0..3).for_each(hold_past_threshold), || count.lock().increment());
        assert_eq!(count.lock().get(), 4);
    });
}

pub(super) fn mutex_is_not_handed_off_to_timed_out_waiter() {
    check(1, || {
        let count = Mutex::new(Data::new(0));
        let held = count.lock();
        let ((), has_added, ()) = race3(
            || MutexGuard::unlock_fair(held),
            || count.try_lock_for(TIMEOUT).map(|count| count.increment()).is_some(),
            || count.lock().increment(),
        );
        assert_eq!(count.lock().get(), 1 + u32::from(has_added));
    });
}

pub(super) fn writer_excludes_readers() {
    check(2, || {
        let count = RwLock::new(Data::new(0));
        let read = || count.read().get();
        race3(|| count.write().increment(), read, read);
        assert_eq!(count.write().get(), 1);
    });
}

pub(super) fn writer_excludes_sharded_readers() {
    check(2, || {
        let count = RwLock::new(Data::new(0));
        // Readers that overlap often get a shard for each P.
        prepare(|| {
            CPU_LIMIT.set(CpuLimit { affinity: 2, procs: 2 });
            sched::start();
            drop((0..70).map(|_| count.read()).collect::<Vec<_>>());
            // With more Ps than CPUs the lock does not spin.
            sched::set_proc_count(3);
        });
        let (read, write) = (|| count.read().get(), || count.write().increment());
        let ((first, second), _) = race(|| (read(), read()), || (write(), write()));
        assert!(first <= second);
        assert_eq!(count.write().get(), 2);
    });
}

pub(super) fn timed_out_writer_admits_readers() {
    check(1, || {
        let count = RwLock::new(Data::new(0));
        let held = count.read();
        let unlock = || assert_eq!({ held }.get(), 0);
        let write = || count.try_write_for(TIMEOUT).map(|count| count.increment()).is_some();
        let ((), has_added, _) = race3(unlock, write, || count.read().get());
        assert_eq!(count.write().get(), u32::from(has_added));
    });
}

pub(super) fn unlocking_readers_do_not_hide_parked_reader() {
    check(2, || {
        let count = RwLock::new(Data::new(0));
        let held = (count.read(), count.read());
        // This moves both readers out of the counter, which then appears unchanged.
        assert!(count.try_write().is_none());
        race(|| count.write().increment(), || (drop(held), count.read().get()));
    });
}

pub(super) fn upgrade_and_downgrade_admit_no_writer() {
    check(2, || {
        let count = RwLock::new(Data::new(0));
        let upgrade = || {
            let reading = count.upgradable_read();
            let before = reading.get();
            let writing = RwLockUpgradableReadGuard::upgrade(reading);
            writing.increment();
            assert_eq!(RwLockWriteGuard::downgrade(writing).get(), before + 1);
        };
        let read = || count.read().get();
        race(upgrade, || (read(), count.write().increment()));
    });
}

pub(super) fn recursive_reader_overtakes_waiting_writer() {
    check(3, || {
        let count = RwLock::new(Data::new(0));
        let read_twice = || {
            let outer = count.read();
            assert_eq!(count.read_recursive().get(), outer.get());
        };
        race(read_twice, || count.write().increment());
    });
}

pub(super) fn condvar_misses_no_notification() {
    check(2, || {
        let (count, changed) = (Mutex::new(Data::new(0)), Condvar::new());
        let notify = || {
            count.lock().increment();
            changed.notify_one();
        };
        race(|| changed.wait_while(&mut count.lock(), |count| count.get() < 2), || (notify(), notify()));
    });
}

pub(super) fn notification_skips_timed_out_waiter() {
    check(3, || {
        let (mutex, changed) = (Mutex::new(()), Condvar::new());
        let (waited, woke) = race(|| changed.wait_for(&mut mutex.lock(), TIMEOUT), || changed.notify_one());
        assert_eq!(waited.timed_out(), !woke);
    });
}

pub(super) fn semaphore_conserves_permits() {
    check(1, || {
        let (semaphore, count) = (Semaphore::new(2), Data::new(0));
        let read = || (semaphore.acquire(), count.get()).1;
        race3(|| (semaphore.acquire_many(2), count.increment()).1, read, read);
        assert_eq!(semaphore.available_permits(), 2);
    });
}

pub(super) fn timed_out_large_request_admits_small_one() {
    check(2, || {
        let semaphore = Semaphore::new(1);
        let (large, _) = race(|| semaphore.acquire_many_timeout(2, TIMEOUT).is_some(), || drop(semaphore.acquire()));
        assert!(!large && semaphore.try_acquire().is_some());
    });
}

pub(super) fn cancelled_request_loses_no_permit() {
    check(2, || {
        disable_drop_order_check();
        let (semaphore, context) = (Semaphore::new(1), Context::background().with_cancel());
        let permit = semaphore.acquire();
        race3(|| drop(semaphore.acquire_context(&context)), || context.cancel(), || drop(permit));
        assert_eq!(semaphore.available_permits(), 1);
    });
}

pub(super) fn cancel_ends_wait_for_permit() {
    check(1, || {
        disable_drop_order_check();
        let (semaphore, parent) = (Semaphore::new(0), Context::background().with_cancel());
        let child = parent.with_cancel();
        let wait_for_parent = || assert!(semaphore.acquire_context(&parent).is_err());
        let wait_for_child = || assert!(semaphore.acquire_context(&child).is_err());
        race3(wait_for_parent, wait_for_child, || parent.cancel());
    });
}

pub(super) fn once_lock_is_set_once_and_wakes_all() {
    check(1, || {
        let (once, run_count) = (OnceLock::new(), Data::new(0));
        let initialize = |value: u32| {
            *once.get_or_init(|| {
                run_count.increment();

                value
            })
        };
        let (first, second, waited) = race3(|| initialize(1), || initialize(2), || *once.wait());
        assert_eq!((first, second, run_count.get()), (waited, waited, 1));
    });
}

pub(super) fn barrier_separates_rounds() {
    check(2, || {
        let (barrier, count) = (Barrier::new(2), Data::new(0));
        let run_rounds = |own: u32| {
            for round in 0..3 {
                if round % 2 == own {
                    assert_eq!(count.get(), round);
                    count.increment();
                }
                barrier.wait();
            }
        };
        race(|| run_rounds(0), || run_rounds(1));
    });
}
