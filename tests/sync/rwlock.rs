use crate::*;
use runtime::sync::{ArcRwLockReadGuard, ArcRwLockUpgradableReadGuard, ArcRwLockWriteGuard, RawRwLock, lock_api};
use runtime::sync::{Mutex, RwLock, RwLockUpgradableReadGuard, RwLockWriteGuard};
use runtime::{scope, yield_now};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn rwlock_writer_excludes_readers_and_writers() {
    support::run_with_proc_counts(&[1, 2, 10], || {
        for count in [3, 12] {
            let (lock, readers, writes) = (RwLock::new((0, 0)), AtomicUsize::new(0), AtomicUsize::new(0));
            let read = |pair: &(usize, usize), round: u64| {
                readers.fetch_add(1, SeqCst);
                if round.is_multiple_of(7) {
                    yield_now();
                }
                assert_eq!(pair.0, pair.1);
                readers.fetch_sub(1, SeqCst);
            };
            let write = |pair: &mut (usize, usize)| {
                pair.0 += 1;
                yield_now();
                assert_eq!(readers.load(SeqCst), 0);
                pair.1 += 1;
                writes.fetch_add(1, SeqCst);
            };
            run_concurrently(count, |index| {
                for round in 0..1000 {
                    let timeout = Duration::from_micros(round % 7 * 5);
                    match (round + index as u64 * 13) % 50 {
                        0 => write(&mut lock.write()),
                        1 => _ = lock.try_write_for(timeout).map(|mut guard| write(&mut guard)),
                        2 => write(&mut RwLockUpgradableReadGuard::upgrade(lock.upgradable_read())),
                        3 => read(&RwLockWriteGuard::downgrade(lock.write()), round),
                        4..10 => _ = lock.try_read_for(timeout).map(|guard| read(&guard, round)),
                        10 => [lock.read(), lock.read_recursive()].iter().for_each(|guard| read(guard, round)),
                        _ => read(&lock.read(), round),
                    }
                }
            });
            let writes = writes.into_inner();
            assert_eq!(*lock.try_write().unwrap(), (writes, writes));
        }
    });
}

/// Hundreds of overlapping readers make the lock allocate its reader shards.
#[test]
fn rwlock_read_guard_can_be_dropped_on_any_shard() {
    run_on_thread_and_task(|| {
        let lock = RwLock::new(());
        let guards = Mutex::new((0..200).map(|_| lock.read()).collect::<Vec<_>>());
        run_concurrently(199, |_| drop(guards.lock().pop()));
        assert!(lock.try_write().is_none());
        guards.lock().clear();
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn rwlock_waiting_writer_blocks_readers_that_then_precede_next_writer() {
    run_with_one_proc(|| {
        let (lock, log) = (&RwLock::new(()), &Mutex::new(Vec::new()));
        scope(|scope| {
            let first = lock.read();
            for name in ["writer", "reader", "writer", "reader"] {
                scope.spawn(move || {
                    let _guards = ((name == "reader").then(|| lock.read()), (name == "writer").then(|| lock.write()));
                    log.lock().push(name);
                });
                run_until_idle();
            }
            assert!(lock.try_read().is_none());
            assert!(lock.try_read_recursive().is_some());
            assert!(log.lock().is_empty());
            drop(first);
        });
        assert_eq!(*log.lock(), ["writer", "reader", "reader", "writer"]);
    });
}

#[test]
fn rwlock_writer_timeout_admits_blocked_readers() {
    run_with_one_proc(|| {
        let lock = RwLock::new(5);
        let _held = lock.read();
        scope(|scope| {
            scope.spawn(|| assert_times_out(30 * MILLISECOND, |timeout| lock.try_write_for(timeout).is_some()));
            run_until_idle();
            assert_eq!(*lock.read(), 5);
        });
    });
}

#[test]
fn rwlock_upgrade_and_downgrade_exclude_other_writers() {
    run_on_thread_and_task(|| {
        let lock = RwLock::new(0);
        let (upgradable, reader) = (lock.upgradable_read(), lock.read());
        assert!(lock.try_upgradable_read().is_none() && lock.try_write().is_none());
        let upgradable = RwLockUpgradableReadGuard::try_upgrade(upgradable).unwrap_err();
        let upgradable = RwLockUpgradableReadGuard::try_upgrade_for(upgradable, MILLISECOND).unwrap_err();
        drop(reader);
        scope(|scope| {
            scope.spawn(|| *lock.write() *= 10);
            let mut writer = RwLockUpgradableReadGuard::upgrade(upgradable);
            *writer += 1;
            assert_times_out(MILLISECOND, |timeout| lock.try_read_recursive_for(timeout).is_some());
            let reader = RwLockUpgradableReadGuard::downgrade(RwLockWriteGuard::downgrade_to_upgradable(writer));
            runtime::time::sleep(MILLISECOND);
            assert_eq!(*reader, 1);
        });
        assert_eq!(lock.into_inner(), 10);
    });
}

#[test]
fn rwlock_recursive_reads_overtake_waiting_writer_but_not_active_one() {
    run_with_one_proc(|| {
        let lock = Arc::new(RwLock::new(1));
        let try_each_form = || {
            [
                lock.try_read_recursive().is_some(),
                lock.try_read_recursive_for(MILLISECOND).is_some(),
                lock.try_read_recursive_until(Instant::now() + MILLISECOND).is_some(),
                lock.try_read_recursive_arc().is_some(),
                lock.try_read_arc_recursive_for(MILLISECOND).is_some(),
                lock.try_read_arc_recursive_until(Instant::now() + MILLISECOND).is_some(),
            ]
        };
        scope(|scope| {
            let reader = lock.read();
            let writer = scope.spawn(|| lock.write());
            while lock.try_read().is_some() {
                yield_now();
            }
            assert_eq!(try_each_form(), [true; 6]);
            assert_eq!(*lock.read_recursive() + *lock.read_arc_recursive(), 2);
            assert_eq!((lock.is_locked(), lock.is_locked_exclusive()), (true, false));
            drop(reader);
            let _guard = writer.join().unwrap();
            assert_eq!(try_each_form(), [false; 6]);
            assert_eq!((lock.is_locked(), lock.is_locked_exclusive()), (true, true));
        });
        assert_eq!((lock.is_locked(), Arc::strong_count(&lock)), (false, 1));
    });
}

#[test]
fn rwlock_arc_guards_own_lock_and_move_into_tasks() {
    run_on_thread_and_task(|| {
        let value = Arc::new(());
        let lock: Arc<RwLock<[Arc<()>]>> = Arc::new(RwLock::new([value.clone(), value.clone()]));
        let reader: ArcRwLockReadGuard<_> = lock.read_arc();
        let upgradable: ArcRwLockUpgradableReadGuard<_> = lock.upgradable_read_arc();
        assert!(lock.try_write_arc_for(MILLISECOND).is_none());
        assert_eq!(Arc::strong_count(&lock), 3);
        drop(lock);
        let task = runtime::spawn(move || assert_eq!(reader.len(), 2));
        let writer: ArcRwLockWriteGuard<_> = ArcRwLockUpgradableReadGuard::upgrade(upgradable);
        task.join().unwrap();
        assert_eq!(Arc::strong_count(&value), 3);
        drop(writer);
        assert_eq!(Arc::strong_count(&value), 1);
    });
}

#[test]
fn rwlock_is_accepted_by_code_generic_over_lock_api() {
    fn read_value<R: lock_api::RawRwLock, T: Copy>(lock: &lock_api::RwLock<R, T>) -> T {
        *lock.read()
    }

    static LOCK: RwLock<u8> = RwLock::new(7);
    assert_eq!(read_value(&LOCK), 7);
    assert_eq!(format!("{LOCK:?}"), "RwLock { data: 7 }");
    assert_eq!((RwLock::<u8>::default().into_inner(), *RwLock::from(3).get_mut()), (0, 3));
    assert_eq!(format!("{:?}", <RawRwLock as lock_api::RawRwLock>::INIT), "RawRwLock { blocks_readers: false, .. }");
}
