//! The wait protocol: a waiter, the intrusive list that it joins, and a list with its state under one lock.

mod list;
mod queue;
mod waiter;

pub(crate) use list::{Node, WaitList};
pub(crate) use queue::{Queue, WaitQueue};
pub(crate) use waiter::{TIMED_OUT, Waiter, WaiterKind, Wakeups};
