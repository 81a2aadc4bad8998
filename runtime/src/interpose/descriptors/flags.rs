//! The flags of a descriptor number's entry. A close clears them. All but the first two are hints, which change no result.

use crate::driver::fd_table::FIRST_FLAG;

/// Set before a call first parks, so that a close knows whether it must wake waiters.
pub(super) const HAS_WAITED: u64 = FIRST_FLAG;
/// A close could not wake the waiters, and has left that to the service thread.
pub(super) const NEEDS_WAKE: u64 = FIRST_FLAG << 1;

pub(super) const IS_SOCKET: u64 = FIRST_FLAG << 2;
pub(super) const IS_PIPE: u64 = FIRST_FLAG << 3;
pub(super) const IS_OTHER_KIND: u64 = FIRST_FLAG << 4;
pub(super) const ANY_KIND: u64 = IS_SOCKET | IS_PIPE | IS_OTHER_KIND;

/// By direction: the next wait may [defer its checks](super::call).
pub(super) const DEFERS_CHECKS: [u64; 2] = [FIRST_FLAG << 5, FIRST_FLAG << 6];
/// A deferred check has found a change that no hook saw.
pub(super) const NEVER_DEFERS_CHECKS: u64 = FIRST_FLAG << 7;

/// A short read empties the socket, as it does with TCP.
pub(super) const SHORT_READ_DRAINS: u64 = FIRST_FLAG << 8;
pub(super) const IS_PROTOCOL_KNOWN: u64 = FIRST_FLAG << 9;

/// epoll has refused the descriptor, so the watcher threads serve it.
pub(super) const USES_WATCHER: u64 = FIRST_FLAG << 10;
