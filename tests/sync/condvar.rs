use crate::*;
use runtime::scope;
use runtime::sync::{Condvar, Mutex};

#[test]
fn condvar_loses_no_notification_between_tasks_and_threads() {
    support::run_with_proc_counts(&[1, 4], || {
        let (step, changed) = (Mutex::new(0), Condvar::new());
        run_concurrently(4, |index| {
            for _ in 0..200 {
                let mut step = step.lock();
                changed.wait_while(&mut step, |step| *step % 4 != index);
                *step += 1;
                changed.notify_all();
            }
        });
        assert_eq!(step.into_inner(), 800);
    });
}

#[test]
fn condvar_wakes_in_order_and_stores_no_notification() {
    run_with_one_proc(|| {
        let (log, changed) = (&Mutex::new(Vec::new()), &Condvar::new());
        assert_eq!((changed.notify_one(), changed.notify_all()), (false, 0));
        scope(|scope| {
            for index in 0..5 {
                scope.spawn(move || {
                    let mut log = log.lock();
                    changed.wait(&mut log);
                    log.push(index);
                });
                run_until_idle();
            }
            for woken in 1..=2 {
                assert!(changed.notify_one());
                run_until_idle();
                assert_eq!(*log.lock(), [0, 1][..woken]);
            }
            assert_eq!(changed.notify_all(), 3);
        });
    });
}

#[test]
fn condvar_successful_notification_ends_one_wait_despite_timeouts() {
    support::run_with_proc_counts(&[1, 4], || {
        let (balance, changed) = (Mutex::new(0), Condvar::new());
        run_concurrently(6, |index| {
            for round in 0..300 {
                let delay = Duration::from_micros(round % 40);
                if index < 2 {
                    runtime::time::sleep(delay);
                    *balance.lock() += i32::from(changed.notify_one());
                } else {
                    let mut balance = balance.lock();
                    *balance -= i32::from(!changed.wait_for(&mut balance, delay).timed_out());
                }
            }
        });
        assert_eq!(balance.into_inner(), 0);
    });
}

#[test]
fn condvar_relocks_mutex_after_timeout() {
    run_on_thread_and_task(|| {
        let (mutex, changed) = (Mutex::new(()), Condvar::new());
        let guard = &mut mutex.lock();
        assert_times_out(MILLISECOND, |timeout| !changed.wait_for(guard, timeout).timed_out());
        assert_times_out(MILLISECOND, |timeout| !changed.wait_while_for(guard, |_| true, timeout).timed_out());
        assert!(changed.wait_until(guard, Instant::now()).timed_out());
        assert!(!changed.wait_while_until(guard, |_| false, Instant::now()).timed_out());
        assert!(mutex.is_locked() && !changed.notify_one());
    });
}
