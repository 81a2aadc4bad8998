//! Hooks for calls that wait for descriptors, children and name lookups.
//!
//! A hook makes its call in a form that does not wait, parks until the netpoller reports an event, and repeats. It leaves
//! the descriptor's flags unchanged, except for one system call in `connect`. `call.rs` has that loop.

// Each module uses only those above it.
mod flags;
mod query;
mod watcher;

mod caller;
mod observers;

mod call;
mod message;

mod accept;
mod children;
mod connect;
mod lookup;
mod pipes;
mod polling;
mod sockets;

mod files;

mod fortified;

pub(super) use {accept::*, children::*, connect::*, files::*, fortified::*, lookup::*};
pub(super) use {observers::*, polling::*, sockets::*};
