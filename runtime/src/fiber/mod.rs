//! Fibers: guarded stacks that own their thread-locals, and the switch between them.
//!
//! A fiber has its own thread pointer, static thread-local block and glibc control block, and the switch changes
//! the stack and the thread pointer together. To std and to C libraries a fiber is therefore a thread, whichever OS
//! thread runs it. Where the start-up probes fail, [`owns_tls`] is false: fibers are plain stacks, and a
//! started task must stay on its thread.
//!
//! ```text
//! low                                                                                                    high
//! | guard | signal reserve | frames, growing down <-- | Fiber<T> | thread-locals, control block | coloring |
//!                                            |<------ two pages, all that a parked task has touched ------>|
//! ```

mod arch;
mod frame_table;
mod glibc;
mod preempt;
mod prefetch;
mod sample;
mod stack;
mod switch;
#[cfg(test)]
mod tests;
mod thread_setup;
mod unwind;

use std::io;
use std::ptr::NonNull;
use std::sync::Once;

pub(crate) use arch::{Resume, SwitchContext};
pub(crate) use preempt::{
    SafePoint, can_switch_in_handler, init_preemption, may_reach_safe_point, record_initial_thread_state,
};
pub(crate) use prefetch::{Prefetch, set_scheduler_tls};
pub(crate) use sample::{SampleRequest, Sampler, StackSample, Unwinder, answer_sample_request};
pub(crate) use stack::maintain_stacks;
pub(crate) use stack::overflow::{Running, install_overflow_handler};
pub(crate) use switch::{switch, with_thread_tls};
pub(crate) use thread_setup::ThreadSetup;
pub(crate) use unwind::{Frames, StackSignature, Trace, UnwindRegisters};

use crate::fallback::Fallback;
use crate::sys::memory::{self, align_down};
use crate::util::prefetch::CACHE_LINE;
use glibc::Glibc;
use stack::permanent_guard;
use stack::reclaim::{self, SHALLOW_FRAMES_SIZE};
use stack::slab::Slot;
use stack::{ResumeState, Stack};

/// Enough to format a panic message.
const MIN_STACK_SIZE: usize = 16 << 10;
const MAX_STACK_SIZE: usize = 1 << 40;
/// Stack tops take this many offsets, a cache line apart, so that they do not all compete for the same cache sets.
const CACHE_COLOR_COUNT: usize = 16;

/// The mechanisms to use if they are supported.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) own_tls: bool,
    pub(crate) guard_regions: bool,
    /// `None` means unless there is a seccomp filter, which could kill the process for the call.
    pub(crate) userfaultfd: Option<bool>,
}

/// Checks every assumption about the kernel and the C library; a failed check selects a fallback. Call it on an OS
/// thread's own stack before anything else here. Only the first call has an effect.
pub(crate) fn init(options: Options) {
    static INIT: Once = Once::new();
    INIT.call_once(|| {
        #[cfg(target_arch = "x86_64")]
        arch::detect_cpu_features();
        let tls = if options.own_tls { glibc::init() } else { Err("owntls=0".into()) };
        if let Err(cause) = tls {
            Fallback::SharedTls(cause.to_string()).record();
        }
        permanent_guard::init(options.guard_regions, options.userfaultfd);
        if !permanent_guard::uses_guard_regions() {
            stack::guard::init();
        }
        if owns_tls() && !arch::can_write_thread_pointer() {
            Fallback::SwitchBySystemCall.record();
        }
    });
}

/// Whether each fiber has thread-locals of its own, and so may move between threads.
#[inline]
pub(crate) fn owns_tls() -> bool {
    glibc::get().is_some()
}

/// Runs the calling fiber's thread-local destructors, which may switch away and back.
///
/// # Safety
/// The caller is on a fiber that will run no more user code before it is destroyed.
pub(crate) unsafe fn run_tls_destructors() {
    if let Some(glibc) = glibc::get() {
        // SAFETY: no user code runs on this fiber afterwards, so nothing refers to its thread-locals.
        unsafe { glibc.run_destructors() }
    }
}

/// A stack with its thread-locals. This header lives at the top of that stack.
///
/// A fiber is *idle* when it holds no frames: when new, and once its [`Entry`](arch::Entry) has returned and its context is saved.
#[repr(C, align(64))]
pub(crate) struct Fiber<T> {
    state: ResumeState,
    pub(crate) data: T,
    stack: Stack,
    valgrind_id: usize,
}

impl<T> Fiber<T> {
    /// Creates an idle fiber with at least `stack_size` bytes for frames.
    pub(crate) fn create(stack_size: usize, data: T) -> io::Result<NonNull<Fiber<T>>> {
        if stack_size > MAX_STACK_SIZE {
            let message = format!("a stack_size of {stack_size} bytes is above the limit of {MAX_STACK_SIZE} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let glibc = glibc::get();
        let page = memory::page_size();
        let size = stack_size.max(MIN_STACK_SIZE).next_multiple_of(page);
        let header_size = CACHE_COLOR_COUNT * CACHE_LINE
            + glibc.map_or(0, Glibc::max_block_size)
            + size_of::<Self>()
            + align_of::<Self>();
        let slot = Slot::allocate(stack::get_signal_reserve_size() + size + header_size.next_multiple_of(page))?;

        let usable = slot.usable();
        let fit_block_below = |end: usize| {
            let (thread_pointer, tls_start) = glibc.map_or((0, end), |glibc| glibc.fit_block_below(end));
            (thread_pointer, align_down(tls_start - size_of::<Self>(), align_of::<Self>()))
        };
        // Where large thread-locals leave little of the top page, cache coloring must not push the frames into another.
        let spare_bytes = (fit_block_below(usable.end).1 % page).saturating_sub(SHALLOW_FRAMES_SIZE);
        let color_count = CACHE_COLOR_COUNT.min(1 + spare_bytes / CACHE_LINE);
        let (thread_pointer, top) = fit_block_below(usable.end - slot.index() % color_count * CACHE_LINE);
        let stack = Stack { slot, top, size };
        if let Some(glibc) = glibc {
            // SAFETY: a slot starts zeroed, and `fit_block_below` chose the address within it.
            unsafe { glibc.create_block(thread_pointer, usable)? };
        }

        let this = top as *mut Self;
        let context = SwitchContext::idle(top, this.cast(), thread_pointer);
        let valgrind_id = arch::send_valgrind_request(arch::VALGRIND_STACK_REGISTER, stack.frames().start, top);
        // SAFETY: `top` is aligned, and the header fits between it and the thread-locals.
        unsafe {
            this.write(Fiber { state: stack.create_resume_state(context), data, stack, valgrind_id });
            (*this).context().record_layout();
            Ok(NonNull::new_unchecked(this))
        }
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> &SwitchContext {
        &self.state.context
    }

    #[inline(always)]
    pub(crate) fn stack(&self) -> &Stack {
        &self.stack
    }

    /// Call this before every [`switch()`] or [`Resume`] to this fiber. The stack then keeps its guard and
    /// its pages until the fiber has run and is saved again. Aborts if the stack cannot be guarded.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn ensure_guard(&self) {
        // SAFETY: a fiber exists only at the top of its stack, and `destroy` unregisters it before moving it out.
        unsafe { self.stack.prepare_resume(&self.state) }
    }

    /// As [`ensure_guard`](Self::ensure_guard), for a switch that calls an entry. That gets the default floating-point
    /// control state.
    ///
    /// # Safety
    /// The fiber is idle, and the caller has the sole right to resume it.
    #[inline(always)]
    pub(crate) unsafe fn prepare_start(&self) -> &SwitchContext {
        self.ensure_guard();
        self.context().float_control.set(arch::DEFAULT_FLOAT_CONTROL);
        self.context()
    }

    /// Releases the pages that deep frames have touched.
    ///
    /// # Safety
    /// The fiber is idle, and stays so during the call.
    pub(crate) unsafe fn release_stack_pages(&self) {
        // SAFETY: an idle fiber has no frames.
        unsafe { reclaim::release_pages_below(self.stack.frames(), self.stack.top) }
    }

    /// Drops the data and frees the fiber's memory. Without [`run_tls_destructors`], its thread-locals leak.
    ///
    /// # Safety
    /// The fiber is idle, and nothing refers to it any more.
    pub(crate) unsafe fn destroy(this: NonNull<Self>) {
        // SAFETY: the header is valid until its slot is dropped, and is moved out once it is unregistered.
        let Fiber { state, data, stack, valgrind_id } = unsafe {
            let fiber = this.as_ref();
            debug_assert!(fiber.context().is_saved());
            fiber.stack.unregister(&fiber.state);
            this.read()
        };
        arch::send_valgrind_request(arch::VALGRIND_STACK_DEREGISTER, valgrind_id, 0);
        if let Some(glibc) = glibc::get() {
            // SAFETY: `create` made this block, and no thread is using it.
            unsafe { glibc.destroy_block(state.context.thread_pointer()) };
        }
        drop((data, stack));
    }
}
