//! Operations on channels of any type, as arms of a select that is built at run time.

use super::algorithm;
use super::arms::{RecvArm, SendArm};
use super::case::{Arm, Borrowed, Case};
use crate::chan::channel::{Channel, ChannelHeader};
use crate::chan::state::CAN_SEND;
use crate::chan::wait::Wait;
use crate::sched::CriticalSection;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::Nanos;
use crate::task::{Node, WaitList, Waiter, Wakeup};
use std::cell::{Cell, OnceCell};

/// A [`Channel`], of any message type.
pub(super) trait AnyChannel {
    fn header(&self) -> &ChannelHeader;

    fn fire_if_expired(&self, section: &CriticalSection) -> Nanos;

    /// A [`SendArm`] or a [`RecvArm`].
    fn new_arm(&self, direction: u8) -> Box<dyn Arm + '_>;

    /// # Safety
    /// The channel is locked, and the result is used only while it stays so.
    unsafe fn watchers(&self, section: &CriticalSection, direction: u8) -> *mut WaitList<Cell<usize>>;

    /// # Safety
    /// The channel is locked.
    unsafe fn unlock(&self, section: &CriticalSection);
}

impl<T> AnyChannel for Channel<T> {
    fn header(&self) -> &ChannelHeader {
        &self.header
    }

    fn fire_if_expired(&self, section: &CriticalSection) -> Nanos {
        Channel::fire_if_expired(self, section)
    }

    fn new_arm(&self, direction: u8) -> Box<dyn Arm + '_> {
        if direction == CAN_SEND {
            Box::new(SendArm::with_channel(Borrowed::new(self)))
        } else {
            Box::new(RecvArm::with_channel(Some(Borrowed::new(self))))
        }
    }

    unsafe fn watchers(&self, section: &CriticalSection, direction: u8) -> *mut WaitList<Cell<usize>> {
        // SAFETY: the caller holds the channel's lock.
        unsafe { self.borrow_locked(section) }.watchers(direction)
    }

    unsafe fn unlock(&self, section: &CriticalSection) {
        // SAFETY: the caller holds the channel's lock.
        drop(unsafe { self.assume_locked(section) });
    }
}

/// Sending on, or receiving from, one channel. It has no destructor, so a list of these ends its borrows when last used.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub(super) channel: &'a dyn AnyChannel,
    pub(super) direction: u8,
    /// The index that `Select` returned for it.
    pub(super) index: usize,
}

/// Performs one of `operations`, and returns it with the arm that holds its outcome.
pub(super) fn perform_operation<'a>(
    operations: &[Operation<'a>],
    wait: Wait,
    biased: bool,
) -> Option<(Operation<'a>, Box<dyn Arm + 'a>)> {
    let (position, mut arms) = run_select(operations, |operation| LazyArm(operation, OnceCell::new()), wait, biased)?;
    let LazyArm(operation, arm) = arms.swap_remove(position);
    Some((operation, arm.into_inner()?))
}

/// Returns the index of one of `operations` that is ready.
pub(super) fn wait_for_ready(operations: &[Operation<'_>], wait: Wait, biased: bool) -> Option<usize> {
    let (position, _) = run_select(operations, |operation| WatchArm(operation, Node::new(Cell::new(0))), wait, biased)?;
    Some(operations[position].index)
}

fn run_select<'a, A: Arm>(
    operations: &[Operation<'a>],
    new_arm: impl Fn(Operation<'a>) -> A,
    wait: Wait,
    biased: bool,
) -> Option<(usize, Vec<A>)> {
    let arms: Vec<A> = operations.iter().copied().map(new_arm).collect();
    let cases = operations
        .iter()
        .zip(&arms)
        .map(|(operation, arm)| Case::new(arm, operation.channel.header(), operation.direction));
    let position = algorithm::run(&mut cases.collect::<Vec<Case<'_>>>(), wait, biased)?;
    Some((position, arms))
}

/// Allocates the typed arm when it is first needed: a select that does not wait needs only the one that it chooses.
struct LazyArm<'a>(Operation<'a>, OnceCell<Box<dyn Arm + 'a>>);

impl LazyArm<'_> {
    fn get_or_create_arm(&self) -> &dyn Arm {
        &**self.1.get_or_init(|| self.0.channel.new_arm(self.0.direction))
    }
}

impl Arm for LazyArm<'_> {
    unsafe fn attempt(&self, section: &CriticalSection) -> Option<Option<Wakeup>> {
        // SAFETY: the caller holds the channel's lock.
        unsafe { self.get_or_create_arm().attempt(section) }
    }

    unsafe fn enqueue(&self, section: &CriticalSection, waiter: &Waiter, outcome: usize) {
        // SAFETY: the caller holds the lock, and the boxed arm does not move.
        unsafe { self.get_or_create_arm().enqueue(section, waiter, outcome) }
    }

    unsafe fn unlock(&self, section: &CriticalSection) {
        // SAFETY: the caller holds the channel's lock.
        unsafe { self.0.channel.unlock(section) }
    }

    fn dequeue(&self, section: &CriticalSection) {
        self.get_or_create_arm().dequeue(section);
    }

    fn complete_operation(&self, section: &mut CriticalSection) -> bool {
        self.get_or_create_arm().complete_operation(section)
    }

    fn fire_if_expired(&self, section: &CriticalSection) -> Nanos {
        self.0.channel.fire_if_expired(section)
    }

    unsafe fn release_channel(&self, _: &CriticalSection) {
        unreachable!("a `Select` offers no value, so it never owns a channel");
    }
}

/// Waits until the operation is ready, and does not perform it.
struct WatchArm<'a>(Operation<'a>, Node<Cell<usize>>);

impl WatchArm<'_> {
    fn is_ready(&self) -> bool {
        self.0.channel.header().readiness.load(Relaxed) & self.0.direction != 0
    }
}

impl Arm for WatchArm<'_> {
    unsafe fn attempt(&self, _: &CriticalSection) -> Option<Option<Wakeup>> {
        self.is_ready().then_some(None)
    }

    unsafe fn enqueue(&self, section: &CriticalSection, waiter: &Waiter, outcome: usize) {
        self.1.data.set(outcome);
        // SAFETY: the caller holds the lock, and keeps the node and `waiter` in place until it has dequeued.
        unsafe { (*self.0.channel.watchers(section, self.0.direction)).push_back(&self.1, waiter) }
    }

    unsafe fn unlock(&self, section: &CriticalSection) {
        // SAFETY: the caller holds the channel's lock.
        unsafe { self.0.channel.unlock(section) }
    }

    fn dequeue(&self, section: &CriticalSection) {
        self.0.channel.header().lock(section);
        // SAFETY: just locked, and the node joins no other list.
        unsafe {
            (*self.0.channel.watchers(section, self.0.direction)).remove(&self.1);
            self.unlock(section);
        }
    }

    fn complete_operation(&self, section: &mut CriticalSection) -> bool {
        self.0.channel.header().lock(section);
        // SAFETY: just locked. Unlocking wakes the next watcher if the channel is still ready.
        unsafe { self.unlock(section) };
        self.is_ready()
    }

    fn fire_if_expired(&self, section: &CriticalSection) -> Nanos {
        self.0.channel.fire_if_expired(section)
    }

    unsafe fn release_channel(&self, _: &CriticalSection) {
        unreachable!("a `Select` offers no value, so it never owns a channel");
    }
}
