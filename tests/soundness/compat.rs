//! Code that needs the OS thread's own thread-locals or identity.

use crate::{ParkedTasks, get_kernel_tid, is_os_thread, migrate, owns_tls, run_in_tasks, scale_task_count};
use runtime::chan;
use runtime::compat::{OsThreadAlloc, on_os_thread};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, mem, panic, ptr, thread};
use support::{Child, run_in_child_process, run_with_proc_counts};

thread_local! {
    static FIRST_SEEN_ON: libc::pid_t = get_kernel_tid();
    static IS_COUNTED: Cell<bool> = const { Cell::new(false) };
}

static COUNTED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Sums the cache-line-aligned allocations that are made while `IS_COUNTED` is set.
struct CountingAllocator;

// SAFETY: every call goes to `System`.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() >= 64 && IS_COUNTED.get() {
            COUNTED_BYTES.fetch_add(layout.size(), Relaxed);
        }
        // SAFETY: `layout` has a nonzero size, as `GlobalAlloc` requires.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` obtained `block` from `System` with this `layout`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn on_os_thread_uses_the_os_threads_thread_locals() {
    run_with_proc_counts(&[1, 4], || {
        let check = || assert_eq!(FIRST_SEEN_ON.with(|&id| id), get_kernel_tid());
        on_os_thread(check);
        run_in_tasks(8, move |_| {
            let own = thread::current().id();
            for _ in 0..10 {
                let mut borrowed = None;
                on_os_thread(|| borrowed = Some((check(), on_os_thread(check), thread::current().id()).2));
                assert_eq!((borrowed != Some(own), thread::current().id()), (owns_tls(), own));
                migrate();
            }
        });
    });
}

#[test]
fn on_os_thread_propagates_a_panic() {
    run_with_proc_counts(&[1], || {
        runtime::run(|| {
            let payload = panic::catch_unwind(|| on_os_thread(|| panic::panic_any(7))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&7));
            assert_eq!([thread::panicking(), on_os_thread(thread::panicking)], [false; 2]);
            migrate();
        });
    });
}

#[test]
fn on_os_thread_keeps_its_thread_while_waiting_or_computing() {
    static STEP: AtomicUsize = AtomicUsize::new(0);

    run_with_proc_counts(&[1], || {
        runtime::run(|| {
            on_os_thread(|| {
                let (before, (sender, receiver)) = (get_kernel_tid(), chan::bounded(0));
                runtime::go(move || sender.send(runtime::spawn(|| 7).join().unwrap()).unwrap());
                assert_eq!(receiver.recv(), Ok(7));
                runtime::go(|| STEP.store(1, Relaxed));
                while STEP.load(Relaxed) == 0 {
                    std::hint::spin_loop();
                }
                runtime::yield_now();
                assert_eq!(get_kernel_tid(), before);
            });
            migrate();
        });
    });
}

#[test]
fn os_thread_alloc_runs_on_the_os_threads_thread_locals() {
    struct Checked;

    // SAFETY: every call goes to `System`.
    unsafe impl GlobalAlloc for Checked {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: `layout` has a nonzero size, as `GlobalAlloc` requires.
            if is_os_thread() { unsafe { System.alloc(layout) } } else { ptr::null_mut() }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            FREED.fetch_add(is_os_thread().into(), Relaxed);
            // SAFETY: `alloc` obtained `block` from `System` with this `layout`.
            unsafe { System.dealloc(block, layout) }
        }
    }

    static FREED: AtomicUsize = AtomicUsize::new(0);

    run_in_child_process(|| {
        // SAFETY: each block is checked, and freed once with its layout.
        run_in_tasks(8, |_| unsafe {
            let (allocator, small, large) = (OsThreadAlloc(Checked), Layout::new::<u64>(), Layout::new::<[u64; 9]>());
            let (plain, zeroed) = (allocator.alloc(small), allocator.alloc_zeroed(small));
            assert!(!plain.is_null() && !zeroed.is_null());
            migrate();
            let grown = allocator.realloc(zeroed, small, large.size());
            assert_eq!(grown.cast::<u64>().as_ref(), Some(&0));
            allocator.dealloc(plain, small);
            allocator.dealloc(grown, large);
        });
        assert_eq!(FREED.load(Relaxed), 8 * 3);
    });
}

/// crossbeam allocates a cache-aligned record for each thread that uses it.
#[test]
fn crossbeam_epoch_never_registers_a_fiber() {
    Child::new().procs(8).debug("owntls=1").run(|| {
        // parking_lot makes a cache-aligned table on first use, which may otherwise be a task's unlocking.
        parking_lot::Condvar::new().wait_for(&mut parking_lot::Mutex::new(()).lock(), Duration::ZERO);
        let parked_tasks = ParkedTasks::spawn(200, |_, park| {
            park();
            IS_COUNTED.set(true);
            // Enough to overflow into the global queue, and to be stolen from.
            (0..200).for_each(|_| runtime::go(|| ()));
            runtime::yield_now();
        });
        parked_tasks.release();
        assert!(runtime::metrics().steals > 0);
        assert_eq!(COUNTED_BYTES.load(Relaxed), 0);
    });
}

/// A recursive, robust mutex in a file.
#[derive(Clone, Copy)]
struct SharedMutex(usize);

impl SharedMutex {
    const VARIABLE: &str = "SHARED_MUTEX";

    /// In a child, the parent's. Otherwise a new one, at the start of `file`.
    fn open(file: &tempfile::NamedTempFile) -> SharedMutex {
        let inherited = env::var_os(Self::VARIABLE);
        let path = inherited.clone().unwrap_or(file.path().into());
        let file = File::options().read(true).write(true).open(path).unwrap();
        file.set_len(4096).unwrap();
        // SAFETY: the mapping is never removed, and only the parent initializes the mutex, before any child exists.
        unsafe {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let mutex = libc::mmap(ptr::null_mut(), 4096, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
            assert_ne!(mutex, libc::MAP_FAILED);
            if inherited.is_none() {
                let mut attributes = mem::zeroed();
                libc::pthread_mutexattr_init(&mut attributes);
                libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
                libc::pthread_mutexattr_settype(&mut attributes, libc::PTHREAD_MUTEX_RECURSIVE);
                libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
                assert_eq!(libc::pthread_mutex_init(mutex.cast(), &attributes), 0);
            }
            SharedMutex(mutex as usize)
        }
    }

    fn try_lock(self) -> libc::c_int {
        // SAFETY: the mutex is initialized and mapped.
        unsafe { libc::pthread_mutex_trylock(self.0 as *mut _) }
    }
}

#[test]
fn shared_mutex_owner_differs_from_tasks_of_another_process() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mutex = SharedMutex::open(&file);
    let is_parent = env::var_os(SharedMutex::VARIABLE).is_none();
    let owner = is_parent.then(|| {
        ParkedTasks::spawn(1, move |_, park| {
            assert_eq!(mutex.try_lock(), 0);
            park();
            assert_eq!(mutex.try_lock(), 0);
        })
    });
    Child::new().env(SharedMutex::VARIABLE, file.path()).run(|| {
        ParkedTasks::spawn(scale_task_count(1000), move |_, park| {
            (assert_eq!(mutex.try_lock(), libc::EBUSY), park()).1
        })
        .release();
    });
    owner.unwrap().release();
}

#[test]
fn robust_mutex_locked_in_on_os_thread_reports_owner_death() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mutex = SharedMutex::open(&file);
    let child = Child::new().env(SharedMutex::VARIABLE, file.path());
    child.run(|| assert_eq!(runtime::run(|| on_os_thread(|| mutex.try_lock())), 0));
    assert_eq!(mutex.try_lock(), libc::EOWNERDEAD);
}
