//! Guards on kernels without guard regions: the system calls and mappings that they use, and that they always hold.

use crate::stacks::assert_overflows;
use crate::{ParkedTasks, consume_stack, get_stack_bounds, lock_high_memory_tests};
use libc::{c_int, c_void};
use runtime::chan::{self, Receiver, Sender};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{fs, ptr};
use support::Child;

const USERFAULTFD: &str = "guardregions=0,userfaultfd=1";
const MPROTECT: &str = "guardregions=0,userfaultfd=0";
const APPLICATION_MAPPING_COUNT: usize = 5000;

static MPROTECT_CALL_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Replaces libc's, to count the runtime's calls.
#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: *mut c_void, len: usize, protection: c_int) -> c_int {
    MPROTECT_CALL_COUNT.fetch_add(1, Relaxed);
    // SAFETY: the system call has the same contract as the function.
    unsafe { libc::syscall(libc::SYS_mprotect, start, len, protection) as c_int }
}

fn configure_child(guards: &str) -> Child {
    Child::new().procs(1).debug("owntls=1").debug(guards)
}

/// Where the runtime could use it and the system refuses it, this skips the test.
fn has_userfaultfd() -> bool {
    if !cfg!(target_arch = "x86_64") {
        return false;
    }
    let output = configure_child(USERFAULTFD).output(|| runtime::run(|| println!("{:?}", runtime::fallbacks())));
    let is_available = output.stdout.contains("stack guards use userfaultfd (guardregions=0)");
    if !is_available {
        support::skip(&format!("no userfaultfd: {}", output.stdout));
    }
    is_available
}

/// Mappings of one page, which do not merge since each is shared memory of its own.
struct Mappings(Vec<*mut c_void>);

impl Mappings {
    fn create(count: usize) -> Option<Mappings> {
        let mut mappings = Mappings(Vec::with_capacity(count));
        for _ in 0..count {
            let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
            // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
            match unsafe { libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0) } {
                libc::MAP_FAILED => return None,
                start => mappings.0.push(start),
            }
        }
        Some(mappings)
    }

    /// Creates as many as leave `free_count` to the process.
    fn create_all_but(free_count: usize) -> Mappings {
        Mappings::create(count_free_mappings() - free_count).unwrap()
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        for &start in &self.0 {
            // SAFETY: the mapping is inaccessible, so no code uses it.
            unsafe { libc::munmap(start, 1) };
        }
    }
}

fn count_free_mappings() -> usize {
    let limit: usize = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    limit.saturating_sub(fs::read_to_string("/proc/self/maps").unwrap().lines().count())
}

/// Tasks that pass a token on, each to the next.
struct Ring {
    first: Sender<()>,
    last: Receiver<()>,
    task_count: usize,
}

impl Ring {
    /// Returns when each task has run.
    fn spawn(task_count: usize) -> Ring {
        let (first, mut last) = chan::bounded(1);
        for _ in 0..task_count {
            let (output, next) = chan::bounded(1);
            let input = std::mem::replace(&mut last, next);
            runtime::go(move || input.iter().for_each(|token| output.send(token).unwrap()));
        }
        let ring = Ring { first, last, task_count };
        ring.count_calls_per_switch();
        ring
    }

    /// Passes the token round once, and returns the mean number of `mprotect` calls.
    fn count_calls_per_switch(&self) -> f64 {
        let earlier_count = MPROTECT_CALL_COUNT.load(Relaxed);
        self.first.send(()).unwrap();
        self.last.recv().unwrap();
        (MPROTECT_CALL_COUNT.load(Relaxed) - earlier_count) as f64 / self.task_count as f64
    }
}

fn check_userfaultfd_guards<const TASK_COUNT: usize>() {
    if !has_userfaultfd() {
        return;
    }
    assert_overflows(configure_child(USERFAULTFD), || {
        let free_count = count_free_mappings();
        let ring = Ring::spawn(TASK_COUNT);
        // A worker that starts meanwhile makes a few calls.
        assert!(ring.count_calls_per_switch() < 0.01);
        assert!(count_free_mappings() > free_count - 500, "{} of {free_count} are left", count_free_mappings());
        consume_stack(usize::MAX);
    });
}

#[test]
fn userfaultfd_guards_use_no_mappings_or_system_calls() {
    check_userfaultfd_guards::<1000>();
}

#[test]
fn userfaultfd_guards_of_many_tasks_use_no_mappings_or_system_calls() {
    let _lock = lock_high_memory_tests();
    check_userfaultfd_guards::<50_000>();
}

#[test]
fn userfaultfd_descriptor_that_is_replaced_aborts() {
    if !has_userfaultfd() {
        return;
    }
    for task_count in [0, 100] {
        let output = configure_child(USERFAULTFD).output(|| {
            runtime::run(|| ());
            let is_userfaultfd = |fd: &c_int| {
                let target = fs::read_link(format!("/proc/self/fd/{fd}"));
                target.is_ok_and(|path| path.as_os_str() == "anon_inode:[userfaultfd]")
            };
            // SAFETY: the runtime detects the replacement, and no stack overflows meanwhile.
            unsafe { libc::dup2(libc::STDIN_FILENO, (3..100).find(is_userfaultfd).unwrap()) };
            let _tasks = ParkedTasks::spawn(task_count, |_, park| park());
            assert_eq!(task_count, 0, "new stacks were created");
            support::wait_until("the process aborts", || false);
        });
        assert!(output.stderr.contains("userfaultfd descriptor was closed"), "{output}");
    }
}

#[test]
fn mprotect_guards_use_the_mappings_that_the_application_leaves() {
    assert_overflows(configure_child(MPROTECT), || {
        // That is enough for about 2,000 guards.
        let _mappings = Mappings::create_all_but(2 * APPLICATION_MAPPING_COUNT);
        assert!(Ring::spawn(1800).count_calls_per_switch() < 0.01);

        // Half of the guards fit, and a miss takes two calls. Evicting the least recently used would miss every time.
        let ring = Ring::spawn(4000);
        let calls_per_switch = [(); 4].map(|()| ring.count_calls_per_switch());
        assert!((0.9..1.5).contains(&calls_per_switch[3]), "{calls_per_switch:?}");
        assert!(Mappings::create(APPLICATION_MAPPING_COUNT).is_some(), "{} are left", count_free_mappings());

        let new_ring = Ring::spawn(1000);
        assert!((0..50).any(|_| new_ring.count_calls_per_switch() == 0.0), "the guards stayed with idle tasks");
        consume_stack(usize::MAX);
    });
}

#[test]
fn mprotect_guards_release_mappings_when_the_application_takes_more() {
    assert_overflows(configure_child(MPROTECT), || {
        let ring = Ring::spawn(4000);
        let mappings = Mappings::create_all_but(1000);
        support::wait_until("guards are evicted", || count_free_mappings() >= APPLICATION_MAPPING_COUNT);
        assert!(ring.count_calls_per_switch() > 0.0);
        drop(mappings);
        support::wait_until("all the guards fit again", || ring.count_calls_per_switch() == 0.0);
        consume_stack(usize::MAX);
    });
}

#[test]
fn overflow_of_a_preempted_or_pinned_task_is_reported_after_evictions() {
    /// Spins while other tasks evict every guard that they can.
    fn overflow_after_evictions() {
        static HAS_EVICTED: AtomicBool = AtomicBool::new(false);

        let _mappings = Mappings::create_all_but(APPLICATION_MAPPING_COUNT);
        runtime::go(|| {
            assert!(Ring::spawn(1500).count_calls_per_switch() > 1.5);
            HAS_EVICTED.store(true, Relaxed);
        });
        while !HAS_EVICTED.load(Relaxed) {
            std::hint::spin_loop();
        }
        consume_stack(usize::MAX);
    }

    let configure = || configure_child(MPROTECT).debug("asyncpreemptoff=0");
    assert_overflows(configure(), overflow_after_evictions);
    assert_overflows(configure(), || {
        let _lock = runtime::lock_os_thread();
        overflow_after_evictions();
    });
}

#[test]
fn guard_of_each_running_task_rejects_writes_and_new_mappings() {
    fn check_guard() {
        const GUARD_SIZE: usize = 64 << 10;
        // SAFETY: `sysconf` has no preconditions.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        // SAFETY: nothing below the stack's bounds is in use, and `uname` reports a fault as an error.
        let is_writable = |address: usize| unsafe { libc::uname(address as *mut _) } == 0;
        let bounds = get_stack_bounds();
        let mut pages_below = (bounds.start - 4 * GUARD_SIZE..bounds.start).step_by(page_size).rev();
        let guard_end = pages_below.find(|&page| !is_writable(page)).expect("a guard") + page_size;
        for page in (guard_end - GUARD_SIZE..guard_end).step_by(page_size) {
            assert!(!is_writable(page));
        }
        let (hint, flags) = ((guard_end - page_size) as *mut c_void, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the flag keeps the call from replacing a mapping.
        let start = unsafe { libc::mmap(hint, 1, libc::PROT_READ, flags | libc::MAP_FIXED_NOREPLACE, -1, 0) };
        assert_eq!(start, libc::MAP_FAILED);
    }

    for guards in crate::GUARD_SETTINGS {
        configure_child(guards).procs(2).run(|| {
            static CHECKED_COUNT: AtomicUsize = AtomicUsize::new(0);
            // Enough for stacks that are set up in batches.
            let tasks = ParkedTasks::spawn(700, |_, park| {
                park();
                check_guard();
                CHECKED_COUNT.fetch_add(1, Relaxed);
            });
            tasks.release();
            assert_eq!(CHECKED_COUNT.load(Relaxed), 700);
        });
    }
}
