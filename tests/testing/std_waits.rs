//! Timed waits of std and parking_lot in virtual time. The `interpose` tests run them with `park_blocking_calls!` too.

use runtime::time;
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

#[runtime::test(virtual_time, timeout = "20s")]
fn timed_waits_expire_exactly() {
    let (mutex, condvar) = (Mutex::new(()), Condvar::new());
    let (_sender, receiver) = mpsc::channel::<()>();
    let other_mutex = parking_lot::Mutex::new(());
    let _guard = other_mutex.lock();
    let waits: [&dyn Fn() -> bool; 6] = [
        &|| condvar.wait_timeout(mutex.lock().unwrap(), HOUR).unwrap().1.timed_out(),
        &|| receiver.recv_timeout(HOUR).is_err(),
        &|| (std::thread::park_timeout(HOUR), true).1,
        &|| other_mutex.try_lock_for(HOUR).is_none(),
        &|| other_mutex.try_lock_until(Instant::now() + HOUR).is_none(),
        &|| {
            let (_sender, receiver) = crossbeam_channel::bounded::<()>(0);
            receiver.recv_timeout(HOUR).is_err()
        },
    ];
    for (index, wait) in waits.into_iter().enumerate() {
        let start = Instant::now();
        assert!(wait(), "wait {index}");
        assert_eq!(start.elapsed(), HOUR, "wait {index}");
    }
}

#[runtime::test(virtual_time, timeout = "20s", leak_check)]
fn timed_wait_ends_at_time_of_its_wakeup() {
    let ((sender, receiver), start) = (mpsc::channel(), Instant::now());
    runtime::go(move || {
        for index in 1..=50 {
            time::sleep(HOUR);
            sender.send(index).unwrap();
        }
    });
    for index in 1..=50 {
        assert_eq!((receiver.recv_timeout(2 * HOUR), start.elapsed()), (Ok(index), index * HOUR));
    }
}

#[runtime::test(virtual_time, timeout = "20s")]
fn timed_wait_is_woken_while_waker_computes() {
    let state = Arc::new((Mutex::new(false), Condvar::new()));
    let waiter_state = state.clone();
    let waiter = runtime::spawn(move || {
        let (mutex, condvar) = &*waiter_state;
        condvar.wait_timeout_while(mutex.lock().unwrap(), HOUR, |is_set| !*is_set).unwrap().1.timed_out()
    });
    time::sleep(HOUR / 2);
    *state.0.lock().unwrap() = true;
    state.1.notify_one();
    while !waiter.is_finished() {
        runtime::yield_now();
    }
    assert!(!waiter.join().unwrap());
}

#[runtime::test(virtual_time, timeout = "20s")]
fn wait_timeout_while_expires_after_its_timeout() {
    let (mutex, condvar, start) = (Mutex::new(()), Condvar::new(), Instant::now());
    std::thread::park_timeout(Duration::ZERO);
    assert_eq!(start.elapsed(), Duration::ZERO);
    for timeout in [HOUR, Duration::ZERO, HOUR] {
        let start = Instant::now();
        assert!(condvar.wait_timeout_while(mutex.lock().unwrap(), timeout, |()| true).unwrap().1.timed_out());
        assert_eq!(start.elapsed(), timeout + Duration::from_nanos(1));
    }
}
