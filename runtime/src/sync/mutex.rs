//! The public mutex: `RawMutex` behind `lock_api`'s guards.

use super::raw::RawMutex;

/// A lock that parks the task, not its thread, with `parking_lot`'s interface: `new` is `const`, and a panic does not
/// poison it. A guard may be held while the task sleeps, sends or reads.
///
/// A new caller may take the lock ahead of the waiters, which keeps it fast. As in Go, the longest waiter is handed the
/// lock once it has been overtaken for a millisecond. Locking it twice from one task deadlocks.
///
/// ```
/// static HITS: runtime::sync::Mutex<u32> = runtime::sync::Mutex::new(0);
///
/// let tasks: Vec<_> = (0..10).map(|_| runtime::spawn(|| *HITS.lock() += 1)).collect();
/// tasks.into_iter().for_each(|task| task.join().unwrap());
/// assert_eq!(*HITS.lock(), 10);
/// ```
///
/// Sharing it requires `T: Send`:
///
/// ```compile_fail,E0277
/// let shared = std::sync::Arc::new(runtime::sync::Mutex::new(std::rc::Rc::new(1)));
/// runtime::go(move || drop(shared.lock()));
/// ```
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;

/// Holds a [`Mutex`] until it is dropped.
///
/// A shared guard gives access to its mutex, so sharing one requires `T: Send` too:
///
/// ```compile_fail,E0277
/// fn assert_sync<T: Sync>() {}
/// type SyncButNotSend = std::sync::MutexGuard<'static, u8>;
/// assert_sync::<runtime::sync::MutexGuard<'static, SyncButNotSend>>();
/// ```
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

/// A [`MutexGuard`] that has been mapped to a part of the value.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;

/// A [`MutexGuard`] that owns an `Arc` of its mutex, and so can move into a task. Returned by `lock_arc`.
pub type ArcMutexGuard<T> = lock_api::ArcMutexGuard<RawMutex, T>;
