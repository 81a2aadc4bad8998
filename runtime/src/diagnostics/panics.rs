//! Adding the task to std's panic message, which names only a thread.

use crate::spawn;
use std::panic::{self, PanicHookInfo};

type Hook = Box<dyn Fn(&PanicHookInfo<'_>) + Send + Sync>;

/// Wraps the current hook, and extends it if it is the default one. A hook that is set later replaces the wrapper.
pub(super) fn wrap_hook() {
    if std::thread::panicking() {
        // `set_hook` would panic.
        return;
    }
    // `take_hook` leaves the default hook. If the two differ only in their vtables' addresses, the task's line is lost.
    let (hook, default_hook) = (take_hook(), take_hook());
    let is_default = std::ptr::eq(&raw const *hook, &raw const *default_hook);
    panic::set_hook(Box::new(move |panic| {
        spawn::run_panic_hook(|| {
            hook(panic);
            if is_default {
                spawn::report_panicking_task();
            }
        });
    }));
}

#[inline(never)]
fn take_hook() -> Hook {
    panic::take_hook()
}
