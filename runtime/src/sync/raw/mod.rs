//! The protocols under the public locks. They hold no data and have no guards.

// Each module uses only those above it.
mod spin;

mod mutex;
mod rwlock;
mod semaphore;

// The implementations of `lock_api`'s traits.
mod traits;

pub use mutex::RawMutex;
pub use rwlock::RawRwLock;
pub(super) use rwlock::{NO_WAIT, ReadMode};
pub(super) use semaphore::{MAX_PERMITS, RawSemaphore};
