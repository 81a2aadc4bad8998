//! The modules that are replaced, whole or in part. An item defined here shadows the shipped one of the same name.

pub(crate) mod cpu_limit;
pub(crate) mod deque;
pub(crate) mod pacing;
pub(crate) mod sys;
pub(crate) mod tuning;
pub(crate) mod util;

pub(crate) mod thread_settings {
    pub(crate) fn run_with_main_thread_settings(start: fn() -> std::io::Result<()>) -> std::io::Result<()> {
        start()
    }
}
