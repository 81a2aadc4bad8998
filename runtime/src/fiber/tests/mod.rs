//! Tests of this layer alone, on a minimal coroutine. [`init`] is process-wide, so each runs in a child process.

mod page_release;
mod stacks;
mod switching;
mod thread_locals;

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::{env, hint, thread};

use super::*;

const STACK_SIZE: usize = 1 << 20;
const PREFERRED: Options = Options { own_tls: true, guard_regions: true, userfaultfd: None };
const USERFAULTFD: Options = Options { guard_regions: false, ..PREFERRED };
const MPROTECT: Options = Options { userfaultfd: Some(false), ..USERFAULTFD };
const FALLBACK: Options = Options { own_tls: false, guard_regions: false, userfaultfd: Some(false) };

thread_local! {
    static CURRENT: Cell<*const Fiber<CoroutineState>> = const { Cell::new(ptr::null()) };
}

/// # Safety
/// As for [`super::switch`], and `to` has frames.
unsafe fn switch(from: &SwitchContext, to: &SwitchContext, arg: *const ()) -> *const () {
    // SAFETY: the contracts are the same, and the entry is not called.
    unsafe { super::switch(from, to, run_body, arg) }
}

/// # Safety
/// As for [`super::switch`], and `to` is idle.
unsafe fn start<T>(from: &SwitchContext, to: &Fiber<T>, entry: arch::Entry, arg: *const ()) -> *const () {
    // SAFETY: the contracts are the same.
    unsafe { super::switch(from, to.prepare_start(), entry, arg) }
}

/// Prepares the process and the calling thread as the scheduler would.
fn set_up(options: Options) -> ThreadSetup {
    crate::sys::membarrier::init();
    init(options);
    assert_eq!(owns_tls(), options.own_tls && cfg!(target_env = "gnu"), "{:?}", crate::fallback::describe_all());
    install_overflow_handler(|report| {
        // SAFETY: `CURRENT` is null or the running fiber.
        if let Some(fiber) = unsafe { CURRENT.get().as_ref() } {
            report(Running { stack: fiber.stack(), task: &"the test's task" });
        }
    });
    ThreadSetup::new().unwrap()
}

fn run_in_child(options: Options, body: impl FnOnce()) {
    support::run_in_child_process(|| {
        let _setup = set_up(options);
        body();
    });
}

fn run_in_both_modes(body: impl Fn()) {
    run_in_child(PREFERRED, &body);
    run_in_child(FALLBACK, &body);
}

/// The value of cargo's setting `name` for the target under test.
fn get_target_setting(name: &str) -> Option<String> {
    env::var(format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_{name}", env::consts::ARCH.to_uppercase())).ok()
}

/// Under qemu the process's memory figures are the emulator's, and its memory limits are ignored.
fn is_memory_emulated() -> bool {
    let emulated = get_target_setting("RUNNER").is_some_and(|runner| runner.contains("qemu"));
    if emulated {
        eprintln!("memory use and limits cannot be checked under qemu");
    }
    emulated
}

fn run_on_another_thread<R: Send>(f: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(f).join().unwrap())
}

/// What a coroutine and its resumer share.
#[derive(Default)]
struct CoroutineState {
    resumer: Cell<*const SwitchContext>,
    body: Cell<Option<Box<dyn FnOnce()>>>,
    has_frames: Cell<bool>,
}

struct Coroutine(NonNull<Fiber<CoroutineState>>);

// SAFETY: the tests move a started coroutine only if it owns its thread-locals, and resume it from one thread at a time.
unsafe impl Sync for Coroutine {}

impl Coroutine {
    fn idle(stack_size: usize) -> Coroutine {
        Coroutine(Fiber::create(stack_size, CoroutineState::default()).unwrap())
    }

    /// Runs `body` up to its first [`suspend`].
    fn start(body: impl FnOnce() + 'static) -> Coroutine {
        let coroutine = Coroutine::idle(STACK_SIZE);
        coroutine.run(body);
        coroutine
    }

    fn fiber(&self) -> &Fiber<CoroutineState> {
        // SAFETY: the fiber lives until `drop`.
        unsafe { self.0.as_ref() }
    }

    fn run(&self, body: impl FnOnce() + 'static) {
        assert!(self.is_idle());
        self.fiber().data.body.set(Some(Box::new(body)));
        self.resume();
    }

    fn resume(&self) {
        let (fiber, scheduler) = (self.fiber(), SwitchContext::new());
        scheduler.adopt_thread();
        scheduler.tls_switch.set(fiber.context().tls_switch.get());
        fiber.data.resumer.set(&scheduler);
        fiber.ensure_guard();
        // SAFETY: the fiber is saved, and `has_frames` says whether it is idle.
        unsafe {
            if fiber.data.has_frames.replace(true) {
                switch(&scheduler, fiber.context(), ptr::null());
            } else {
                start(&scheduler, fiber, run_body, ptr::from_ref(fiber).cast());
            }
        }
        CURRENT.set(ptr::null());
    }

    fn finish(&self) {
        self.resume();
        assert!(self.is_idle());
    }

    fn is_idle(&self) -> bool {
        !self.fiber().data.has_frames.get()
    }
}

impl Drop for Coroutine {
    fn drop(&mut self) {
        if self.is_idle() {
            // SAFETY: the fiber is idle, and this is the last use of it.
            unsafe { Fiber::destroy(self.0) }
        }
    }
}

unsafe extern "C" fn run_body(fiber: *const ()) -> Resume {
    CURRENT.set(fiber.cast());
    let state = &get_current_fiber().data;
    state.body.take().unwrap()();
    state.has_frames.set(false);
    Resume { to: state.resumer.get(), arg: ptr::null() }
}

fn get_current_fiber() -> &'static Fiber<CoroutineState> {
    // SAFETY: a fiber outlives the code that runs on it.
    unsafe { CURRENT.get().as_ref().unwrap() }
}

fn suspend() {
    let fiber = get_current_fiber();
    // SAFETY: the resumer is saved, and waits on this thread.
    unsafe { switch(fiber.context(), &*fiber.data.resumer.get(), ptr::null()) };
    CURRENT.set(fiber);
}

/// Calls `callback` with about `bytes` of frames on the stack.
fn consume_stack(bytes: usize, callback: &dyn Fn()) {
    #[inline(never)]
    fn step(limit: usize, callback: &dyn Fn()) {
        let frame = [1_u8; 128];
        if hint::black_box(&frame).as_ptr() as usize > limit {
            step(limit, callback)
        } else {
            callback()
        }
        hint::black_box(&frame);
    }

    step(get_current_fiber().stack.top.saturating_sub(bytes), callback);
}
