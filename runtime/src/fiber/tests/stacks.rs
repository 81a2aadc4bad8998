//! Sizes, guards and the memory that stacks cost.

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;

use super::*;
use crate::fiber::stack::guard;
use crate::sys::memory::Access;

fn run_to_crash(options: Options, body: impl FnOnce()) -> support::Output {
    support::Child::new().output(|| {
        let _setup = set_up(options);
        body();
    })
}

#[track_caller]
fn assert_overflows(options: Options, body: impl FnOnce()) {
    let output = run_to_crash(options, body);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output}");
    assert!(output.stderr.contains("the test's task has overflowed its stack of 1048576 bytes"), "{output}");
    assert!(output.stderr.contains("runtime::Builder::stack_size"), "{output}");
}

fn overflow() {
    consume_stack(usize::MAX, &|| ());
}

/// The starts of the mappings that allow no access.
fn list_inaccessible_mappings() -> Vec<usize> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let inaccessible = maps.lines().filter(|line| line.contains(" ---p "));
    inaccessible.map(|line| usize::from_str_radix(line.split('-').next().unwrap(), 16).unwrap()).collect()
}

fn start_parked(count: usize) -> Vec<Coroutine> {
    (0..count).map(|_| Coroutine::start(suspend)).collect()
}

#[test]
fn sizes_are_rounded_up_and_all_usable() {
    run_in_both_modes(|| {
        let page = memory::page_size();
        for (requested, expected) in
            [(0, MIN_STACK_SIZE.max(page)), (STACK_SIZE + 1, STACK_SIZE + page), (8 << 20, 8 << 20)]
        {
            for coroutine in [(); CACHE_COLOR_COUNT].map(|()| Coroutine::idle(requested)) {
                let stack = coroutine.fiber().stack();
                assert_eq!(stack.size(), expected);
                assert!(stack.bounds().len() >= expected);
                coroutine.run(move || consume_stack(expected - 512, &|| ()));
            }
        }
        let error = Fiber::create(usize::MAX, ()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput, "{error}");
    });
}

#[test]
fn overflow_names_the_task() {
    for options in [PREFERRED, USERFAULTFD, MPROTECT, FALLBACK] {
        assert_overflows(options, || drop(Coroutine::start(overflow)));
    }
}

#[test]
fn overflow_by_a_frame_larger_than_the_stack_is_reported() {
    #[inline(never)]
    fn use_huge_frame() {
        black_box(&mut std::mem::MaybeUninit::<[u8; 3 * STACK_SIZE]>::uninit());
    }

    assert_overflows(PREFERRED, || drop(Coroutine::start(use_huge_frame)));
}

#[test]
fn overflow_by_a_signal_frame_is_reported() {
    extern "C" fn ignore(_: libc::c_int) {}

    // SAFETY: the handler does nothing, and the signal goes to this thread.
    let send_signal_on_full_stack = || unsafe {
        libc::signal(libc::SIGUSR1, ignore as *const () as usize);
        let (process, thread) = (libc::getpid(), libc::gettid());
        Coroutine::start(move || {
            let signal = || _ = libc::syscall(libc::SYS_tgkill, process, thread, libc::SIGUSR1);
            consume_stack(get_current_fiber().stack.frames().len() - 600, &signal);
        });
    };
    for options in [PREFERRED, USERFAULTFD] {
        assert_overflows(options, send_signal_on_full_stack);
    }
}

#[test]
fn reused_slot_is_zeroed_and_guarded() {
    for options in [PREFERRED, USERFAULTFD, MPROTECT] {
        assert_overflows(options, || {
            let _slab_user = Coroutine::idle(STACK_SIZE);
            let address = Coroutine::start(|| consume_stack(STACK_SIZE / 2, &|| ())).0;
            let coroutine = Coroutine::idle(STACK_SIZE);
            assert_eq!(coroutine.0, address);
            let frames = coroutine.fiber().stack.frames();
            // SAFETY: the fiber is idle.
            let bytes = unsafe { std::slice::from_raw_parts(frames.start as *const u8, frames.len()) };
            assert!(bytes.iter().all(|&byte| byte == 0));
            coroutine.run(overflow);
        });
    }
}

#[test]
fn guard_holds_after_its_pages_were_written() {
    for options in [PREFERRED, USERFAULTFD] {
        assert_overflows(options, || {
            let first = Coroutine::idle(STACK_SIZE);
            let slot = &first.fiber().stack.slot;
            let next_guard_end = slot.guard().end - slot.guard().len() - slot.usable().len();
            // SAFETY: the slot below is free, and has no guard yet. `mlockall` populates its pages in the same way.
            unsafe { ((next_guard_end - 2 * memory::page_size()) as *mut u8).write_volatile(0) };
            let second = Coroutine::idle(STACK_SIZE);
            assert_eq!(second.fiber().stack.slot.guard().end, next_guard_end);
            second.run(overflow);
        });
    }
}

#[test]
fn slots_are_populated_in_batches_only_when_many_are_in_use() {
    fn is_top_resident(slot: &Slot) -> bool {
        let mut status = 0;
        // SAFETY: `status` has room for one page's byte.
        unsafe { libc::mincore((slot.usable().end - memory::page_size()) as *mut _, 1, &mut status) };
        status & 1 != 0
    }

    run_in_child(PREFERRED, || {
        let slots: Vec<Slot> = (0..600).map(|_| Slot::allocate(STACK_SIZE).unwrap()).collect();
        assert!(!slots[..250].iter().any(is_top_resident));
        let scratch = memory::reserve(memory::page_size()).unwrap();
        // SAFETY: no other code uses `scratch`.
        let is_supported = !crate::sys::seccomp::is_filtered()
            && unsafe { memory::prepare_stacks(std::iter::once(scratch), std::iter::empty()) };
        assert!(slots[400..].iter().all(|slot| is_top_resident(slot) == is_supported));
    });
}

#[test]
fn signal_stack_can_be_reinstalled() {
    assert_overflows(PREFERRED, || {
        let setup = ThreadSetup::new().unwrap();
        // SAFETY: this removes the alternate stack.
        unsafe { crate::sys::signal::fault::replace_alternate_stack(0..0) }.unwrap();
        setup.reinstall();
        Coroutine::start(overflow);
    });
}

#[test]
fn other_faults_reach_the_previous_handler() {
    extern "C" fn exit_with_42(_: libc::c_int) {
        // SAFETY: `_exit` is async-signal-safe.
        unsafe { libc::_exit(42) }
    }

    let fault_with = |handler: libc::sighandler_t| {
        // SAFETY: the handler is valid, and the child is meant to fault.
        support::Child::new().output(|| unsafe {
            libc::signal(libc::SIGSEGV, handler);
            let _setup = set_up(PREFERRED);
            Coroutine::start(|| black_box(ptr::dangling_mut::<u64>()).write_volatile(1));
        })
    };
    assert_eq!(fault_with(exit_with_42 as *const () as usize).status.code(), Some(42));
    assert_eq!(fault_with(libc::SIG_DFL).status.signal(), Some(libc::SIGSEGV));

    let output = run_to_crash(PREFERRED, || {
        fn recurse() -> u8 {
            if black_box(true) { black_box([recurse(); 64])[0] } else { 0 }
        }
        run_on_another_thread(recurse);
    });
    assert!(output.stderr.contains("thread '") && output.stderr.contains("has overflowed its stack"), "{output}");
}

#[test]
fn evicted_guard_is_restored_before_resume() {
    assert_overflows(MPROTECT, || {
        guard::set_max_budget(20);
        let before = list_inaccessible_mappings().len();
        let early = Coroutine::start(|| {
            suspend();
            overflow();
        });
        let _later = start_parked(500);
        assert!(list_inaccessible_mappings().len() <= before + 20);
        assert!(!list_inaccessible_mappings().contains(&early.fiber().stack.slot.guard().start));
        early.resume();
    });
}

#[test]
fn guard_eviction_fences_once_for_many_guards() {
    run_in_child(MPROTECT, || {
        guard::set_max_budget(1024);
        let _coroutines = start_parked(3 * 1024);
        let fence_count = crate::sys::membarrier::get_fence_count();
        assert!(fence_count <= 9, "{fence_count} fences for 2,048 evictions");
    });
}

#[test]
fn mappings_are_not_counted_again_while_the_stack_count_oscillates() {
    run_in_child(MPROTECT, || {
        let mut coroutines = start_parked(128);
        guard::set_budget(1000);
        coroutines.pop().unwrap().finish();
        coroutines.extend(start_parked(1));
        assert_eq!(guard::get_budget(), 1000);
        coroutines.extend(start_parked(128));
        assert_ne!(guard::get_budget(), 1000);
    });
}

#[test]
fn guards_in_use_are_never_evicted() {
    run_in_child(MPROTECT, || {
        guard::set_max_budget(1);
        Coroutine::start(|| {
            let (running, pending) = (get_current_fiber(), Coroutine::idle(STACK_SIZE));
            pending.fiber().ensure_guard();
            run_on_another_thread(|| start_parked(200).iter().for_each(Coroutine::finish));
            let guards = list_inaccessible_mappings();
            assert!(guards.contains(&running.stack.slot.guard().start));
            assert!(guards.contains(&pending.fiber().stack.slot.guard().start));
        });
    });
}

#[test]
fn guards_are_evicted_when_mappings_run_out() {
    /// Uses up all but about `spare` of the process's mappings.
    fn exhaust_mappings(spare: usize) {
        let page = memory::page_size();
        let area = memory::reserve(2 * page * memory::read_mapping_limit()).unwrap();
        // SAFETY: no other code uses the area.
        let set = |start: usize, access: Access| unsafe { memory::set_access(start..start + page, access) };
        let split = area.clone().step_by(2 * page).take_while(|&start| set(start, Access::None).is_ok()).count();
        area.step_by(2 * page)
            .take(split)
            .skip(1)
            .take(spare / 2)
            .for_each(|start| set(start, Access::ReadWrite).unwrap());
    }

    run_in_child(MPROTECT, || {
        let coroutines: Vec<_> = (0..200).map(|_| Coroutine::idle(STACK_SIZE)).collect();
        exhaust_mappings(40);
        coroutines.iter().for_each(|coroutine| coroutine.run(suspend));
        coroutines.iter().for_each(Coroutine::finish);
    });

    let output = run_to_crash(MPROTECT, || {
        let coroutine = Coroutine::idle(STACK_SIZE);
        exhaust_mappings(0);
        coroutine.run(|| ());
    });
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output}");
    assert!(output.stderr.contains("vm.max_map_count"), "{output}");
}

#[test]
fn address_space_exhaustion_names_the_limit() {
    if is_memory_emulated() {
        return;
    }
    run_in_child(PREFERRED, || {
        let limit = libc::rlimit { rlim_cur: 16 << 30, rlim_max: 16 << 30 };
        // SAFETY: `limit` is readable.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let error = (0..1000).find_map(|_| Fiber::create(64 << 20, ()).err()).expect("an error");
        assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("RLIMIT_AS (ulimit -v) of 17179869184 bytes"), "{error}");
    });
}

#[test]
fn parked_fiber_costs_two_pages_until_destroyed() {
    if is_memory_emulated() {
        return;
    }
    const COUNT: usize = 5000;

    for options in [PREFERRED, USERFAULTFD, MPROTECT] {
        run_in_child(options, || {
            let before = support::memory_bytes();
            let coroutines = start_parked(COUNT);
            let cost = support::memory_bytes() - before;
            assert!(cost / COUNT <= 11_500 * (memory::page_size() / 4096), "{} bytes each", cost / COUNT);

            coroutines.iter().for_each(Coroutine::finish);
            drop(coroutines);
            let left = support::memory_bytes().saturating_sub(before);
            assert!(left < cost / 10, "{left} of {cost} bytes are left");
        });
    }
}

#[test]
fn deep_pages_can_be_released() {
    run_in_both_modes(|| {
        let coroutine = Coroutine::idle(8 * STACK_SIZE);
        coroutine.run(|| consume_stack(7 * STACK_SIZE, &|| ()));
        let deep = support::memory_bytes();
        // SAFETY: the fiber is idle.
        unsafe { coroutine.fiber().release_stack_pages() };
        assert!(support::memory_bytes() < deep - 6 * STACK_SIZE);
        coroutine.run(|| consume_stack(7 * STACK_SIZE, &|| ()));
    });
}
