//! Fibers on the harness's contexts.
//!
//! As in the real switch, a context becomes saved by a release store that is made when the thread is on the next stack.

#[allow(unused, reason = "only `stack` uses it")]
#[path = "../../../runtime/src/fiber/arch/context.rs"]
mod arch;
pub(crate) mod stack;

use crate::harness::context::Context;
use crate::harness::{Data, StaticCell};
use crate::sys::atomic::{AtomicBool, Ordering::*};
use crate::sys::signal::{frame::SignalFrame, preempt::SignalSource};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::{fmt, io};

pub(crate) type Entry = unsafe extern "C" fn(argument: *const ()) -> Resume;

#[repr(C)]
pub(crate) struct Resume {
    pub(crate) to: *const SwitchContext,
    pub(crate) arg: *const (),
}

pub(crate) struct SwitchContext {
    is_saved: AtomicBool,
    context: Cell<Option<&'static Context>>,
    /// Represents the stack's frames, so resuming it without observing `is_saved` is a data race.
    switch_count: Data,
}

/// The switch in progress: the context that it leaves, and its argument. No thread runs between its write and its read.
static TRANSFER: StaticCell<Option<(*const SwitchContext, *const ())>> = StaticCell::new(None);

impl SwitchContext {
    pub(crate) fn new() -> SwitchContext {
        SwitchContext { is_saved: AtomicBool::new(true), context: Cell::new(None), switch_count: Data::new(0) }
    }

    pub(crate) fn adopt_thread(&self) {
        self.is_saved.store(false, Relaxed);
        self.context.set(Some(Context::current()));
    }

    pub(crate) fn is_saved(&self) -> bool {
        self.is_saved.load(Acquire)
    }

    pub(crate) fn prefetch(&self) {}

    pub(crate) fn prefetch_header(&self) {}

    pub(crate) fn prefetch_beyond(&self, _next: &SwitchContext, _extent: Prefetch) {}
}

unsafe fn resume(from: &SwitchContext, to: &SwitchContext, argument: *const ()) -> *const () {
    assert!(to.is_saved.swap(false, Relaxed), "a context was resumed before it was saved");
    to.switch_count.increment();
    from.switch_count.increment();
    TRANSFER.set(Some((from, argument)));
    Context::suspend(to.context.get());
    finish_switch()
}

fn finish_switch() -> *const () {
    let (from, argument) = TRANSFER.take().unwrap();
    // SAFETY: a fiber is destroyed only once it is saved, and a worker never.
    unsafe { &*from }.is_saved.store(true, Release);
    argument
}

pub(crate) unsafe fn switch(from: &SwitchContext, to: &SwitchContext, entry: Entry, argument: *const ()) -> *const () {
    let own = &raw const *to;
    // SAFETY: the fiber is alive while it runs, and `entry` returns a context that may be resumed.
    let run_entries = move || unsafe {
        let mut argument = finish_switch();
        loop {
            let next = entry(argument);
            argument = resume(&*own, &*next.to, next.arg);
        }
    };
    // The scheduler has only one entry, so an idle fiber continues this loop.
    to.context.update(|context| context.or_else(|| Some(Context::new(run_entries))));
    // SAFETY: the contracts are the same.
    unsafe { resume(from, to, argument) }
}

#[repr(align(16))]
pub(crate) struct Fiber<T> {
    context: SwitchContext,
    stack: Stack,
    pub(crate) data: T,
}

pub(crate) struct Stack(usize);

impl Stack {
    pub(crate) fn size(&self) -> usize {
        self.0
    }

    /// Every address, since a task here never runs on another stack than its fiber's.
    pub(crate) fn frames(&self) -> std::ops::Range<usize> {
        0..usize::MAX
    }
}

impl<T> Fiber<T> {
    pub(crate) fn create(stack_size: usize, data: T) -> io::Result<NonNull<Fiber<T>>> {
        Ok(Box::into_non_null(Box::new(Fiber { context: SwitchContext::new(), stack: Stack(stack_size), data })))
    }

    pub(crate) unsafe fn destroy(this: NonNull<Self>) {
        // SAFETY: `create` made this box, and nothing refers to it any more.
        assert!(unsafe { Box::from_non_null(this) }.context.is_saved(), "a running fiber was destroyed");
    }

    pub(crate) fn context(&self) -> &SwitchContext {
        &self.context
    }

    pub(crate) fn stack(&self) -> &Stack {
        &self.stack
    }

    pub(crate) fn ensure_guard(&self) {}

    pub(crate) unsafe fn prepare_start(&self) -> &SwitchContext {
        &self.context
    }

    pub(crate) unsafe fn release_stack_pages(&self) {}

    pub(crate) unsafe fn check_safe_point(&self, _source: SignalSource, _frame: &SignalFrame) -> SafePoint {
        SAFE_POINT.get()
    }

    pub(crate) unsafe fn switch_in_handler<R>(&self, _frame: &SignalFrame, switch: impl FnOnce() -> R) -> R {
        switch()
    }

    /// Reading a saved stack counts as an access to it.
    pub(crate) unsafe fn frames(&self, _registers: Option<UnwindRegisters>) -> Option<Frames<'_>> {
        self.context.switch_count.get();
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SafePoint {
    Reached,
    Deferred,
    Missed,
    Unreachable,
}

/// Where every signal finds its task. Set it before the runtime starts.
pub(crate) static SAFE_POINT: StaticCell<SafePoint> = StaticCell::new(SafePoint::Unreachable);

pub(crate) fn can_switch_in_handler() -> bool {
    SAFE_POINT.get() != SafePoint::Unreachable
}

pub(crate) fn may_reach_safe_point(_source: SignalSource, _frame: &SignalFrame) -> bool {
    can_switch_in_handler()
}

pub(crate) fn answer_sample_request(_frame: &SignalFrame) {}

pub(crate) fn init_preemption() {}

pub(crate) fn record_initial_thread_state() {}

pub(crate) type Frames<'a> = PhantomData<&'a ()>;

/// Aligned, since `stop_the_world` gives the addresses 0 and 1 other meanings.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(crate) struct UnwindRegisters;

impl UnwindRegisters {
    pub(crate) fn capture() -> UnwindRegisters {
        UnwindRegisters
    }
}

pub(crate) fn set_scheduler_tls<T>(_thread_local: &T) {}

pub(crate) enum Prefetch {
    Pages,
    Lines,
}

pub(crate) struct ThreadSetup;

impl ThreadSetup {
    pub(crate) fn new() -> io::Result<ThreadSetup> {
        Ok(ThreadSetup)
    }

    pub(crate) fn reinstall(&self) {}
}

pub(crate) struct Options {
    pub(crate) own_tls: bool,
    pub(crate) guard_regions: bool,
    pub(crate) userfaultfd: Option<bool>,
}

pub(crate) fn init(options: Options) {
    let is_default = options.own_tls && options.guard_regions && options.userfaultfd.is_none();
    assert!(is_default, "the fallbacks that RUNTIME_DEBUG selects have no model");
}

pub(crate) fn owns_tls() -> bool {
    true
}

pub(crate) fn maintain_stacks() {}

pub(crate) unsafe fn run_tls_destructors() {}

pub(crate) unsafe fn with_thread_tls<R>(_: &SwitchContext, _: &SwitchContext, _: impl FnOnce() -> R) -> R {
    unimplemented!("`with_thread_tls` has no model")
}

pub(crate) struct Running<'a> {
    pub(crate) stack: &'a Stack,
    pub(crate) task: &'a dyn fmt::Display,
}

type WithRunning = fn(&mut dyn FnMut(Running<'_>));

static WITH_RUNNING: StaticCell<WithRunning> = StaticCell::new(|_| {});

pub(crate) fn install_overflow_handler(with_running: WithRunning) {
    WITH_RUNNING.set(with_running);
}

/// For the report of a failure.
pub(crate) fn print_running_task() {
    WITH_RUNNING.get()(&mut |Running { stack, task }| eprintln!("in {task}, with a stack_size of {}", stack.size()));
}
