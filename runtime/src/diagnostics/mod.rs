//! Dumps, metrics, traces, and reports of deadlocks and panics.

mod current;
mod deadlock;
mod dump;
mod fallbacks;
mod fatal;
mod metrics;
mod panics;
mod sched_trace;
mod symbolize;
mod trace;

pub use current::{TaskInfo, current_task};
pub(crate) use deadlock::find_deadlock;
pub use dump::{Dump, TaskGroup, TaskState, dump};
pub use fallbacks::fallbacks;
pub(crate) use fatal::collect_final_dump;
pub use metrics::{Histogram, Metrics, metrics};

use crate::sched::Hooks;
use crate::sys::process;
use crate::{config, spawn};

pub(crate) const HOOKS: Hooks = Hooks {
    on_start: start,
    on_service_interval: deadlock::check_for_deadlock,
    on_service_wakeup: fatal::quit_if_requested,
    may_migrate: |_| true,
};

fn start() {
    panics::wrap_hook();
    // Before the trace's handler, so that it runs after it.
    process::register_exit_handler(spawn::check_for_uncaught_panic);
    fatal::install_quit_handler();
    if let Some(interval) = config::get().sched_trace {
        sched_trace::start(interval);
    }
    if let Some(path) = &config::get().trace_file {
        trace::start(path);
    }
}
