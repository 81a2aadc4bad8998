//! Starting the runtime, changing its P count, and the threads that may allocate and block on its behalf.

mod hooks;
mod resize;
mod thread_registry;

mod service_thread;
mod spawner;

mod start;

pub(crate) use hooks::{Hooks, wake_service_thread};
pub(crate) use resize::{read_cpu_limit, set_default_proc_count, set_proc_count};
pub(crate) use start::start;
pub(crate) use thread_registry::{get_service_thread_count, spawn_service_thread};
