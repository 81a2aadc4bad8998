//! A first-in, first-out list of waiters, whose nodes live on the stacks of their owners. A lock guards it.

use crate::task::{Waiter, Wakeup};
use crate::tuning::WAITER_PREFETCH_OFFSETS;
use crate::util::prefetch::prefetch;
use std::cell::Cell;
use std::ptr::NonNull;

type Link<T> = Option<NonNull<Node<T>>>;

/// One waiter's entry in one list. `data` is whatever the waker needs to see or to fill in.
pub(crate) struct Node<T> {
    previous: Cell<Link<T>>,
    next: Cell<Link<T>>,
    /// Set while the node is in a list.
    waiter: Cell<Option<NonNull<Waiter>>>,
    pub(crate) data: T,
}

impl<T> Node<T> {
    #[inline(always)]
    pub(crate) fn new(data: T) -> Node<T> {
        Node { previous: Cell::new(None), next: Cell::new(None), waiter: Cell::new(None), data }
    }
}

pub(crate) struct WaitList<T> {
    first: Link<T>,
    /// Meaningless while the list is empty, as is the first node's `previous`: taking the first node then touches no
    /// other owner's stack.
    last: Link<T>,
}

// SAFETY: a node's data is used by one thread at a time: under the list's lock, or by the claim's winner.
unsafe impl<T: Send> Send for WaitList<T> {}

impl<T> WaitList<T> {
    pub(crate) const fn new() -> WaitList<T> {
        WaitList { first: None, last: None }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Stops at `limit`.
    pub(crate) fn count_nodes(&self, limit: usize) -> usize {
        // SAFETY: a listed node is alive.
        std::iter::successors(self.first, |node| unsafe { node.as_ref() }.next.get()).take(limit).count()
    }

    /// The data of the longest waiter, which may turn out to have been claimed by something else.
    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        // SAFETY: a listed node is alive.
        self.first.map(|node| unsafe { &node.as_ref().data })
    }

    /// # Safety
    /// `node` is in no list. It and `waiter` stay in place until the node is claimed through this list or
    /// [removed](Self::remove), and the owner now sleeps until woken. A waiter with one waker is registered nowhere
    /// else.
    #[inline(always)]
    pub(crate) unsafe fn push_back(&mut self, node: &Node<T>, waiter: &Waiter) {
        node.waiter.set(Some(waiter.into()));
        node.next.set(None);
        node.previous.set(self.last);
        match self.first.and(self.last) {
            // SAFETY: a listed node is alive.
            Some(last) => unsafe { last.as_ref() }.next.set(Some(node.into())),
            None => self.first = Some(node.into()),
        }
        self.last = Some(node.into());
    }

    /// # Safety
    /// As for [`WaitList::push_back`].
    pub(crate) unsafe fn push_front(&mut self, node: &Node<T>, waiter: &Waiter) {
        node.waiter.set(Some(waiter.into()));
        node.next.set(self.first);
        match self.first {
            // SAFETY: a listed node is alive.
            Some(first) => unsafe { first.as_ref() }.previous.set(Some(node.into())),
            None => self.last = Some(node.into()),
        }
        self.first = Some(node.into());
    }

    /// Claims the longest waiter that nothing else has, with the outcome that its data calls for. The data stays alive
    /// until the wakeup is delivered.
    #[inline(always)]
    pub(crate) fn claim_first(&mut self, outcome: impl Fn(&T) -> usize) -> Option<(NonNull<T>, Wakeup)> {
        loop {
            // SAFETY: a listed node is alive. One that was claimed elsewhere lives until its owner has had this lock.
            let node = unsafe { self.first?.as_ref() };
            let address = std::ptr::from_ref(node).addr();
            WAITER_PREFETCH_OFFSETS.into_iter().for_each(|offset| prefetch(address.wrapping_add_signed(offset)));
            self.first = node.next.get();
            // SAFETY: so does its waiter; the owner is committed to sleeping, and the node has left the list.
            if let Some(wakeup) = unsafe { node.waiter.take()?.as_ref().claim(outcome(&node.data)) } {
                return Some((NonNull::from(&node.data), wakeup));
            }
        }
    }

    /// Takes the front waiter off the list, and claims it unless something else has.
    pub(crate) fn claim_front(&mut self, outcome: usize) -> Option<Wakeup> {
        // SAFETY: as in `claim_first`.
        unsafe {
            let node = self.first?.as_ref();
            self.first = node.next.get();
            node.waiter.take()?.as_ref().claim(outcome)
        }
    }

    /// # Safety
    /// `node` is in this list or in none.
    #[inline]
    pub(crate) unsafe fn remove(&mut self, node: &Node<T>) {
        if node.waiter.take().is_none() {
            return;
        }
        let (previous, next) = (node.previous.get(), node.next.get());
        if self.first == Some(node.into()) {
            self.first = next;
            return;
        }
        // SAFETY: the node is listed and not first, so it has a previous one, and its neighbours are listed too.
        unsafe {
            previous.unwrap_unchecked().as_ref().next.set(next);
            match next {
                Some(next) => next.as_ref().previous.set(previous),
                None => self.last = previous,
            }
        }
    }
}

impl<T> Default for WaitList<T> {
    fn default() -> WaitList<T> {
        WaitList::new()
    }
}
