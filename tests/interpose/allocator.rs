//! Waits and wakes inside the global allocator.

use crate::{count_parked_calls, futex, run_in_child, run_in_task, signals, sleep_briefly};
use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

/// An allocation of this size sleeps.
const BLOCKING_SIZE: usize = 54_321;

static IS_LOCKING: AtomicBool = AtomicBool::new(false);
/// The next allocation on that OS thread calls the callback.
static CALLBACK_THREAD_ID: AtomicI32 = AtomicI32::new(0);
static CALLBACK: OnceLock<fn()> = OnceLock::new();

/// Once [`IS_LOCKING`] is set, allocates under a std mutex.
pub struct BlockingAlloc;

unsafe impl GlobalAlloc for BlockingAlloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        static LOCK: Mutex<()> = Mutex::new(());
        let _guard = IS_LOCKING.load(SeqCst).then(|| LOCK.lock());
        if layout.size() == BLOCKING_SIZE {
            sleep_briefly();
        }
        if let Some(callback) = CALLBACK.get()
            && CALLBACK_THREAD_ID.compare_exchange(unsafe { libc::gettid() }, 0, SeqCst, SeqCst).is_ok()
        {
            callback();
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

fn allocate_with_sleep() {
    black_box(Vec::<u8>::with_capacity(BLOCKING_SIZE));
}

#[test]
fn wait_inside_the_allocator_does_not_park() {
    run_in_child(|| {
        IS_LOCKING.store(true, SeqCst);
        let allocate_concurrently =
            || runtime::scope(|scope| (0..20).for_each(|_| _ = scope.spawn(allocate_with_sleep)));
        assert_eq!(count_parked_calls(allocate_concurrently), 0);
    });
}

/// The first waiter of a bucket allocates while it holds the bucket's lock, which the wake also needs.
#[test]
fn wake_inside_the_allocator_or_a_handler_takes_no_lock() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    extern "C" fn wake_word() {
        futex::wake(&WORD, 1);
    }
    let callbacks: [fn(); 2] = [|| wake_word(), || _ = unsafe { libc::raise(libc::SIGUSR1) }];
    for callback in callbacks {
        crate::create_child(1).run(|| {
            // With one worker, the task cannot change threads before it waits.
            runtime::set_max_threads(1);
            signals::install_handler(libc::SIGUSR1, wake_word, 0);
            let result = run_in_task(|| {
                CALLBACK.set(callback).unwrap();
                CALLBACK_THREAD_ID.store(unsafe { libc::gettid() }, SeqCst);
                futex::wait(&WORD, 0)
            });
            assert_eq!(result, 0);
        });
    }
}

/// The handler interrupts the poller with `write`, and the preempted task may be inside `malloc`.
#[test]
fn preemption_handler_does_not_allocate() {
    static HAS_ALLOCATED: AtomicBool = AtomicBool::new(false);
    crate::create_child(1).run(|| {
        CALLBACK.set(|| HAS_ALLOCATED.store(true, SeqCst)).unwrap();
        run_in_task(|| {
            // The P is handed off, and its next worker becomes the poller.
            let delay = libc::timespec { tv_sec: 0, tv_nsec: 200_000_000 };
            runtime::go(|| std::thread::sleep(Duration::from_secs(3600)));
            unsafe { libc::syscall(libc::SYS_clock_nanosleep, libc::CLOCK_MONOTONIC, 0, &delay, 0_usize) };
            // This regains the P, and queues the work for which the task is preempted.
            runtime::go(|| ());
            let deadline = support::cpu_time() + Duration::from_millis(100);
            CALLBACK_THREAD_ID.store(unsafe { libc::gettid() }, SeqCst);
            while support::cpu_time() < deadline {}
            CALLBACK_THREAD_ID.store(0, SeqCst);
        });
        assert!(!HAS_ALLOCATED.load(SeqCst));
    });
}
