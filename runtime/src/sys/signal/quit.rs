//! `SIGQUIT`, while the application neither handles nor ignores it.

use super::action::Action;
use libc::{SIGQUIT, c_int, c_void, siginfo_t};
use nix::errno::Errno;
use std::sync::OnceLock;

static ON_QUIT: OnceLock<fn()> = OnceLock::new();

/// Calls `on_quit` in the handler, unless the application handles or ignores the signal, now or later.
pub(crate) fn install_handler(on_quit: fn()) {
    if Action::get(SIGQUIT).is_ok_and(|action| action.is_default()) && ON_QUIT.set(on_quit).is_ok() {
        // SAFETY: `handle` preserves `errno`, and `on_quit` is async-signal-safe.
        _ = unsafe { build_action().install(SIGQUIT) };
    }
}

/// Whether the runtime's handler is installed. Async-signal-safe.
pub(crate) fn is_caught() -> bool {
    Action::get(SIGQUIT).is_ok_and(|action| action.has_same_handler(&build_action()))
}

fn build_action() -> Action {
    // The interrupted task's stack may be too small for a signal frame.
    Action::new(handle, libc::SA_RESTART | libc::SA_ONSTACK)
}

#[inline(never)]
extern "C" fn handle(_signal: c_int, _info: *mut siginfo_t, _context: *mut c_void) {
    let errno = Errno::last_raw();
    // A later handler may call the one that it replaced.
    if is_caught()
        && let Some(on_quit) = ON_QUIT.get()
    {
        on_quit();
    }
    Errno::set_raw(errno);
}
