//! The release of the pages below a saved stack pointer.

use std::hint::black_box;
use std::sync::Barrier;

use super::*;
use crate::sys::clock::NEVER;
use reclaim::Sweep;

/// The distance from the top of a stack to a page that only [`touch_stack`] uses.
const PROBE_DEPTH: usize = 128 << 10;

fn run_sweeps(sweep_count: usize) {
    for _ in 0..sweep_count {
        assert!(Sweep::new().run_until(NEVER).is_continue());
    }
}

fn touch_stack() {
    consume_stack(2 * PROBE_DEPTH, &|| ());
}

fn has_deep_pages(coroutine: &Coroutine) -> bool {
    let (page, mut status) = (align_down(coroutine.fiber().stack.top - PROBE_DEPTH, memory::page_size()), 0);
    // SAFETY: the page is mapped, and `status` has one byte for it.
    assert_eq!(unsafe { libc::mincore(page as *mut _, 1, &mut status) }, 0);
    status & 1 != 0
}

#[test]
fn pages_are_released_only_after_a_whole_sweep_interval_without_a_run() {
    run_in_both_modes(|| {
        let idle = Coroutine::start(touch_stack);
        let parked = Coroutine::start(|| {
            loop {
                touch_stack();
                suspend();
            }
        });
        for _ in 0..2 {
            for _ in 0..3 {
                parked.resume();
                run_sweeps(1);
                assert!(has_deep_pages(&parked));
            }
            run_sweeps(1);
            assert!(!has_deep_pages(&parked) && !has_deep_pages(&idle));
        }
    });
}

#[test]
fn pages_of_a_running_or_pending_fiber_are_kept() {
    run_in_child(PREFERRED, || {
        let pending = Coroutine::start(touch_stack);
        pending.fiber().ensure_guard();
        Coroutine::start(|| {
            consume_stack(2 * PROBE_DEPTH, &|| run_on_another_thread(|| run_sweeps(3)));
        });
        assert!(has_deep_pages(&pending));
    });
}

#[test]
fn sweep_resumes_after_its_deadline_and_skips_released_fibers() {
    const FIBER_COUNT: usize = 300;

    run_in_child(PREFERRED, || {
        let coroutines: Vec<_> = (0..FIBER_COUNT).map(|_| Coroutine::start(touch_stack)).collect();
        // With a deadline in the past, each step visits one fiber.
        let mut sweep = Sweep::new();
        let mut count_visits = || {
            let mut visit_count = 0;
            while sweep.run_until(1).is_break() {
                visit_count += 1;
            }
            visit_count
        };
        assert_eq!([count_visits(), count_visits(), count_visits()], [FIBER_COUNT, FIBER_COUNT, 0]);
        assert!(!coroutines.iter().any(has_deep_pages));
        coroutines[7].run(|| ());
        assert_eq!(count_visits(), 1);
        drop(coroutines);
        assert_eq!(count_visits(), 0);
    });
}

#[test]
fn release_concurrent_with_resume_and_destroy_corrupts_no_frame() {
    const ROUND_COUNT: usize = 100;
    static BARRIER: Barrier = Barrier::new(2);

    #[inline(never)]
    fn check_large_frame() {
        let frame = black_box([7_u64; PROBE_DEPTH / 4]);
        assert!(black_box(&frame).iter().step_by(512).all(|&word| word == 7));
    }

    run_in_child(PREFERRED, || {
        let sweeper = thread::spawn(|| {
            for _ in 0..ROUND_COUNT {
                BARRIER.wait();
                run_sweeps(1);
                BARRIER.wait();
            }
        });
        let coroutine = Coroutine::idle(STACK_SIZE);
        for round in 0..ROUND_COUNT {
            let destroyed = Coroutine::start(touch_stack);
            // This sweep marks both fibers, so the other thread's sweep releases their pages.
            run_sweeps(1);
            BARRIER.wait();
            // Vary the delay, so that the resume meets each phase of that sweep.
            (0..round * 20).for_each(|_| hint::spin_loop());
            coroutine.run(check_large_frame);
            drop(destroyed);
            BARRIER.wait();
        }
        sweeper.join().unwrap();
    });
}
