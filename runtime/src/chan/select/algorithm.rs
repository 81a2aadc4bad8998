//! Choosing one of several channel operations.
//!
//! A select first tries one case whose readiness is set, locking only that channel. Failing that, it locks every channel,
//! in address order, so that it sees them all at one instant. It then performs a case, or times out, or joins every wait
//! list with one waiter before it unlocks. Wakers race to claim that waiter, so exactly one case takes effect.
//!
//! **Inline timer.** In `recv(after(delay))` the select has the timer's only receiver, so no other code can reset the timer
//! or take its value. If it is the only timer, the select neither locks nor joins its channel, but disables the case and parks
//! until the deadline. On a timeout it tries that case first. Without this: `sessions` 1.1, `select_timeout` 1.15.
//!
//! **Offered values.** In `send(tx, job), recv(job.cancelled)`, the value owns the other case's channel. A receiver can
//! take and drop it while the select is still parked. So a select with an offered value is an owner of its channels
//! while it waits, and uses no other case's channel once it has sent. It does not own the channel of an inline timer,
//! and uses that only if it has sent nothing.

use super::case::Case;
use crate::chan::schedule::UNREACHABLE;
use crate::chan::state::CAN_RECEIVE;
use crate::chan::wait::Wait;
use crate::sched::CriticalSection;
use crate::sys::clock::{NEVER, Nanos};
use crate::task::{WaitReason, Waiter};
use crate::util::late_init::LateInit;
use std::hint::assert_unchecked;
use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};

/// Performs one of `cases`, and returns its index, or `None` on a timeout. Of the ready cases it chooses one at random
/// or, if `biased`, the first. Reorders `cases`.
///
/// Only the task switch is inlined, for the reason in the module `park`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn run(cases: &mut [Case<'_>], wait: Wait, biased: bool) -> Option<usize> {
    cases.iter_mut().zip(0..).for_each(|(case, index)| case.index = index);
    let mut section = CriticalSection::enter();
    let mut attempt = Attempt { wait, biased, retries_after_timeout: false, inline_timer: None, owns_channels: false };
    let waiter = LateInit::new();
    loop {
        // SAFETY: an enqueued waiter is initialized for its deadline, and stays in place until it has been dequeued.
        // `Wait::Never` resolves to no deadline.
        unsafe {
            let flow = match attempt.choose_or_enqueue(cases, &mut section, &waiter) {
                Step::Chosen(index) => return Some(index),
                Step::TimedOut => attempt.handle_timeout(cases, &mut section),
                Step::Enqueued(deadline) => {
                    assert_unchecked(!matches!(wait, Wait::Never));
                    let outcome = section.park(waiter.get(), WaitReason::Select, deadline, None);
                    attempt.finish_wait(cases, &mut section, outcome)
                }
            };
            if let Break(index) = flow {
                return index;
            }
        }
    }
}

enum Step {
    Chosen(usize),
    TimedOut,
    /// With the deadline to park until.
    Enqueued(Nanos),
}

/// What a select carries from one step to the next.
struct Attempt {
    wait: Wait,
    biased: bool,
    /// See [`Wait::fire_timers`].
    retries_after_timeout: bool,
    /// The index of the case that is disabled as the module describes, and its deadline.
    inline_timer: Option<(u32, Nanos)>,
    /// Whether the parked select is an owner of its channels.
    owns_channels: bool,
}

impl Attempt {
    /// # Safety
    /// `waiter` is unused. After a [`Step::Enqueued`], the caller parks on it and calls [`Attempt::finish_wait`], and moves nothing.
    #[inline(never)]
    unsafe fn choose_or_enqueue(
        &mut self,
        cases: &mut [Case<'_>],
        section: &mut CriticalSection,
        waiter: &LateInit<Waiter>,
    ) -> Step {
        section.count_channel_operation();
        if cases.iter().any(Case::has_deadline) {
            self.fire_timers(cases, section);
        }
        if let Some(case) = choose_ready_case(cases, section, self.biased) {
            // SAFETY: a case holds the header of its arm's channel.
            if unsafe { case.arm.try_operation(&case.header, section) } {
                return Step::Chosen(case.index as usize);
            }
        } else if cases.len() <= 1 && matches!(self.wait, Wait::Never) {
            return Step::TimedOut;
        }
        // SAFETY: the contracts are the same.
        unsafe { self.choose_under_locks(cases, section, waiter) }
    }

    #[inline(never)]
    fn fire_timers(&mut self, cases: &mut [Case<'_>], section: &CriticalSection) {
        self.retries_after_timeout = self.wait.fire_timers(|| {
            let mut timers = cases.iter_mut().filter(|case| case.has_deadline());
            let Some(first) = timers.next() else { return NEVER };
            let deadline = first.arm.fire_if_expired(section);
            let (mut earliest, mut is_only_timer) = (deadline, true);
            for other in timers {
                (earliest, is_only_timer) = (earliest.min(other.arm.fire_if_expired(section)), false);
            }
            if is_only_timer && first.is_exclusive && !first.is_ready() && deadline < UNREACHABLE {
                first.direction = 0;
                self.inline_timer = Some((first.index, deadline));
            }
            earliest
        });
    }

    /// Enables the inline timer's case again, and returns it.
    #[cold]
    fn restore_inline_timer<'a, 'b>(&mut self, cases: &'a mut [Case<'b>]) -> Option<&'a Case<'b>> {
        let (index, _) = self.inline_timer.take()?;
        let case = cases.iter_mut().find(|case| case.index == index)?;
        case.direction = CAN_RECEIVE;
        Some(case)
    }

    /// Breaks with the result of the select, unless that must start again.
    #[inline]
    fn handle_timeout(&mut self, cases: &mut [Case<'_>], section: &mut CriticalSection) -> ControlFlow<Option<usize>> {
        if !mem::take(&mut self.retries_after_timeout) {
            return Break(None);
        }
        let Some(case) = self.restore_inline_timer(cases) else {
            self.wait = Wait::Never;
            return Continue(());
        };
        case.arm.fire_if_expired(section);
        // SAFETY: a case holds the header of its arm's channel.
        if unsafe { case.arm.try_operation(&case.header, section) } {
            Break(Some(case.index as usize))
        } else {
            Continue(())
        }
    }

    /// # Safety
    /// As for [`Attempt::choose_or_enqueue`].
    #[inline(never)]
    unsafe fn choose_under_locks(
        &mut self,
        cases: &mut [Case<'_>],
        section: &mut CriticalSection,
        waiter: &LateInit<Waiter>,
    ) -> Step {
        let cases = sort_cases(cases, section, self.biased);
        loop {
            let deadline = self.wait.resolve_deadline();
            iter_channels(cases).for_each(|case| case.header.lock(section));
            if let Some(case) = choose_ready_case(cases, section, self.biased) {
                // It fails if the only peer has been claimed elsewhere. Unlocking then corrects the readiness.
                // SAFETY: every channel is locked.
                let attempt = unsafe { case.arm.attempt(section) };
                // SAFETY: they still are.
                unsafe { unlock_all(cases, section) };
                let Some(peer) = attempt else { continue };
                section.wake_if_any(peer);
                if case.arm.complete_operation(section) {
                    return Step::Chosen(case.index as usize);
                }
            } else if let Some(deadline) = deadline {
                let deadline = self.inline_timer.map_or(deadline, |(_, timer_deadline)| deadline.min(timer_deadline));
                // SAFETY: every channel is locked, and the caller keeps the waiter in place.
                unsafe { self.enqueue_and_unlock(cases, section, waiter.write(section.waiter(cases.len(), deadline))) };
                return Step::Enqueued(deadline);
            } else {
                // SAFETY: every channel is locked.
                unsafe { unlock_all(cases, section) };
                return Step::TimedOut;
            }
        }
    }

    /// Joins every wait list. A case's outcome is its position.
    ///
    /// # Safety
    /// The caller holds the lock of every channel in `cases`, and keeps them and `waiter` in place until it has dequeued.
    #[inline(always)]
    unsafe fn enqueue_and_unlock(&mut self, cases: &[Case<'_>], section: &CriticalSection, waiter: &Waiter) {
        self.owns_channels = cases.len() > 1 && cases.iter().any(|case| case.has_offer);
        for (position, case) in cases.iter().enumerate() {
            // SAFETY: the channel is locked, and the arm and the waiter stay in place.
            unsafe { case.arm.enqueue(section, waiter, position) };
        }
        if self.owns_channels {
            // SAFETY: the channel is locked.
            iter_channels(cases).for_each(|case| unsafe { case.header.add_owner() });
        }
        // SAFETY: every channel is locked.
        unsafe { unlock_all(cases, section) };
    }

    /// Leaves the wait lists, and breaks with the result of the select, unless that must start again.
    ///
    /// # Safety
    /// `outcome` is that of the wait that followed a [`Step::Enqueued`] for these `cases`.
    #[inline(never)]
    unsafe fn finish_wait(
        &mut self,
        cases: &mut [Case<'_>],
        section: &mut CriticalSection,
        outcome: usize,
    ) -> ControlFlow<Option<usize>> {
        let enabled = skip_disabled(cases);
        for (_, case) in enabled.iter().enumerate().filter(|&(position, _)| position != outcome) {
            case.arm.dequeue(section);
        }
        if self.owns_channels {
            // SAFETY: the select added itself as an owner. The claimed case's channel is also borrowed, so it survives.
            iter_channels(enabled).for_each(|case| unsafe { case.arm.release_channel(section) });
        }
        let Some(case) = enabled.get(outcome) else { return self.handle_timeout(cases, section) };
        if case.arm.complete_operation(section) {
            return Break(Some(case.index as usize));
        }
        self.restore_inline_timer(cases);
        Continue(())
    }
}

#[inline(always)]
fn choose_ready_case<'a, 'b>(cases: &'a [Case<'b>], section: &CriticalSection, biased: bool) -> Option<&'a Case<'b>> {
    let mut ready_cases = cases.iter().filter(|case| case.is_ready());
    if biased {
        return ready_cases.min_by_key(|case| case.index);
    }
    if cases.len() > u64::BITS as usize {
        let ready_count = ready_cases.clone().count();
        return ready_cases.nth(section.random_below(ready_count));
    }
    // As a bit mask, because branches on readiness or on a random number are mispredicted.
    let mut mask = cases.iter().rev().fold(0, |mask, case| mask << 1 | u64::from(case.is_ready()));
    if mask & mask.wrapping_sub(1) == 0 {
        return cases.get(mask.trailing_zeros() as usize);
    }
    let skip_count = section.random_below(mask.count_ones() as usize);
    for step in 1..cases.len() {
        mask &= mask.wrapping_sub(u64::from(step <= skip_count));
    }
    cases.get(mask.trailing_zeros() as usize)
}

/// Returns the enabled cases in lock order. Cases on one channel enter its wait list in the returned order, and the
/// first of them wins, so they are shuffled or, if `biased`, in declaration order.
#[inline(always)]
fn sort_cases<'a, 'b>(cases: &'a mut [Case<'b>], section: &CriticalSection, biased: bool) -> &'a [Case<'b>] {
    cases.sort_unstable_by_key(|case| if case.direction == 0 { 0 } else { case.header.as_non_null().addr().get() });
    let disabled_count = cases.len() - skip_disabled(cases).len();
    let cases = &mut cases[disabled_count..];
    for duplicates in cases.chunk_by_mut(Case::is_same_channel).filter(|group| group.len() > 1) {
        if biased {
            duplicates.sort_unstable_by_key(|case| case.index);
        } else {
            (1..duplicates.len()).for_each(|last| duplicates.swap(last, section.random_below(last + 1)));
        }
    }
    cases
}

/// The enabled ones of the sorted `cases`.
#[inline(always)]
fn skip_disabled<'a, 'b>(cases: &'a [Case<'b>]) -> &'a [Case<'b>] {
    &cases[cases.iter().take_while(|case| case.direction == 0).count()..]
}

/// One of the sorted `cases` for each channel.
#[inline(always)]
fn iter_channels<'a, 'b>(cases: &'a [Case<'b>]) -> impl Iterator<Item = &'a Case<'b>> {
    cases.chunk_by(Case::is_same_channel).map(|group| &group[0])
}

/// # Safety
/// The caller holds the lock of every channel in `cases`.
#[inline(always)]
unsafe fn unlock_all(cases: &[Case<'_>], section: &CriticalSection) {
    // SAFETY: each channel is locked, and is visited once.
    iter_channels(cases).for_each(|case| unsafe { case.arm.unlock(section) });
}
