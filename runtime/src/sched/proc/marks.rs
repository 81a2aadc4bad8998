//! Positions in a P's order of tasks. Each tells maintenance whether a batch that it queued has run.

use std::cell::Cell;

/// The `sched_tick` by which a position in the local queue will have run.
#[derive(Default)]
pub(crate) struct Mark(pub(super) Cell<u64>);

#[derive(Default)]
pub(crate) struct Marks {
    /// The last batch from the global queue, and from the overflow.
    pub(crate) refill: Mark,
    pub(crate) overflow: Mark,
    /// The tasks that were queued at the last poll, its events included.
    pub(crate) poll: Mark,
    /// The last events that went ahead of the queue, and one task after them.
    pub(crate) priority_events: Mark,
    /// The last batch of events that maintenance has queued, and the last that included sockets.
    pub(crate) last_event: Mark,
    pub(crate) socket_events: Mark,
    /// The last task that delays an event, which is queued behind it or will be collected after it.
    pub(super) delayed_event: Mark,
}
