//! The bridge to async Rust.
//!
//! A waker is user code. It is cloned, called and dropped only outside sections and locks.

mod async_waiter;

mod async_wait;
mod block_on;
mod wake_state;

mod task_waker;

mod stackless;

pub(crate) use async_wait::AsyncWait;
pub(crate) use async_waiter::AsyncWaiter;
pub use block_on::block_on;
pub use stackless::spawn_async;
pub(crate) use task_waker::waiting_futures;
