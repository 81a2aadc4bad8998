//! Runs a model under loom.
//!
//! Loom runs all of a model's threads on one OS thread, and switches only at its own operations. So the bookkeeping here
//! and in the stubs is in plain statics, which add no interleavings, and which [`snapshot`] resets for each execution.

mod snapshot;

#[macro_use]
pub(crate) mod context;
pub(crate) mod memory;
pub(crate) mod threads;

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use threads::FirstThread;

/// An execution with more steps is reported as a livelock.
const MAX_STEP_COUNT: usize = 20_000;
/// The timeout of a model at its own bound.
const TIMEOUT_SECONDS: u32 = 300;

std::thread_local! {
    static EXECUTION_COUNT: Cell<u64> = const { Cell::new(0) };
}

/// Shares `T` among a model's threads without synchronization. Loom does not see its accesses.
#[derive(Default)]
pub(crate) struct Untracked<T>(pub(crate) T);

// SAFETY: the process has one OS thread.
unsafe impl<T> Sync for Untracked<T> {}
// SAFETY: the process has one OS thread.
unsafe impl<T> Send for Untracked<T> {}

impl<T> Deref for Untracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub(crate) type StaticCell<T> = Untracked<Cell<T>>;
pub(crate) type StaticVec<T> = Untracked<RefCell<Vec<T>>>;

impl<T> StaticCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Untracked(Cell::new(value))
    }
}

impl<T> StaticVec<T> {
    pub(crate) const fn empty() -> Self {
        Untracked(RefCell::new(Vec::new()))
    }
}

/// A non-atomic integer. Two accesses, one of them a write, fail the model unless one happens before the other.
pub(crate) struct Data(Untracked<loom::cell::Cell<u32>>);

impl Data {
    pub(crate) fn new(value: u32) -> Data {
        Data(Untracked(loom::cell::Cell::new(value)))
    }

    #[track_caller]
    pub(crate) fn get(&self) -> u32 {
        self.0.get()
    }

    #[track_caller]
    pub(crate) fn increment(&self) {
        self.0.set(self.get() + 1);
    }
}

/// A failure ends the process, because a panic cannot unwind out of a fiber.
pub(crate) fn install_failure_handlers() {
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        snapshot::use_system_allocator();
        print_panic(panic);
        eprintln!("in execution {}", EXECUTION_COUNT.get());
        crate::fiber::print_running_task();
        crate::sys::process::exit_immediately(101);
    }));
    if std::env::var_os("LOOM_MAX_PREEMPTIONS").is_none() {
        nix::unistd::alarm::set(TIMEOUT_SECONDS);
    }
}

/// Runs `model` in every interleaving with at most `bound` preemptions and `bound` stale loads.
pub(crate) fn check(bound: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    check_with_bounds(bound, bound, model);
}

pub(crate) fn check_with_bounds(
    max_preemptions: usize,
    max_stale_loads: usize,
    model: impl Fn() + Copy + Send + Sync + 'static,
) {
    let mut builder = loom::model::Builder::new();
    let max_stale_loads = builder.preemption_bound.unwrap_or(max_stale_loads);
    builder.preemption_bound.get_or_insert(max_preemptions);
    builder.max_branches = MAX_STEP_COUNT;
    context::allocate_stacks();
    EXECUTION_COUNT.set(0);
    for first_thread in [FirstThread::Main, FirstThread::Other] {
        builder.check(move || {
            EXECUTION_COUNT.set(EXECUTION_COUNT.get() + 1);
            snapshot::run_isolated(|| {
                memory::begin_execution(max_stale_loads);
                threads::run_main_thread(first_thread, model);
            });
        });
    }
    println!("{} executions", EXECUTION_COUNT.get());
}
