//! Starting tasks, and what a running task can ask of the scheduler.

mod builder;
mod control;
mod detached;
mod entry;
mod joinable;
mod scope;
mod test_panics;
mod timed_join;
mod uncaught;

pub use builder::Builder;
pub use control::{ThreadLock, blocking, lock_os_thread, yield_now};
pub use detached::go;
pub(crate) use detached::go_from;
pub(crate) use entry::{apply_max_procs, spawn_test_task};
pub use entry::{main, run};
pub use joinable::{JoinHandle, spawn};
pub(crate) use joinable::{Joinable, submit};
pub use scope::{Scope, ScopedJoinHandle, scope};
pub(crate) use test_panics::{discard_result, get_panic_message};
pub(crate) use uncaught::{HANDLER_SEARCH_TIMEOUT, PANIC_STATUS, UNWIND_TIMEOUT};
pub(crate) use uncaught::{check_for_uncaught_panic, or_exit, report_panicking_task, run_panic_hook};
