//! Ending the process with a dump: for `SIGQUIT`, and for a deadlock.

use super::{dump, trace};
use crate::sched;
use crate::sys::clock::{Nanos, SECOND};
use crate::sys::signal::quit;
use crate::sys::{process, thread};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// As in Go.
const EXIT_STATUS: i32 = 2;
/// Longer than for `dump()`, because this dump cannot be repeated.
const SYMBOLIZE_TIMEOUT: Nanos = 5 * SECOND;

static IS_QUIT_REQUESTED: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub(super) fn install_quit_handler() {
    quit::install_handler(|| {
        // A second signal skips the dump.
        if IS_QUIT_REQUESTED.swap(true, Relaxed) {
            process::exit_immediately(EXIT_STATUS);
        }
        sched::wake_service_thread();
    });
}

pub(super) fn quit_if_requested() {
    if IS_QUIT_REQUESTED.load(Relaxed) {
        exit_with_dump("SIGQUIT: quit".into());
    }
}

pub(crate) fn collect_final_dump() -> dump::Dump {
    dump::collect_dump(SYMBOLIZE_TIMEOUT)
}

/// Returns at once if a thread can be created, so that the calling service thread keeps working.
pub(super) fn exit_with_dump(headline: String) {
    if IS_EXITING.swap(true, Relaxed) {
        return;
    }
    let dump_and_exit = move || {
        process::warn(headline);
        process::write_stderr(&format!("\n{}", collect_final_dump()));
        trace::finish_trace();
        process::prepare_exit(EXIT_STATUS);
        process::exit_immediately(EXIT_STATUS)
    };
    if thread::spawn(c"runtime-dump", dump_and_exit.clone()).is_err() {
        dump_and_exit();
    }
}
