//! The implementation of [`#[runtime::test]`](macro@crate::test).
//!
//! The test's function runs as a task. The harness's thread is its *supervisor*: it waits in real time until the test
//! passes or fails. Nothing can kill a task, so those of a failed test are abandoned. `task::TestContext` is what the
//! lower layers know of a test.

mod original;

mod threads;

mod leftovers;

mod deadlock;

#[cfg(feature = "test-util")]
mod virtual_time;

mod supervisor;

mod symbols;

pub(crate) use deadlock::check_for_deadlock;

/// What the macro expands to.
#[doc(hidden)]
pub mod __private {
    pub use super::supervisor::{TestOptions, run_test};
    pub use super::threads::pthread_create;
    #[cfg(feature = "test-util")]
    pub use super::virtual_time::clock_gettime;
}
