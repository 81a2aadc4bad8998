//! Descriptors on the netpoller: a call that must wait parks its task, and holds neither a P nor a thread.
//!
//! [`Pollable`] is for pipes, terminals and the like. The sockets in [`net`](crate::net) work the same way, and that
//! page describes the deadlines, timeouts and closing that all of them share.

// Each module uses only those above it.
mod error;

mod async_call;
mod cancel_list;
mod cancel_scope;
mod registration;
mod write_lock;

mod state;

mod cancel_guard;

mod descriptor;

mod stop_conditions;

mod async_methods;
mod blocking;
#[cfg(feature = "http")]
mod hang_up;
mod methods;
mod polling;

mod pollable;

pub use cancel_guard::CancelGuard;
pub use error::is_closed;
pub use pollable::Pollable;

pub(crate) use crate::sys::fd::Direction;
pub(crate) use async_call::{AsyncCall, CallState};
pub(crate) use async_methods::{async_methods, async_stream_methods, readiness_methods};
pub(crate) use cancel_scope::{CANCELLED, CancelScope};
pub(crate) use descriptor::{Descriptor, FdRef};
pub(crate) use methods::{deadline_methods, impl_fd_traits, timeout_methods};
