use crate::*;
use runtime::context::{Context, Error};
use runtime::scope;
use runtime::sync::{Mutex, Semaphore};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn semaphore_permits_are_neither_exceeded_nor_lost_with_timeouts() {
    support::run_with_proc_counts(&[1, 4], || {
        let (semaphore, held) = (Semaphore::new(4), AtomicUsize::new(0));
        run_concurrently(12, |index| {
            for round in 0..300 {
                let count = (index + round / 4) % 4 + 1;
                let permit = match round % 4 {
                    0 => Some(semaphore.acquire_many(count)),
                    1 => semaphore.acquire_many_timeout(count, Duration::from_micros(round as u64 % 20)),
                    2 => {
                        let context = Context::background().with_timeout(Duration::from_micros(round as u64 % 50));
                        semaphore.acquire_many_context(count, &context).ok()
                    }
                    _ => semaphore.try_acquire_many(count),
                };
                if permit.is_some() {
                    assert!(held.fetch_add(count, SeqCst) + count <= 4);
                    runtime::yield_now();
                    held.fetch_sub(count, SeqCst);
                }
            }
        });
        assert_eq!(semaphore.available_permits(), 4);
        assert!(semaphore.try_acquire_many(4).is_some());
    });
}

#[test]
fn semaphore_small_request_does_not_overtake_large_one() {
    run_with_one_proc(|| {
        let (semaphore, log) = (&Semaphore::new(1), &Mutex::new(Vec::new()));
        scope(|scope| {
            for count in [3, 1, 2] {
                scope.spawn(move || {
                    semaphore.acquire_many(count).forget();
                    log.lock().push(count);
                });
                run_until_idle();
            }
            assert!(semaphore.try_acquire().is_none());
            for served in [0, 1, 2, 2, 3] {
                semaphore.add_permits(1);
                run_until_idle();
                assert_eq!(*log.lock(), [3, 1, 2][..served]);
            }
        });
    });
}

#[test]
fn semaphore_timeout_unblocks_later_waiters() {
    run_with_one_proc(|| {
        let semaphore = Semaphore::new(1);
        let acquire_two = |timeout: Duration| semaphore.acquire_many_timeout(2, timeout).is_some();
        scope(|scope| {
            scope.spawn(|| assert_times_out(30 * MILLISECOND, acquire_two));
            run_until_idle();
            assert_eq!(semaphore.acquire().num_permits(), 1);
        });
    });
}

#[test]
fn semaphore_owned_permit_moves_into_task() {
    run_on_thread_and_task(|| {
        let semaphore = Arc::new(Semaphore::new(1));
        let permit = semaphore.acquire_owned();
        assert!(semaphore.try_acquire_owned().is_none());
        assert_times_out(MILLISECOND, |timeout| semaphore.acquire_owned_timeout(timeout).is_some());
        runtime::go(move || drop(permit));
        drop(semaphore.acquire());
        assert_eq!(semaphore.available_permits(), 1);
    });
}

#[runtime::test(timeout = "60s")]
fn semaphore_rejects_more_than_max_permits() {
    assert!(panic_message(|| Semaphore::new(usize::MAX)).contains("MAX_PERMITS"));
    let semaphore = Semaphore::new(Semaphore::MAX_PERMITS);
    let permit = semaphore.acquire();
    let expected = format!("`count` = 1 plus the {} existing exceeds", Semaphore::MAX_PERMITS);
    assert!(panic_message(|| semaphore.add_permits(1)).contains(&expected));
    assert!(semaphore.acquire_many_timeout(usize::MAX, MILLISECOND).is_none());
    drop(permit);
    assert_eq!(semaphore.available_permits(), Semaphore::MAX_PERMITS);
}

#[test]
fn semaphore_cancellation_unblocks_later_waiters() {
    run_with_one_proc(|| {
        let (semaphore, context) = (Semaphore::new(1), Context::background().with_cancel());
        scope(|scope| {
            let cancelled = scope.spawn(|| semaphore.acquire_many_context(2, &context).map(drop));
            while semaphore.try_acquire().is_some() {
                runtime::yield_now();
            }
            let later = scope.spawn(|| semaphore.acquire_context(&Context::background()).map(drop));
            run_until_idle();
            assert!(!later.is_finished());
            context.cancel();
            assert_eq!((cancelled.join().unwrap(), later.join().unwrap()), (Err(Error::Cancelled), Ok(())));
        });
        assert!(semaphore.try_acquire().is_some());
    });
}

#[test]
fn semaphore_acquire_context_returns_permit_or_context_error() {
    run_on_thread_and_task(|| {
        let (semaphore, context) = (Arc::new(Semaphore::new(1)), Context::background().with_cancel());
        let permit = semaphore.acquire_owned_context(&context).unwrap();
        let result = semaphore.acquire_context(&context.with_timeout(MILLISECOND));
        assert_eq!(result.unwrap_err(), Error::DeadlineExceeded);
        runtime::go(move || {
            runtime::time::sleep(MILLISECOND);
            drop(permit);
        });
        drop(semaphore.acquire_context(&context).unwrap());
        context.cancel();
        assert_eq!(semaphore.acquire_context(&context).unwrap_err(), Error::Cancelled);
        assert_eq!(semaphore.available_permits(), 1);
    });
}
