//! Hooks that wrap the application's signal handlers, to know when one is running and when one has run.
//!
//! The kernel gets a wrapper, and the application reads its own handler back.

use super::symbols::original;
use super::task_state::TaskState;
use super::{activation, interrupt, routing};
use crate::sys::signal::action::{self, Action};
use crate::sys::signal::{cpu_timer, is_fault, perf_timer, quit};
use crate::sys::syscall::BypassGuard;
use libc::{SIG_DFL, SIG_ERR, SIG_IGN, c_int, c_void, sighandler_t};
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::{mem, ptr};

const SIGNAL_LIMIT: usize = 65;

/// A handler without `SA_SIGINFO` ignores the last two arguments, which are passed in registers.
type Handler = unsafe extern "C" fn(c_int, *mut c_void, *mut c_void);

/// By signal, the handlers without and with `SA_SIGINFO`. They are separate so that a signal which arrives while an
/// action is being replaced finds a handler that matches the flags in the kernel.
static HANDLERS: [[AtomicUsize; 2]; SIGNAL_LIMIT] = [const { [const { AtomicUsize::new(0) }; 2] }; SIGNAL_LIMIT];
static WRAPPERS: [Handler; 2] = [run_handler::<0>, run_handler::<1>];

unsafe extern "C" fn run_handler<const INDEX: usize>(signal: c_int, info: *mut c_void, context: *mut c_void) {
    // SAFETY: the wrapper is installed only after a handler has been stored.
    let handler = unsafe { mem::transmute::<usize, Handler>(HANDLERS[signal as usize][INDEX].load(Acquire)) };
    let interrupt_flags = interrupts_main_task(signal).then(|| read_flags(signal));
    TaskState::update(|state| state.signal_handler_depth += 1);
    // SAFETY: the application installed `handler` for `signal`, and these are the kernel's arguments.
    unsafe { handler(signal, info, context) };
    TaskState::update(|state| state.signal_handler_depth = state.signal_handler_depth.saturating_sub(1));
    if let Some(flags) = interrupt_flags {
        interrupt::record_signal(flags);
    }
}

/// The excluded signals go to the thread that causes them, which is not waiting.
fn interrupts_main_task(signal: c_int) -> bool {
    activation::is_enabled() && !matches!(signal, libc::SIGPIPE | libc::SIGPROF | libc::SIGVTALRM | libc::SIGXFSZ)
}

fn read_flags(signal: c_int) -> c_int {
    // SAFETY: every field is an integer or an optional function pointer.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: the call only writes `action`.
    routing::run_as_runtime(|| unsafe { original::sigaction(signal, ptr::null(), &mut action) });
    action.sa_flags
}

/// Whether a handler of the application may be running, or may run later.
pub(super) fn has_application_handler() -> bool {
    let is_runtime_signal = |signal: c_int| {
        action::is_reserved_by_libc(signal)
            || cpu_timer::signal() == Some(signal)
            || (signal == libc::SIGIO && perf_timer::is_sigio_caught())
            || (signal == libc::SIGQUIT && quit::is_caught())
    };
    // A running handler may have reset its action, and a raw system call installs one without the hooks.
    HANDLERS.as_flattened().iter().any(|handler| handler.load(Relaxed) != 0)
        || (1..SIGNAL_LIMIT as c_int)
            .filter(|&signal| !is_fault(signal) && !is_runtime_signal(signal))
            .any(|signal| Action::get(signal).is_ok_and(|action| action.has_handler()))
}

/// Translates the handlers of one call that replaces or reads the action of a signal.
struct HandlerExchange {
    signal: c_int,
    slots: &'static [AtomicUsize; 2],
    previous_handlers: [sighandler_t; 2],
}

impl HandlerExchange {
    /// `None` if `signal` is out of range.
    fn begin(signal: c_int) -> Option<HandlerExchange> {
        let slots = HANDLERS.get(usize::try_from(signal).ok()?)?;
        Some(HandlerExchange { signal, slots, previous_handlers: slots.each_ref().map(|slot| slot.load(Relaxed)) })
    }

    /// Returns what to install for `handler`.
    ///
    /// The runtime installs its own handlers under a [`BypassGuard`]. A fault handler is not wrapped either: it often
    /// leaves by `siglongjmp`, and usually runs on the alternate stack, where no call parks.
    fn wrap(&self, handler: sighandler_t, flags: c_int) -> sighandler_t {
        let is_function = ![SIG_DFL, SIG_IGN, SIG_ERR].contains(&handler);
        let is_wrapper = WRAPPERS.iter().any(|&wrapper| wrapper as sighandler_t == handler);
        if !is_function || is_wrapper || is_fault(self.signal) || BypassGuard::is_active() {
            return handler;
        }
        let index = usize::from(flags & libc::SA_SIGINFO != 0);
        self.slots[index].store(handler, Release);
        WRAPPERS[index] as sighandler_t
    }

    /// Returns what to report for the handler that was installed before the call.
    fn unwrap(&self, installed: sighandler_t) -> sighandler_t {
        let index = WRAPPERS.iter().position(|&wrapper| wrapper as sighandler_t == installed);
        index.map_or(installed, |index| self.previous_handlers[index])
    }
}

pub(super) unsafe fn sigaction(
    signal: c_int,
    action: *const libc::sigaction,
    old_action: *mut libc::sigaction,
) -> Option<c_int> {
    let exchange = HandlerExchange::begin(signal)?;
    // SAFETY: `action` is null or valid.
    let mut action = unsafe { action.as_ref() }.copied();
    if let Some(action) = &mut action {
        action.sa_sigaction = exchange.wrap(action.sa_sigaction, action.sa_flags);
    }
    // SAFETY: both pointers are null or valid, and the wrapper calls the application's handler.
    let status = unsafe { original::sigaction(signal, action.as_ref().map_or(ptr::null(), ptr::from_ref), old_action) };
    if status == 0 && !old_action.is_null() {
        // SAFETY: `old_action` is valid, and the call has written its handler.
        unsafe { (*old_action).sa_sigaction = exchange.unwrap((*old_action).sa_sigaction) };
    }
    Some(status)
}

macro_rules! define_signal_hooks {
    ($($name:ident)*) => {$(
        pub(super) unsafe fn $name(signal: c_int, handler: sighandler_t) -> Option<sighandler_t> {
            let exchange = HandlerExchange::begin(signal)?;
            // SAFETY: the wrapper calls the application's handler.
            Some(exchange.unwrap(unsafe { original::$name(signal, exchange.wrap(handler, 0)) }))
        }
    )*};
}

// Strict ISO C code calls the second under the name `signal`.
define_signal_hooks!(signal __sysv_signal);
