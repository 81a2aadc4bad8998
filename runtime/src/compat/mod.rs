//! For crates that assume few threads.
//!
//! Every task has thread-locals of its own, so to a library 100,000 tasks are 100,000 threads. That is what keeps safe
//! code safe, and most libraries are unaffected. These are the exceptions:
//!
//! | Library | With many tasks | Use |
//! |---|---|---|
//! | mimalloc, jemalloc | A heap or a cache for each task | [`OsThreadAlloc`] |
//! | `tracing-subscriber` | Panics once 4,096 tasks have created spans | `ManySpans`, with the `tracing` feature |
//! | `arc-swap`, `crossbeam-epoch` | Slower with each task that has used them | [`on_os_thread`] |
//! | Robust or priority-inheriting mutexes | The kernel does not know the owner | [`on_os_thread`] |

mod allocator;
#[cfg(feature = "tracing")]
mod tracing;

pub use allocator::OsThreadAlloc;
#[cfg(feature = "tracing")]
pub use tracing::ManySpans;

/// Runs `f` in place, with the thread-locals and the identity of the OS thread that is running the task.
///
/// To safe code this is the same as handing `f` to a thread of a small pool and waiting for it, but it costs two changes
/// of the thread pointer, some tens of nanoseconds. So:
///
/// - `f` may borrow. A panic passes to the caller.
/// - Two calls may find different threads. Lock and unlock a mutex within one.
/// - Inside `f` the runtime's calls act as on an external thread: waiting blocks the OS thread, and other tasks get another.
///   A nested call just runs its closure, as does a call on an external thread.
/// - A re-entrant lock that the task holds, such as that of stdout, belongs to another thread inside `f`.
///
/// `f` stays on the task's stack.
///
/// ```
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
///
/// static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
/// thread_local!(static SLOT: usize = THREADS_SEEN.fetch_add(1, Relaxed));
///
/// let slot = runtime::run(|| runtime::compat::on_os_thread(|| SLOT.with(|slot| *slot)));
/// assert_eq!(slot, 0);
/// ```
///
/// The task migrates to other threads, and other tasks run on this one. So nothing that is tied to either set of
/// thread-locals may pass in or out:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// runtime::compat::on_os_thread(|| drop(shared.clone()));
/// ```
///
/// ```compile_fail,E0277
/// let lock = runtime::compat::on_os_thread(|| std::io::stdout().lock());
/// ```
#[inline]
pub fn on_os_thread<F, T>(f: F) -> T
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    match crate::task::TestContext::get_current() {
        Some(test) => crate::sched::with_thread_tls(|| test.run_as_thread(f)),
        None => crate::sched::with_thread_tls(f),
    }
}
