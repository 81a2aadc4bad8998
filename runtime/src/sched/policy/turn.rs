//! How a P that is never idle divides its time between its run queues and the preempted tasks.

use crate::sys::clock::Nanos;
use crate::tuning::{PREEMPTED_MAX_WAIT, TIME_SLICE};

/// Which of the two goes first, and until when.
#[derive(Clone, Copy, Default)]
pub(crate) enum Turn {
    /// No preempted task has had to wait since the P was last out of work.
    #[default]
    Uncontended,
    RunQueues(Nanos),
    /// The preempted tasks are due, after the events that are queued.
    Events(Nanos),
    Preempted(Nanos),
}

impl Turn {
    /// Call while preempted tasks are runnable. Returns whether one runs next. Queued events go before it, except that they
    /// delay the start of its turn for a limited time.
    pub(crate) fn advance(&mut self, now: Nanos, has_queued_events: bool) -> bool {
        match *self {
            Turn::Preempted(end) if now < end => return !has_queued_events,
            Turn::RunQueues(end) if now < end => {}
            Turn::RunQueues(_) if has_queued_events => *self = Turn::Events(now + PREEMPTED_MAX_WAIT),
            Turn::Events(end) if now < end && has_queued_events => {}
            Turn::RunQueues(_) | Turn::Events(_) => *self = Turn::Preempted(now + TIME_SLICE),
            Turn::Uncontended | Turn::Preempted(_) => *self = Turn::RunQueues(now + PREEMPTED_MAX_WAIT),
        }
        matches!(self, Turn::Preempted(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::clock::MILLISECOND;

    #[test]
    fn preempted_tasks_get_a_turn_even_among_endless_events() {
        let list_turns = |has_queued_events: bool| {
            let mut turn = Turn::default();
            (0..22).filter(|time| turn.advance(time * MILLISECOND, has_queued_events)).collect::<Vec<u64>>()
        };
        assert_eq!(list_turns(false), [5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 20, 21]);
        assert_eq!(list_turns(true), [10]);
    }
}
