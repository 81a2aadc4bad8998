//! Forces tasks to migrate between threads. The programs in `builds/` use this too.

use runtime::chan;
use std::env;
use std::sync::Arc;

/// Whether tasks are expected to have their own thread-locals. An unrequested fallback must fail the tests.
pub fn owns_tls() -> bool {
    // The last setting counts.
    let settings = env::var("RUNTIME_DEBUG").unwrap_or_default();
    settings.rsplit(',').find(|setting| setting.starts_with("owntls=")) != Some("owntls=0")
}

pub fn get_kernel_tid() -> libc::pid_t {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::gettid() }
}

/// Returns on another OS thread, by having a second task lock this one. In the fallback, checks that the task stays.
pub fn migrate() {
    let before = get_kernel_tid();
    loop {
        let (has_locked, locked) = chan::bounded(1);
        let (_release, released) = chan::bounded::<()>(0);
        runtime::go(move || {
            let _lock = runtime::lock_os_thread();
            has_locked.send(()).unwrap();
            released.recv().unwrap_err();
        });
        locked.recv().unwrap();
        if !owns_tls() {
            return assert_eq!(get_kernel_tid(), before, "a task run_without_syscall its own thread-locals has moved");
        }
        if get_kernel_tid() != before {
            return;
        }
    }
}

/// Runs `body` in `count` tasks, and returns their results.
pub fn run_in_tasks<T: Send + 'static>(count: usize, body: impl Fn(usize) -> T + Send + Sync + 'static) -> Vec<T> {
    let body = Arc::new(body);
    let tasks: Vec<_> = (0..count).map(|index| (index, body.clone())).collect();
    let tasks: Vec<_> = tasks.into_iter().map(|(index, body)| runtime::spawn(move || body(index))).collect();
    tasks.into_iter().map(|task| task.join().unwrap()).collect()
}
