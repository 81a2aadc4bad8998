//! Switching fibers inside the preemption handler.
//!
//! The signal frame holds all registers, and the fiber owns its thread-locals, so code that is interrupted can continue on
//! another thread. [`Fiber::check_safe_point`] finds the code that cannot.

mod code_map;
mod return_hook;

use super::{Fiber, arch};
use crate::fallback::Fallback;
use crate::sys::memory;
use crate::sys::signal::frame::{self, SignalFrame, ThreadState};
use crate::sys::signal::preempt::SignalSource;
use crate::sys::syscall::BypassGuard;
use code_map::{CodeKind, CodeMap};
use std::sync::OnceLock;

static CODE_MAP: OnceLock<CodeMap> = OnceLock::new();
/// The state that every worker's thread starts with.
static INITIAL_STATE: OnceLock<ThreadState> = OnceLock::new();

/// What the handler may do with the interrupted task.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum SafePoint {
    /// Switch it out.
    Reached,
    /// Nothing: the signal is repeated when the task leaves the code that it is in.
    Deferred,
    /// Try again soon.
    Missed,
    /// The task depends on its thread, and may do so for long.
    Unreachable,
}

/// Call after [`init`](super::init), and before the first worker exists.
pub(crate) fn init_preemption() {
    if !super::owns_tls() {
        return;
    }
    // Valgrind's signal frames hold state of its own for each thread.
    let obstacle =
        if arch::is_valgrind_running() { Some("valgrind is running") } else { frame::find_unsupported_feature() };
    match obstacle.map_or_else(CodeMap::discover, |cause| Err(cause.into())) {
        Ok(code_map) => _ = CODE_MAP.set(code_map),
        Err(cause) => Fallback::PreemptionKeepsThreads(cause).record(),
    }
}

/// Whether a preempted task can give up its thread in this process.
pub(crate) fn can_switch_in_handler() -> bool {
    CODE_MAP.get().is_some()
}

/// Enables switches in the handler. Call on a new worker thread, once it has its signal mask.
pub(crate) fn record_initial_thread_state() {
    INITIAL_STATE.get_or_init(ThreadState::read);
}

/// The checks that come before the handler may use a thread-local of the runtime's.
pub(crate) fn may_reach_safe_point(source: SignalSource, frame: &SignalFrame) -> bool {
    CODE_MAP.get().is_some_and(|code_map| match source {
        SignalSource::Blocked(wait) => frame.is_at_system_call(wait.resume_at) && code_map.is_application_wait(wait),
        SignalSource::Tick | SignalSource::Perf(_) => code_map.allows_tls_access(frame.get_registers().program_counter),
    })
}

impl<T> Fiber<T> {
    /// Async-signal-safe.
    ///
    /// # Safety
    /// `frame` interrupted this fiber, which was using its own thread-locals, and [`may_reach_safe_point`] holds.
    pub(crate) unsafe fn check_safe_point(&self, source: SignalSource, frame: &SignalFrame) -> SafePoint {
        let (Some(code_map), Some(&initial_state)) = (CODE_MAP.get(), INITIAL_STATE.get()) else {
            return SafePoint::Unreachable;
        };
        let (registers, stack) = (frame.get_registers(), self.stack.frames());
        if !stack.contains(&registers.stack_pointer) {
            return SafePoint::Unreachable;
        }
        // A changed signal mask is usually restored soon. An outer handler may have interrupted restricted code.
        // SAFETY: the stack pointer is within this fiber's stack.
        if !frame.is_portable(initial_state) || unsafe { frame.may_be_nested(stack.end) } {
            return SafePoint::Missed;
        }
        // The hooks of `park_blocking_calls!` are the program's code, also when a preloaded allocator has called them.
        if code_map.is_allocator_preloaded() && BypassGuard::is_active() {
            return SafePoint::Missed;
        }
        // SAFETY: the address is within this fiber's stack.
        let read_stack = |address: usize| stack.contains(&address).then(|| unsafe { memory::read_word(address) });
        if let SignalSource::Blocked(_) = source {
            return if code_map.is_wait_requested(registers, read_stack) {
                SafePoint::Reached
            } else {
                SafePoint::Missed
            };
        }
        match code_map.classify(registers, read_stack) {
            CodeKind::Interruptible => SafePoint::Reached,
            CodeKind::Allocator { return_slot, return_address } => {
                // SAFETY: `classify` found the slot of the allocator's call that `frame` interrupted.
                let is_hooked = unsafe { return_hook::install(frame, return_slot, return_address) };
                if is_hooked { SafePoint::Deferred } else { SafePoint::Missed }
            }
            CodeKind::Restricted => SafePoint::Missed,
        }
    }

    /// Runs `switch`, which may leave this fiber and return on another thread.
    ///
    /// # Safety
    /// [`Fiber::check_safe_point`] returned [`SafePoint::Reached`] for `frame`, and the preemption handler does nothing
    /// while `switch` runs.
    pub(crate) unsafe fn switch_in_handler<R>(&self, frame: &SignalFrame, switch: impl FnOnce() -> R) -> R {
        let initial_state = *INITIAL_STATE.get().expect("a safe point was reached");
        // The task may be running on a buffer within its stack, above frames that are live.
        // SAFETY: the safe point showed that `frame` is portable. Only nested handlers use the end of the signal reserve.
        self.state
            .run_keeping_pages(|| unsafe { frame.run_migrating(initial_state, self.stack.frames().start, switch) })
    }
}
