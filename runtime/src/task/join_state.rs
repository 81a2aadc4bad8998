//! Who runs a joinable task, who drops its result, and who frees its block.
//!
//! Three parties share the block: its entry in a run queue, its runner, and its handle. A joiner that finds the task
//! unstarted claims it and has it run next, which leaves a stale entry in the queue.
//!
//! - The task runs once: for the party that sets `CLAIMED`.
//! - The result belongs to the handle if `DONE` is set while `HANDLE` is, and else to the runner.
//! - The joiner's slot belongs to the handle while `AWAITED` and `POLLED` are clear, and to the runner if it sets `DONE`
//!   while one of them is set.
//! - The block is freed by the party that clears the last of `QUEUED`, `HANDLE`, `UNFINISHED` and `POLLED`. A polled handle does
//!   not sleep, so `POLLED` keeps the block for the runner until that has emptied the slot.
//!
//! Every change is one `AcqRel` operation on one word, which also carries the result and the slot across threads.

use crate::sys::atomic::{AtomicU32, Ordering::*};

const QUEUED: u32 = 1;
const HANDLE: u32 = 2;
/// The opposite of `DONE`.
const UNFINISHED: u32 = 4;
const CLAIMED: u32 = 8;
const AWAITED: u32 = 16;
/// The slot holds a waker.
const POLLED: u32 = 32;
/// A poll has returned the result, and the handle lives on.
const TAKEN: u32 = 64;
const OWNERS: u32 = QUEUED | HANDLE | UNFINISHED | POLLED;

pub(crate) struct JoinState(AtomicU32);

pub(crate) enum Dequeued {
    Run,
    Stale { free: bool },
}

pub(crate) enum Joining {
    /// The joiner must see that the task runs, and will be woken.
    Claimed,
    /// The joiner will be woken.
    Registered,
    Done,
}

pub(crate) enum Finished {
    /// The runner takes the joiner from its slot, and the handle lives until that joiner is woken.
    Awaited,
    /// The runner takes the waker from the slot, and then calls [`JoinState::release_slot`].
    Polled,
    /// The runner must not touch the block again.
    Unawaited,
    /// There is no handle: the runner drops the result and frees the block.
    Detached,
}

impl JoinState {
    #[inline]
    pub(crate) fn new() -> JoinState {
        JoinState(AtomicU32::new(QUEUED | HANDLE | UNFINISHED))
    }

    #[inline]
    pub(crate) fn is_claimed(&self) -> bool {
        self.0.load(Relaxed) & CLAIMED != 0
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.0.load(Acquire) & UNFINISHED == 0
    }

    /// The queue's entry is released, and claims the task if no joiner has.
    #[inline]
    pub(crate) fn dequeue(&self) -> Dequeued {
        let is_last = |state: u32| state & OWNERS == QUEUED;
        let update = |state: u32| (!is_last(state)).then_some(state & !QUEUED | CLAIMED);
        match self.0.try_update(AcqRel, Acquire, update) {
            Ok(state) if state & CLAIMED == 0 => Dequeued::Run,
            outcome => Dequeued::Stale { free: outcome.is_err() },
        }
    }

    /// Publishes the joiner's slot. With `claim`, also takes the task if it has not started.
    #[inline]
    pub(crate) fn join(&self, claim: bool) -> Joining {
        match self.0.fetch_or(AWAITED | if claim { CLAIMED } else { 0 }, AcqRel) {
            state if state & UNFINISHED == 0 => Joining::Done,
            state if claim && state & CLAIMED == 0 => Joining::Claimed,
            _ => Joining::Registered,
        }
    }

    /// Publishes the result.
    #[inline]
    pub(crate) fn finish(&self) -> Finished {
        match self.0.fetch_and(!UNFINISHED, AcqRel) {
            // A task that a joiner claimed keeps its handle to the end, so this one has left its queue.
            state if state & HANDLE == 0 => Finished::Detached,
            state if state & AWAITED != 0 => Finished::Awaited,
            state if state & POLLED != 0 => Finished::Polled,
            _ => Finished::Unawaited,
        }
    }

    /// The handle leaves the result to the runner. Returns false, and changes nothing, if the task is done.
    pub(crate) fn detach(&self) -> bool {
        self.while_unfinished(|state| state & !HANDLE)
    }

    /// Whether the handle has left a waker, or has had its result.
    #[inline]
    pub(crate) fn was_polled(&self) -> bool {
        self.0.load(Relaxed) & (POLLED | TAKEN) != 0
    }

    /// Publishes the waker in the slot. Returns false, and changes nothing, if the task is done.
    pub(crate) fn offer_waker(&self) -> bool {
        self.while_unfinished(|state| state | POLLED)
    }

    /// Returns whether there was a waker in the slot, and it is the handle's again.
    pub(crate) fn withdraw_waker(&self) -> bool {
        self.0.load(Relaxed) & POLLED != 0 && self.while_unfinished(|state| state & !POLLED)
    }

    /// The runner has taken the waker. Returns whether to free the block.
    pub(crate) fn release_slot(&self) -> bool {
        self.0.fetch_and(!POLLED, AcqRel) & OWNERS == POLLED
    }

    /// The handle takes the result, and stays.
    pub(crate) fn set_taken(&self) {
        self.0.fetch_or(TAKEN, AcqRel);
    }

    pub(crate) fn is_taken(&self) -> bool {
        self.0.load(Relaxed) & TAKEN != 0
    }

    fn while_unfinished(&self, change: impl Fn(u32) -> u32) -> bool {
        self.0.try_update(AcqRel, Acquire, |state| (state & UNFINISHED != 0).then(|| change(state))).is_ok()
    }

    /// The handle is released, having taken the result. Returns whether to free the block.
    #[inline]
    pub(crate) fn release(&self) -> bool {
        self.0.load(Acquire) & OWNERS == HANDLE || self.0.fetch_and(!HANDLE, AcqRel) & OWNERS == HANDLE
    }
}
