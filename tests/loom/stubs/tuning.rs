//! The shipped constants, except those of busy waits, which would not end on the virtual clock, and the local queue's
//! capacity, which a model's few tasks would not reach.

#[allow(unused, reason = "some are replaced")]
#[path = "../../../runtime/src/tuning.rs"]
mod shipped;

use crate::sys::clock::Nanos;
pub(crate) use shipped::*;

pub(crate) const SPIN_DURATION: Nanos = 0;
pub(crate) const STEAL_DELAY: Nanos = 0;
pub(crate) const QUEUE_CAPACITY: usize = 2;
pub(crate) const BATCH_SIZE: usize = QUEUE_CAPACITY / 2;
