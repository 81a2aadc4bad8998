//! What the programs with `park_blocking_calls!` check.

use std::sync::{Barrier, Mutex};
use std::time::Duration;

const TASK_COUNT: usize = 2000;

fn run_tasks(body: impl Fn() + Sync) {
    runtime::scope(|scope| (0..TASK_COUNT).for_each(|_| _ = scope.spawn(&body)));
}

pub fn check_sleeps() {
    run_tasks(|| std::thread::sleep(Duration::from_millis(100)));
    let metrics = runtime::metrics();
    assert!(metrics.parked_calls >= TASK_COUNT as u64 && metrics.threads < 40, "{metrics:?}");
}

/// Also allocates and frees across parks.
pub fn check_all() {
    check_sleeps();
    let (barrier, blocks) = (Barrier::new(TASK_COUNT), Mutex::new(Vec::new()));
    run_tasks(|| {
        for size in [8, 800, 8000] {
            blocks.lock().unwrap().push(vec![7_u8; size]);
            barrier.wait();
            assert!(blocks.lock().unwrap().pop().unwrap().iter().all(|&byte| byte == 7));
        }
    });
    let metrics = runtime::metrics();
    assert!(metrics.threads < 40 && metrics.fallbacks.iter().all(|line| !line.contains("block")), "{metrics:?}");
    check_cancellation();
}

/// Cancellation unwinds through the hooks' symbols, also with `panic=abort`.
fn check_cancellation() {
    extern "C" fn sleep_indefinitely(_: *mut libc::c_void) -> *mut libc::c_void {
        loop {
            // SAFETY: this frame has nothing to drop.
            unsafe { libc::sleep(3600) };
        }
    }

    let (mut thread, mut result) = (0, std::ptr::null_mut());
    // SAFETY: the pointers are valid, and the thread is joined once.
    unsafe {
        assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), sleep_indefinitely, result), 0);
        assert_eq!((libc::pthread_cancel(thread), libc::pthread_join(thread, &mut result)), (0, 0));
    }
    assert_eq!(result.addr(), usize::MAX);
}
