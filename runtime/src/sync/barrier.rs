//! The barrier. The last to arrive wakes the queue and resets the count in one step, so rounds cannot mix.

use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sys::clock::NEVER;
use crate::task::{Queue, WaitQueue, WaitReason};
use std::fmt;

/// Lets a number of tasks wait for each other, round after round, like [`std::sync::Barrier`].
///
/// ```
/// let barrier = runtime::sync::Barrier::new(2);
/// runtime::scope(|scope| {
///     let other = scope.spawn(|| barrier.wait().is_leader());
///     assert_ne!(barrier.wait().is_leader(), other.join().unwrap());
/// });
/// ```
pub struct Barrier {
    parties: usize,
    /// Its state is the number of waiters in this round.
    waiters: WaitQueue<usize>,
}

/// What [`Barrier::wait`] returns.
#[derive(Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl Barrier {
    /// Creates a barrier that releases its waiters each time there are `parties` of them. With 0 or 1, no call waits.
    pub const fn new(parties: usize) -> Barrier {
        Barrier { parties, waiters: WaitQueue::new(0) }
    }

    /// Waits until `parties` callers are waiting, and returns whether this caller is the leader of the round.
    pub fn wait(&self) -> BarrierWaitResult {
        let arrive = |queue: &mut Queue<'_, usize, ()>| {
            *queue.state += 1;
            if *queue.state < self.parties {
                return Some(Enqueue::Back(()));
            }
            *queue.state = 0;
            queue.wake_all(0);
            None
        };
        let result = CriticalSection::enter().wait_on_queue(&self.waiters, WaitReason::Barrier, NEVER, arrive, |_| ());
        BarrierWaitResult { is_leader: result == WaitResult::Skipped }
    }
}

impl BarrierWaitResult {
    /// Returns true for exactly one caller in each round.
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier").field("parties", &self.parties).finish_non_exhaustive()
    }
}
