//! A preempted task resumes on any thread with its state intact, and stays where that state belongs to the thread.

use crate::{MILLISECOND, can_switch_in_handler, get_thread_id, join_all, run_with_each_timer, spawn_many};
use runtime::{go, metrics, time};
use std::arch::asm;
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, panic, ptr};

unsafe extern "C" {
    fn fegetround() -> libc::c_int;
    fn fesetround(mode: libc::c_int) -> libc::c_int;
}

const ROUNDING_MODES: [libc::c_int; 4] =
    if cfg!(target_arch = "x86_64") { [0, 0x400, 0x800, 0xc00] } else { [0, 0x40_0000, 0x80_0000, 0xc0_0000] };

/// Starts a task whose timer keeps preempting the others.
fn start_ticker() {
    go(|| {
        loop {
            time::sleep(MILLISECOND / 2);
        }
    });
}

/// Keeps `values` in a vector register during a loop, and returns what the register then holds.
fn hold_in_vector_register(mut values: [u64; 4]) -> [u64; 4] {
    let (pointer, count) = (values.as_mut_ptr(), 100_000_usize);
    // SAFETY: the code accesses only `values` and the declared registers, with instructions that the CPU has.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => if is_x86_feature_detected!("avx") {
                asm!("vmovdqu ymm7, [{0}]", "2: dec {1}", "jnz 2b", "vmovdqu [{0}], ymm7", "vzeroupper",
                    in(reg) pointer, inout(reg) count => _, out("xmm7") _);
            },
            target_arch = "aarch64" => {
                asm!("ldp q6, q7, [{0}]", "2: subs {1}, {1}, #1", "b.ne 2b", "stp q6, q7, [{0}]",
                    in(reg) pointer, inout(reg) count => _, out("v6") _, out("v7") _);
            }
        }
    }
    values
}

fn get_alternate_stack() -> usize {
    // SAFETY: all zeroes are a valid `stack_t`, which the call only writes.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack.ss_sp.addr()
    }
}

/// `STRESS_MIGRATIONS` sets the length of the run.
#[test]
fn migration_in_the_handler_preserves_the_tasks_state() {
    static MIGRATION_COUNT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWNER: Cell<u64> = const { Cell::new(0) });

    /// Makes no runtime call, so only the handler can change its thread. Returns each thread's alternate stack.
    fn check_state(id: u64, target_count: usize) -> HashMap<libc::pid_t, usize> {
        let (rounding_mode, mut alternate_stacks) = (ROUNDING_MODES[id as usize % 4], HashMap::new());
        OWNER.set(id);
        let (std_thread, mut last_thread) = (std::thread::current().id(), get_thread_id());
        for round in 0_u64.. {
            // SAFETY: no floating-point arithmetic runs until the mode is restored.
            unsafe { fesetround(rounding_mode) };
            nix::Error::set_raw(id as i32);
            let values = [id, round, !id, id ^ round];
            assert_eq!(hold_in_vector_register(values), values);
            // SAFETY: both calls only access the floating-point control state.
            assert_eq!(unsafe { (fegetround(), fesetround(0)) }, (rounding_mode, 0));
            assert_eq!((nix::Error::last_raw(), OWNER.get(), std::thread::current().id()), (id as i32, id, std_thread));

            let create_entry = |key: u64| (key, vec![(id + key) as u8; (key * round * 37 % 3000) as usize]);
            let blocks: BTreeMap<u64, Vec<u8>> = (0..60).map(create_entry).collect();
            assert!(black_box(blocks).into_iter().all(|entry| entry == create_entry(entry.0)));

            let unwinding = panic::catch_unwind(|| {
                let _guard = mem::DropGuard::new((), |()| {
                    assert!(hold_in_vector_register(values) == values && std::thread::panicking());
                });
                panic::resume_unwind(Box::new(id))
            });
            assert!(unwinding.unwrap_err().downcast_ref() == Some(&id) && !std::thread::panicking());

            let (thread, alternate_stack) = (get_thread_id(), get_alternate_stack());
            if (get_alternate_stack(), get_thread_id()) == (alternate_stack, thread) {
                assert_eq!(*alternate_stacks.entry(thread).or_insert(alternate_stack), alternate_stack);
            }
            let has_migrated = mem::replace(&mut last_thread, thread) != thread;
            if MIGRATION_COUNT.fetch_add(usize::from(has_migrated), SeqCst) >= target_count {
                break;
            }
        }
        alternate_stacks
    }

    run_with_each_timer(3, || {
        if !can_switch_in_handler() {
            return;
        }
        start_ticker();
        let target_count = std::env::var("STRESS_MIGRATIONS").map_or(40, |count| count.parse().unwrap());
        let mut threads_by_stack = HashMap::new();
        let tasks = spawn_many(7, |index| move || check_state(1001 + index as u64, target_count));
        for (thread, stack) in join_all(tasks).into_iter().flatten() {
            assert_eq!(*threads_by_stack.entry(stack).or_insert(thread), thread, "two threads share a signal stack");
        }
        assert!(threads_by_stack.len() > 1);
    });
}

/// Computes through several preemptions, and checks that its thread stays the same.
fn assert_thread_is_kept() {
    let thread = get_thread_id();
    while metrics().preemptions < 20 {
        (0..10_000).for_each(|index| _ = black_box(index));
        assert_eq!(get_thread_id(), thread);
    }
}

/// Runs `wrap(assert_thread_is_kept)` in more tasks than there are Ps.
fn assert_no_migration_within(wrap: fn(fn())) {
    run_with_each_timer(2, || _ = join_all(spawn_many(5, |_| move || wrap(assert_thread_is_kept))));
}

#[test]
fn locked_task_keeps_its_thread() {
    assert_no_migration_within(|check| {
        let _lock = runtime::lock_os_thread();
        check();
    });
}

#[test]
fn task_on_its_threads_thread_locals_keeps_its_thread() {
    assert_no_migration_within(runtime::compat::on_os_thread);
}

#[test]
fn task_with_a_changed_signal_mask_keeps_its_thread() {
    use nix::sys::signal::{SigSet, Signal};
    assert_no_migration_within(|check| {
        SigSet::from(Signal::SIGUSR2).thread_block().unwrap();
        check();
        SigSet::from(Signal::SIGUSR2).thread_unblock().unwrap();
    });
}

#[test]
fn task_in_a_signal_handler_keeps_its_thread() {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
    extern "C" fn handle_signal(_: libc::c_int) {
        assert_thread_is_kept();
    }
    assert_no_migration_within(|_| {
        // With `SA_NODEFER` and no mask, only the frame on the stack shows that a handler is running.
        let action = SigAction::new(SigHandler::Handler(handle_signal), SaFlags::SA_NODEFER, SigSet::empty());
        // SAFETY: the signal is synchronous, so its handler may call anything.
        unsafe {
            sigaction(Signal::SIGUSR1, &action).unwrap();
            libc::raise(libc::SIGUSR1);
        }
    });
}

#[test]
fn task_in_the_vdso_under_a_preloaded_allocator_keeps_its_thread() {
    const ALLOCATOR: &str = r#"
        #define _GNU_SOURCE
        #include <stdlib.h>
        #include <time.h>
        #include <unistd.h>
        void *__libc_malloc(size_t size);
        void *malloc(size_t size) {
            if (size == 12345) {
                pid_t thread = gettid();
                struct timespec now;
                for (int count = 0; count < 5000; count++) clock_gettime(CLOCK_MONOTONIC, &now);
                if (gettid() != thread) abort();
            }
            return __libc_malloc(size);
        }"#;
    let directory = tempfile::tempdir().unwrap();
    let Some(library) = support::build_c_library(directory.path(), "clock_allocator", ALLOCATOR, &[]) else { return };
    support::Child::new().procs(2).debug("perftimer=0").env("LD_PRELOAD", library).run(|| {
        join_all(spawn_many(5, |_| {
            || {
                while metrics().preemptions < 20 {
                    black_box(Vec::<u8>::with_capacity(12345));
                }
            }
        }));
    });
}
