//! Calling the handler that one of the runtime's handlers has replaced, as the kernel would have called it.

use super::action::Action;
use libc::{c_int, c_void, siginfo_t};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The action that a signal had before the runtime installed its handler.
pub(super) struct PreviousAction {
    action: Action,
    /// Whether the handler has `SA_RESETHAND` and has been called.
    is_reset: AtomicBool,
}

impl PreviousAction {
    pub(super) fn new(action: Action) -> PreviousAction {
        PreviousAction { action, is_reset: AtomicBool::new(false) }
    }

    /// The action that the signal would have now, without the runtime's handler.
    pub(super) fn get(&self) -> Action {
        if self.is_reset.load(Relaxed) { Action::DEFAULT } else { self.action }
    }

    pub(super) fn was_created_from(&self, action: &Action) -> bool {
        self.action == *action
    }

    /// Undoes `SA_RESETHAND`, for a handler that the application has installed again.
    pub(super) fn rearm(&self) {
        self.is_reset.store(false, Relaxed);
    }

    /// Calls the handler, and applies its mask, `SA_NODEFER` and `SA_RESETHAND`. Returns false if there is no handler.
    ///
    /// # Safety
    /// As for [`Action::call`].
    pub(super) unsafe fn call(&self, signal: c_int, info: *mut siginfo_t, context: *mut c_void) -> bool {
        if !self.action.has_handler() {
            return false;
        }
        if self.action.has_flag(libc::SA_RESETHAND) {
            let was_reset = self.is_reset.swap(true, Relaxed);
            if was_reset {
                return false;
            }
        }
        // The kernel restores the interrupted code's mask when the outermost handler returns.
        if self.action.has_flag(libc::SA_NODEFER) {
            _ = super::create_set([signal]).thread_unblock();
        }
        _ = self.action.mask().thread_block();
        // SAFETY: the action was installed for `signal`, and the arguments are the kernel's.
        unsafe { self.action.call(signal, info, context) };
        true
    }
}

/// Has `signal` take its default action, at the latest when the calling handler returns.
pub(super) fn raise_with_default_action(signal: c_int) {
    Action::reset(signal);
    // SAFETY: `raise` takes no pointer, and is async-signal-safe.
    unsafe { libc::raise(signal) };
}
