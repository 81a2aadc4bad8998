use std::arch::asm;
use std::backtrace::Backtrace;
use std::hint::black_box;
use std::os::unix::thread::JoinHandleExt;
use std::panic;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::*;

#[test]
fn switch_of_each_kind_passes_its_argument() {
    static SCHEDULER: SwitchContext = SwitchContext::new();

    /// Receives its own fiber, whose data is the other's.
    unsafe extern "C" fn first(this: *const ()) -> Resume {
        // SAFETY: the test passes the fiber, and the other is idle.
        unsafe {
            let this = &*this.cast::<Fiber<NonNull<Fiber<()>>>>();
            assert!(SCHEDULER.is_saved() && !this.context().is_saved());
            let from_scheduler = switch(this.context(), &SCHEDULER, 1 as _) as usize;
            this.data.as_ref().ensure_guard();
            this.ensure_guard();
            let from_second = start(this.context(), this.data.as_ref(), second, ptr::from_ref(this.context()).cast());
            Resume { to: &SCHEDULER, arg: (from_scheduler + from_second as usize) as _ }
        }
    }

    unsafe extern "C" fn second(starter: *const ()) -> Resume {
        Resume { to: starter.cast(), arg: 300 as _ }
    }

    // SAFETY: each switch is to a saved context on this thread, and the fibers end idle.
    run_in_both_modes(|| unsafe {
        SCHEDULER.adopt_thread();
        let inner = Fiber::create(STACK_SIZE, ()).unwrap();
        let outer = Fiber::create(STACK_SIZE, inner).unwrap();
        for round in 0..3 {
            let fiber = outer.as_ref();
            fiber.ensure_guard();
            assert_eq!(start(&SCHEDULER, fiber, first, outer.as_ptr().cast()) as usize, 1);
            assert!(fiber.context().is_saved() && !SCHEDULER.is_saved());
            fiber.ensure_guard();
            assert_eq!(switch(&SCHEDULER, fiber.context(), (20 + round) as _) as usize, 320 + round);
        }
        Fiber::destroy(outer);
        Fiber::destroy(inner);
    });
}

#[test]
fn live_values_survive_switches() {
    #[inline(always)]
    fn mix_values(seed: u64, pause: impl Fn()) -> (u64, f64) {
        let mut integers: [u64; 14] = black_box(std::array::from_fn(|index| seed + index as u64));
        let mut floats = black_box(integers.map(|integer| integer as f64));
        for _ in 0..10 {
            pause();
            integers = integers.map(|integer| integer.wrapping_mul(integers[0] | 1).rotate_left(7));
            floats = floats.map(f64::sqrt);
        }
        (integers.iter().fold(0, |all, integer| all ^ integer), floats.iter().sum())
    }

    fn check_values() {
        let coroutine = Coroutine::start(|| assert_eq!(mix_values(3, suspend), mix_values(3, || ())));
        assert_eq!(mix_values(99, || coroutine.resume()), mix_values(99, || ()));
        assert!(coroutine.is_idle());
    }

    run_in_both_modes(|| {
        check_values();
        #[cfg(target_arch = "x86_64")]
        {
            arch::HAS_APX.store(true, Relaxed);
            check_values();
        }
    });
}

/// Each thread claims the fiber before the other has left it, while signals interrupt the switch.
#[test]
fn context_can_be_resumed_as_soon_as_it_is_saved() {
    const ROUND_COUNT: usize = 20_000;
    static IS_RESUMABLE: AtomicBool = AtomicBool::new(false);
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    static SIGNAL_COUNT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

    extern "C" fn on_signal(_: libc::c_int) {
        black_box([0xff_u8; 512]);
        SIGNAL_COUNT.fetch_add(1, Relaxed);
    }

    fn body() {
        suspend();
        let (fiber, mut threads, mut round) = (get_current_fiber(), Vec::new(), 0);
        while round < ROUND_COUNT || threads.len() < 2 || SIGNAL_COUNT.load(Relaxed) < 100 {
            assert_eq!(COUNT.replace(round + 1), round);
            round += 1;
            // The thread's own malloc state must be in the fiber's block.
            let scheduler = *black_box(Box::new(fiber.data.resumer.get()));
            if !threads.contains(&scheduler) {
                threads.push(scheduler);
            }
            IS_RESUMABLE.store(true, Release);
            // SAFETY: `scheduler` is saved, and waits on this thread.
            let next_scheduler = unsafe { switch(fiber.context(), &*scheduler, ptr::null()) };
            fiber.data.resumer.set(next_scheduler.cast());
        }
        IS_DONE.store(true, Relaxed);
    }

    fn race_to_resume(coroutine: &Coroutine) {
        let (context, scheduler) = (coroutine.fiber().context(), SwitchContext::new());
        scheduler.adopt_thread();
        while !IS_DONE.load(Relaxed) {
            if IS_RESUMABLE.swap(false, AcqRel) {
                coroutine.fiber().ensure_guard();
                while !context.is_saved() {
                    hint::spin_loop();
                }
                // SAFETY: the swap gave this thread the sole right to resume it.
                unsafe { switch(&scheduler, context, ptr::from_ref(&scheduler).cast()) };
            }
        }
        assert_eq!(COUNT.get(), 0);
    }

    for options in [PREFERRED, MPROTECT] {
        run_in_child(options, || {
            // SAFETY: the handler touches only its stack and an atomic.
            unsafe { libc::signal(libc::SIGUSR1, on_signal as *const () as usize) };
            let coroutine = &*Box::leak(Box::new(Coroutine::start(body)));
            let scheduler = SwitchContext::new();
            scheduler.adopt_thread();
            coroutine.fiber().data.resumer.set(&scheduler);
            coroutine.fiber().ensure_guard();
            // SAFETY: the coroutine is saved, and no other thread can access it yet.
            unsafe { switch(&scheduler, coroutine.fiber().context(), ptr::null()) };

            let resumers = [(); 2].map(|()| thread::spawn(|| race_to_resume(coroutine)));
            while !IS_DONE.load(Relaxed) {
                for resumer in &resumers {
                    // SAFETY: the thread has not been joined.
                    unsafe { libc::pthread_kill(resumer.as_pthread_t() as libc::pthread_t, libc::SIGUSR1) };
                }
                thread::sleep(std::time::Duration::from_micros(50));
            }
            resumers.into_iter().for_each(|resumer| resumer.join().unwrap());
        });
    }
}

#[test]
fn panic_can_park_and_end_on_another_thread() {
    struct ParksWhileUnwinding;

    impl Drop for ParksWhileUnwinding {
        fn drop(&mut self) {
            suspend();
            assert!(thread::panicking());
        }
    }

    run_in_child(PREFERRED, || {
        let coroutine = Coroutine::start(|| {
            let outcome = panic::catch_unwind(|| {
                let _guard = ParksWhileUnwinding;
                panic::resume_unwind(Box::new(7));
            });
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&7));
            assert!(!thread::panicking());
        });
        assert!(!thread::panicking());
        run_on_another_thread(|| coroutine.finish());
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn thread_pointer_can_be_set_by_system_call() {
    run_in_child(PREFERRED, || {
        let (coroutine, scheduler) = (Coroutine::idle(STACK_SIZE), arch::thread_pointer());
        coroutine.fiber().context().tls_switch.set(arch::TlsSwitch::SystemCall);
        coroutine.run(move || {
            suspend();
            assert_eq!(arch::thread_pointer(), get_current_fiber().context().thread_pointer());
            assert_eq!(thread_locals::with_os_thread_tls(arch::thread_pointer), scheduler);
        });
        assert_eq!(arch::thread_pointer(), scheduler);
        coroutine.finish();
    });
}

/// Reads the floating-point control state, then toggles the rounding mode between nearest and towards zero if requested.
fn read_float_control(toggle: bool) -> [u32; 2] {
    let (mut state, toggle) = ([0_u32; 2], u32::from(toggle));
    // SAFETY: the tests do no floating-point arithmetic while the mode is changed.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            asm!("stmxcsr [{0}]", "fnstcw [{0} + 4]", in(reg) &mut state);
            state[0] &= !0x3f;
            asm!("ldmxcsr [{0}]", "fldcw [{0} + 4]", in(reg) &[state[0] ^ (toggle * 0x6000), state[1] ^ (toggle * 0xc00)]);
        }
        #[cfg(target_arch = "aarch64")]
        {
            asm!("mrs {:x}, fpcr", out(reg) state[0]);
            asm!("msr fpcr, {}", in(reg) u64::from(state[0] ^ (toggle * 0xc0_0000)));
        }
    }
    state
}

#[test]
fn floating_point_control_belongs_to_the_context() {
    run_in_both_modes(|| {
        let default = read_float_control(false);
        let coroutine = Coroutine::start(move || {
            assert_eq!(read_float_control(true), default);
            let changed = read_float_control(false);
            assert_ne!(changed, default);
            suspend();
            assert_eq!(read_float_control(false), changed);
        });
        assert_eq!(read_float_control(false), default);
        coroutine.finish();

        // Neither the starter's state nor the last entry's reaches a new entry.
        assert_eq!(read_float_control(true), default);
        coroutine.run(move || assert_eq!(read_float_control(false), default));
        assert_ne!(read_float_control(true), default);
    });
}

#[inline(never)]
fn call_in_marker_frame(f: impl FnOnce()) {
    f();
    black_box(());
}

/// Asserts that the backtrace passes `call_in_marker_frame` and ends at the trampoline.
fn assert_fiber_backtrace(backtrace: &Backtrace) {
    let text = backtrace.to_string();
    let mut functions =
        text.lines().filter(|line| !line.trim_start().starts_with("at ") && !line.contains("<unknown>"));
    assert!(functions.any(|function| function.contains("call_in_marker_frame")), "{text}");
    assert!(functions.next_back().is_some_and(|function| function.contains("trampoline")), "{text}");
}

#[test]
fn backtraces_show_running_and_saved_fibers() {
    run_in_child(PREFERRED, || {
        let coroutine = Coroutine::start(|| {
            call_in_marker_frame(|| {
                assert_fiber_backtrace(&Backtrace::force_capture());
                // An over-aligned frame can be unwound only through the saved frame pointer.
                black_box(&crossbeam_utils::CachePadded::new(0));
                suspend();
            });
        });
        let mut backtrace = Backtrace::disabled();
        // SAFETY: the coroutine is suspended, and nothing resumes it meanwhile.
        unsafe { unwind::inspect(coroutine.fiber().context(), &mut || backtrace = Backtrace::force_capture()) };
        assert_fiber_backtrace(&backtrace);
        coroutine.finish();
    });
}
