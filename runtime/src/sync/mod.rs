//! Locks and counters that park the task, not its thread. They work on ordinary threads too.

// Each module uses only those above it.
mod raw;

mod barrier;
mod mutex;
mod once_lock;
mod rwlock;
mod semaphore;
mod wait_group;

mod condvar;
mod err_group;

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::{Condvar, WaitTimeoutResult};
pub use err_group::ErrGroup;
pub use lock_api;
pub use mutex::{ArcMutexGuard, MappedMutexGuard, Mutex, MutexGuard};
pub use once_lock::OnceLock;
pub use raw::{RawMutex, RawRwLock};
pub use rwlock::{
    ArcRwLockReadGuard, ArcRwLockUpgradableReadGuard, ArcRwLockWriteGuard, MappedRwLockReadGuard,
    MappedRwLockWriteGuard, RwLock, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard,
};
pub use semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
pub use wait_group::WaitGroup;
