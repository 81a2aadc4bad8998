//! A global allocator with one lock, which a preempted task often holds while the runtime needs it.

use crate::{MILLISECOND, can_switch_in_handler, join_all, run_with_each_timer, spawn_many, tick_and_echo};
use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::{black_box, spin_loop};
use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

/// Passes calls on without a lock until a test chooses one.
#[global_allocator]
static ALLOCATOR: LockedAllocator = LockedAllocator(OnceLock::new());

struct LockedAllocator(OnceLock<fn(&mut dyn FnMut())>);

impl LockedAllocator {
    fn run_locked(&self, mut call: impl FnMut()) {
        let Some(run_with_lock) = self.0.get() else { return call() };
        run_with_lock(&mut || {
            (0..if IS_SLOW.get() { 1000 } else { 0 }).for_each(|index| _ = black_box(index));
            call();
        });
    }
}

thread_local!(static IS_SLOW: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for LockedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut block = std::ptr::null_mut();
        // SAFETY: `layout` has a non-zero size.
        self.run_locked(|| block = unsafe { System.alloc(layout) });
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `System` allocated `block` with `layout`.
        self.run_locked(|| unsafe { System.dealloc(block, layout) });
    }
}

fn assert_progress_with_lock(run_with_lock: fn(&mut dyn FnMut())) {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    for proc_count in [1, 2] {
        run_with_each_timer(proc_count, || {
            ALLOCATOR.0.get_or_init(|| run_with_lock);
            let allocating_tasks = spawn_many(4, |_| {
                || {
                    IS_SLOW.set(true);
                    while !IS_DONE.load(SeqCst) {
                        black_box(Box::new(0));
                        (0..4000).for_each(|index| _ = black_box(index));
                    }
                    IS_SLOW.set(false);
                }
            });
            for round in 0..3 {
                // New fibers and timers allocate inside the runtime, and so does a dump while it stops the world.
                assert_eq!(join_all(spawn_many(3 + round, |_| || runtime::time::sleep(MILLISECOND))).len(), 3 + round);
                tick_and_echo(1);
            }
            black_box(runtime::dump());
            IS_DONE.store(true, SeqCst);
            join_all(allocating_tasks);
            assert!(runtime::metrics().preemptions > 0);
        });
    }
}

#[test]
fn allocator_with_a_futex_lock_does_not_deadlock() {
    static LOCK: Mutex<()> = Mutex::new(());
    assert_progress_with_lock(|call| {
        let _guard = LOCK.lock();
        call();
    });
}

#[test]
fn allocator_with_a_spin_lock_does_not_deadlock() {
    static IS_LOCKED: AtomicBool = AtomicBool::new(false);
    assert_progress_with_lock(|call| {
        while IS_LOCKED.swap(true, SeqCst) {
            spin_loop();
        }
        call();
        IS_LOCKED.store(false, SeqCst);
    });
}

fn is_on_reserve_thread() -> bool {
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::syscall(libc::SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
    name == *b"runtime-reserve\0"
}

#[test]
fn blocked_reserve_thread_is_reported() {
    static LOCK: Mutex<()> = Mutex::new(());
    static STARTED_COUNT: AtomicUsize = AtomicUsize::new(0);
    static SHOULD_BLOCK: AtomicBool = AtomicBool::new(false);
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    support::Child::new().procs(1).run(|| {
        if !can_switch_in_handler() {
            return;
        }
        ALLOCATOR.0.get_or_init(|| {
            |call| {
                let _guard = LOCK.lock();
                call();
            }
        });
        let (reader, writer) = std::io::pipe().unwrap();
        let stderr = std::fs::File::open("/proc/self/fd/2").unwrap();
        let get_stderr_length = || stderr.metadata().unwrap().len();
        let initial_length = get_stderr_length();
        // Task 0 locks the allocator once all have their fibers. Task 2 stalls the P, and the reserve resumes another.
        let tasks = spawn_many(3, |index| {
            let mut reader = reader.try_clone().unwrap();
            move || {
                let wait_for_count = |count: usize| {
                    STARTED_COUNT.fetch_add(1, SeqCst);
                    while STARTED_COUNT.load(SeqCst) < count {
                        spin_loop();
                    }
                };
                wait_for_count(4);
                let _guard = if index == 0 { Some(LOCK.lock()) } else { None };
                wait_for_count(7);
                if index == 2 {
                    SHOULD_BLOCK.store(true, SeqCst);
                    // The first timer allocates inside the runtime.
                    return runtime::time::sleep(MILLISECOND);
                }
                while !(IS_DONE.load(SeqCst) || (SHOULD_BLOCK.load(SeqCst) && is_on_reserve_thread())) {
                    spin_loop();
                }
                assert_eq!(reader.read(&mut [0]).unwrap(), 0);
            }
        });
        // This thread allocates nothing from here until the tasks are released.
        STARTED_COUNT.fetch_add(1, SeqCst);
        let is_reported = support::holds_within(30_000 * MILLISECOND, || get_stderr_length() > initial_length);
        IS_DONE.store(true, SeqCst);
        drop(writer);
        join_all(tasks);
        assert!(is_reported, "no warning within 30 s");
        let output = std::io::read_to_string(&stderr).unwrap();
        assert_eq!(output.matches("waited 10 s for the runtime-reserve thread").count(), 1, "{output}");
    });
}
