use crate::*;
use runtime::sync::{Mutex, MutexGuard};
use runtime::{scope, yield_now};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

#[test]
fn mutex_loses_no_update_with_2_to_256_contenders() {
    support::run_with_proc_counts(&[1, 4], || {
        for contenders in [2, 16, 256] {
            let (count, round_count) = (Mutex::new(0), 51_200 / contenders);
            run_concurrently(contenders, |_| {
                for round in 0..round_count {
                    let mut count = count.lock();
                    let observed = *count;
                    if round % 100 == 0 {
                        yield_now();
                    }
                    *count = observed + 1;
                }
            });
            assert_eq!(count.into_inner(), 51_200);
        }
    });
}

#[test]
fn mutex_mixes_timed_fair_and_plain_calls() {
    support::run_with_proc_counts(&[1, 4], || {
        let (count, successes) = (Mutex::new(0), AtomicUsize::new(0));
        run_concurrently(8, |index| {
            for round in 0..1000 {
                let timeout = Duration::from_micros(round % 30);
                let guard = if index % 3 == 0 { Some(count.lock()) } else { count.try_lock_for(timeout) };
                let Some(mut guard) = guard else { continue };
                let observed = *guard;
                if round % 16 == 0 {
                    runtime::time::sleep(timeout);
                }
                *guard = observed + 1;
                successes.fetch_add(1, SeqCst);
                if round % 5 == 0 {
                    MutexGuard::unlock_fair(guard);
                }
            }
        });
        assert_eq!(*count.try_lock().unwrap(), successes.into_inner());
    });
}

/// The delay moves the unlock across the other task's spin and park.
#[test]
fn mutex_unlock_racing_with_park_wakes_waiter() {
    support::run_with_proc_counts(&[1, 4], || {
        let count = Mutex::new(0);
        for round in 0..100 {
            let guard = count.lock();
            scope(|scope| {
                scope.spawn(|| *count.lock() += 1);
                let start = Instant::now();
                while start.elapsed() < Duration::from_micros(round * 2) {}
                drop(guard);
            });
        }
        assert_eq!(count.into_inner(), 100);
    });
}

#[test]
fn mutex_relocked_in_loop_does_not_starve_waiter() {
    run_on_thread_and_task(|| {
        let (lock_count, should_stop) = (Mutex::new(0), AtomicBool::new(false));
        scope(|scope| {
            scope.spawn(|| {
                while !should_stop.load(SeqCst) {
                    let mut count = lock_count.lock();
                    *count += 1;
                    runtime::time::sleep(MILLISECOND / 10);
                }
            });
            let mut observed = 0;
            while observed < 50 {
                runtime::time::sleep(MILLISECOND / 10);
                observed = *lock_count.lock();
            }
            should_stop.store(true, SeqCst);
        });
    });
}

#[test]
fn mutex_is_handed_off_after_starvation_threshold() {
    run_with_one_proc(|| {
        let log = Mutex::new(Vec::new());
        scope(|scope| {
            let mut guard = log.lock();
            scope.spawn(|| log.lock().push("waiter"));
            run_until_idle();
            for _ in 0..2 {
                runtime::time::sleep(2 * MILLISECOND);
                run_until_idle();
                drop(guard);
                guard = log.lock();
            }
            assert_eq!(*guard, ["waiter"]);
        });
    });
}

/// A task switch for every unlock would collapse throughput.
#[test]
fn mutex_with_long_starving_queue_does_not_hand_off_every_unlock() {
    run_with_one_proc(|| {
        let holders = &Mutex::new(Vec::new());
        scope(|scope| {
            let guard = holders.lock();
            for index in 0..256 {
                scope.spawn(move || (0..100).for_each(|_| holders.lock().push(index)));
            }
            runtime::time::sleep(5 * MILLISECOND);
            run_until_idle();
            drop(guard);
        });
        let changes = holders.lock().chunk_by(|a, b| a == b).count();
        assert!(changes < 256 * 10, "the holder changed {changes} times");
    });
}

#[test]
fn mutex_fair_unlock_serves_waiters_in_order() {
    run_with_one_proc(|| {
        let log = &Mutex::new(Vec::new());
        let record = move |mut guard: MutexGuard<'_, Vec<usize>>, index: usize| {
            guard.push(index);
            MutexGuard::unlock_fair(guard);
        };
        scope(|scope| {
            let guard = log.lock();
            for index in 1..5 {
                scope.spawn(move || record(log.lock(), index));
                run_until_idle();
            }
            record(guard, 0);
            record(log.lock(), 5);
        });
        assert_eq!(*log.lock(), [0, 1, 2, 3, 4, 5]);
    });
}

#[test]
fn mutex_try_lock_fails_and_times_out_while_held() {
    run_on_thread_and_task(|| {
        let mutex = Arc::new(Mutex::new((1, 2)));
        let guard = mutex.lock_arc();
        assert!(mutex.is_locked() && mutex.try_lock().is_none() && mutex.try_lock_for(Duration::ZERO).is_none());
        assert_times_out(MILLISECOND, |timeout| mutex.try_lock_for(timeout).is_some());
        assert_times_out(MILLISECOND, |timeout| mutex.try_lock_until(Instant::now() + timeout).is_some());
        runtime::go(move || drop(guard));
        assert_eq!(*MutexGuard::map(mutex.try_lock_for(Duration::MAX).unwrap(), |pair| &mut pair.1), 2);
    });
}

#[test]
fn mutex_is_unlocked_and_not_poisoned_by_panic() {
    run_on_thread_and_task(|| {
        let mutex = Mutex::new(7);
        assert_eq!(panic_message(|| panic!("{}", mutex.lock())), "7");
        assert_eq!(*mutex.try_lock().unwrap(), 7);
    });
}

#[test]
fn raw_mutex_debug_shows_lock_state() {
    use runtime::sync::{RawMutex, lock_api::RawMutex as _};

    let raw = RawMutex::INIT;
    assert_eq!(format!("{raw:?}"), "RawMutex { is_locked: false, .. }");
    let _state = raw.lock();
    assert_eq!(format!("{raw:?}"), "RawMutex { is_locked: true, .. }");
}
