//! What tasks cost in memory, when they release it, and what happens when it is exhausted.

use crate::{ParkedTasks, consume_stack, get_stack_bounds, lock_high_memory_tests, owns_tls, run_in_tasks};
use runtime::Builder;
use runtime::sync::Barrier;
use std::cell::RefCell;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use support::{Child, cpu_time, holds_within, memory_bytes};

/// Two pages, page tables and a little heap. Unoptimised frames are several times as large, and reach a third page.
const PARKED_LIMIT: usize = if cfg!(debug_assertions) { 11_500 + 4096 } else { 11_500 };

/// Without their own thread-locals, started tasks cost what threads do.
fn configure_own_tls_child() -> Child {
    Child::new().procs(2).debug("owntls=1")
}

fn check_parked(count: usize) {
    let _lock = lock_high_memory_tests();
    for guards in crate::GUARD_SETTINGS {
        configure_own_tls_child().debug(guards).timeout(Duration::from_secs(300)).run(|| {
            ParkedTasks::spawn(100, |_, park| park()).release();
            let (before, start) = (memory_bytes(), cpu_time());
            let parked_tasks = ParkedTasks::spawn(count, |_, park| park());
            let bytes_per_task = (memory_bytes() - before) / count;
            println!(
                "{guards}: {count} tasks parked in {:.1?} of CPU, {bytes_per_task} bytes each",
                cpu_time() - start
            );
            assert!(bytes_per_task <= PARKED_LIMIT, "{bytes_per_task} bytes each");
            parked_tasks.release();
        });
    }
}

fn check_unstarted(count: usize) {
    static STARTED: AtomicUsize = AtomicUsize::new(0);

    let _lock = lock_high_memory_tests();
    // The spawner keeps the only thread, so nothing else can start.
    configure_own_tls_child().procs(1).run(|| {
        runtime::set_max_threads(1);
        runtime::run(|| {
            let (_lock, before) = (runtime::lock_os_thread(), memory_bytes());
            (0..count).for_each(|_| runtime::go(|| _ = STARTED.fetch_add(1, Relaxed)));
            let bytes_per_task = (memory_bytes() - before) / count;
            println!("{count} unstarted tasks, {bytes_per_task} bytes each");
            assert_eq!(STARTED.load(Relaxed), 0);
            assert!(bytes_per_task < 200, "{bytes_per_task} bytes each");
        });
        support::wait_until("all have run", || STARTED.load(Relaxed) == count);
    });
}

fn check_bursts(count: usize) {
    static CREATED: AtomicUsize = AtomicUsize::new(0);
    static DROPPED: AtomicUsize = AtomicUsize::new(0);

    struct DropCounter;

    impl Drop for DropCounter {
        fn drop(&mut self) {
            runtime::yield_now();
            DROPPED.fetch_add(1, Relaxed);
        }
    }

    thread_local!(static LOCAL: DropCounter = (CREATED.fetch_add(1, Relaxed), DropCounter).1);

    /// Returns the peak.
    fn run_burst(count: usize) -> usize {
        const DEEP_TASK_COUNT: usize = 200;
        let limit = memory_bytes() + count * PARKED_LIMIT + DEEP_TASK_COUNT * (1 << 20);
        let parked_tasks = ParkedTasks::spawn(count, move |index, park| {
            LOCAL.with(|_| consume_stack(if index < DEEP_TASK_COUNT { 400 << 10 } else { 0 }));
            park();
        });
        // Two bursts' peaks cannot be compared: during a slow one, its parked tasks release the pages below their frames.
        let peak = memory_bytes();
        assert!(peak <= limit, "the peak of {peak} bytes is above {limit}");
        parked_tasks.release();
        peak
    }

    configure_own_tls_child().timeout(Duration::from_secs(300)).run(|| {
        let [(first_peak, first_idle_bytes), _] = [(); 2].map(|()| {
            let (peak, start) = (run_burst(count), Instant::now());
            // A low rate of work keeps some fibers in use, which must not keep the others, or deep pages, alive.
            let has_shrunk = || {
                runtime::spawn(|| ()).join().unwrap();
                memory_bytes() < peak / 10
            };
            assert!(holds_within(Duration::from_secs(20), has_shrunk), "{} of {peak} bytes are left", memory_bytes());
            println!("{count} tasks: below a tenth of {peak} bytes after {:.1?}", start.elapsed());
            support::wait_until("nearly all have retired", || CREATED.load(Relaxed) - DROPPED.load(Relaxed) <= 200);
            (peak, memory_bytes())
        });
        // The last to retire may be deep ones, and the heap is trimmed only after them. A leak would stay.
        let has_returned_to_idle = || memory_bytes() < first_idle_bytes + first_peak / 50;
        assert!(
            holds_within(Duration::from_secs(20), has_returned_to_idle),
            "idle memory grew from {first_idle_bytes} to {}",
            memory_bytes()
        );
        support::wait_until("each destructor has run once", || DROPPED.load(Relaxed) == CREATED.load(Relaxed));
        assert!(CREATED.load(Relaxed) >= 2 * count - 200);
    });
}

#[test]
fn parked_task_costs_two_pages() {
    check_parked(if cfg!(debug_assertions) { 40_000 } else { 100_000 });
}

#[test]
fn unstarted_task_costs_under_200_bytes() {
    check_unstarted(300_000);
}

#[test]
fn memory_is_released_after_each_burst() {
    check_bursts(10_000);
}

#[test]
#[ignore = "needs 11 GB"]
fn parked_task_cost_holds_at_a_million() {
    check_parked(1_000_000);
}

#[test]
#[ignore = "needs 2 GB"]
fn unstarted_task_cost_holds_at_ten_million() {
    check_unstarted(10_000_000);
}

#[test]
#[ignore = "needs 11 GB"]
fn memory_is_released_after_bursts_of_a_million() {
    let _lock = lock_high_memory_tests();
    check_bursts(1_000_000);
}

#[test]
fn thread_local_buffer_is_allocated_once_per_fiber() {
    static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static BUFFER: RefCell<Vec<u8>> = (ALLOCATED.fetch_add(1, Relaxed), vec![0; 64 << 10].into()).1);

    Child::new().procs(2).run(|| {
        let use_buffer = |index: usize| {
            BUFFER.with_borrow_mut(|buffer| {
                buffer[index] = 1;
                runtime::yield_now();
            });
        };
        runtime::run(|| (0..if owns_tls() { 12_500 } else { 500 }).for_each(|_| drop(run_in_tasks(8, use_buffer))));
        assert!(ALLOCATED.load(Relaxed) <= 200, "{ALLOCATED:?} buffers");
    });
}

/// Limits the address space to its current size plus `spare` bytes.
fn limit_address_space(spare: u64) {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse::<u64>().unwrap();
    // SAFETY: `sysconf` has no preconditions, and `setrlimit` only reads the limit.
    unsafe {
        let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + spare;
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }), 0);
    }
}

#[test]
fn address_space_exhaustion_makes_builder_return_an_error() {
    Child::new().procs(1).run(|| {
        runtime::run(|| ());
        limit_address_space(1 << 30);
        let error = Builder::new().stack_size(2 << 30).spawn(|| ()).unwrap_err();
        assert!(error.to_string().contains("RLIMIT_AS"), "{error}");
        assert_eq!(runtime::spawn(|| 7).join().unwrap(), 7);
    });
}

#[test]
fn address_space_exhaustion_at_task_start_aborts_and_names_the_limit() {
    let output = configure_own_tls_child().procs(1).output(|| {
        runtime::run(|| {
            limit_address_space(256 << 20);
            ParkedTasks::spawn(1000, |_, park| park()).release();
        });
    });
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output}");
    assert!(output.stderr.contains("has no stack") && output.stderr.contains("RLIMIT_AS"), "{output}");
}

#[test]
fn mapping_exhaustion_aborts_and_names_the_limit() {
    /// Every other page is inaccessible, so no mapping merges with the previous one.
    fn exhaust_mappings() {
        for protection in [libc::PROT_NONE, libc::PROT_READ].into_iter().cycle() {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
            if unsafe { libc::mmap(std::ptr::null_mut(), 1, protection, flags, -1, 0) } == libc::MAP_FAILED {
                return;
            }
        }
    }

    for guards in crate::GUARD_SETTINGS {
        let output = configure_own_tls_child().procs(1).debug(guards).output(|| {
            runtime::run(|| {
                exhaust_mappings();
                ParkedTasks::spawn(100, |_, park| park()).release();
            });
        });
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output}");
        assert!(output.stderr.contains("vm.max_map_count"), "{output}");
    }
}

#[test]
fn parked_tasks_release_the_pages_below_their_frames_after_each_use() {
    const TASK_COUNT: usize = 200;
    const TOUCHED_BYTES: usize = 256 << 10;

    configure_own_tls_child().run(|| {
        runtime::run(|| ());
        let limit = memory_bytes() + TASK_COUNT * TOUCHED_BYTES / 4;
        let barrier = Arc::new(Barrier::new(TASK_COUNT + 1));
        let spawn_task = |index: usize| {
            let barrier = barrier.clone();
            runtime::spawn(move || {
                let live_frame = black_box([index; 2000]);
                for _ in 0..2 {
                    consume_stack(TOUCHED_BYTES);
                    barrier.wait();
                    barrier.wait();
                }
                assert!(black_box(&live_frame).iter().all(|&word| word == index));
            })
        };
        let tasks: Vec<_> = (0..TASK_COUNT).map(spawn_task).collect();
        for _ in 0..2 {
            barrier.wait();
            support::wait_until("the pages are released", || memory_bytes() < limit);
            barrier.wait();
        }
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn mlockall_locks_only_the_stack_pages_that_tasks_touch() {
    const TASK_COUNT: usize = 500;

    fn is_stack_locked() -> bool {
        let page = get_stack_bounds().start.next_multiple_of(64 << 10);
        // SAFETY: the page is far below the caller's frames. Locked pages reject the advice.
        unsafe { libc::madvise(page as *mut _, 1, libc::MADV_DONTNEED) != 0 }
    }

    fn check_tasks(flags: libc::c_int) {
        // SAFETY: the call takes no pointer.
        assert_eq!(unsafe { libc::mlockall(flags) }, 0);
        runtime::run(|| ());
        let before = memory_bytes();
        let parked_tasks = ParkedTasks::spawn(TASK_COUNT, |_, park| park());
        let bytes_per_task = memory_bytes().saturating_sub(before) / TASK_COUNT;
        assert!(bytes_per_task < 256 << 10, "{bytes_per_task} bytes each with flags {flags}");
        parked_tasks.release();
        assert!(Builder::new().stack_size(4 << 20).spawn(is_stack_locked).unwrap().join().unwrap());
    }

    // SAFETY: `geteuid` has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        return support::skip("locking more than RLIMIT_MEMLOCK needs root");
    }
    for guards in crate::GUARD_SETTINGS {
        for flags in [libc::MCL_FUTURE, libc::MCL_CURRENT | libc::MCL_FUTURE | libc::MCL_ONFAULT] {
            configure_own_tls_child().debug(guards).run(|| check_tasks(flags));
            configure_own_tls_child().debug(guards).run(|| {
                runtime::run(|| ());
                check_tasks(flags);
            });
        }
    }
}

/// An unoptimized build copies a message at every step.
#[test]
#[cfg(not(debug_assertions))]
fn large_message_takes_little_of_its_receivers_frame() {
    const MESSAGE_SIZE: usize = 64 << 10;

    /// Returns an address in the innermost frame.
    #[inline(never)]
    fn recurse(receiver: &runtime::chan::Receiver<[u8; MESSAGE_SIZE]>, depth: usize) -> usize {
        let received = receiver.recv();
        let address = std::ptr::from_ref(black_box(&received)).addr();
        if depth == 0 { address } else { black_box(recurse(receiver, depth - 1)) }
    }

    run_in_tasks(1, |_| {
        let (_, receiver) = runtime::chan::bounded(0);
        let frame_size = recurse(&receiver, 0) - recurse(&receiver, 1);
        assert!(frame_size < 3 * MESSAGE_SIZE + 1024, "frame_size: {frame_size}");
    });
}
