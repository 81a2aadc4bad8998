//! The tree along which cancellation propagates.
//!
//! A node lives while anything can observe it: a context, a hook, a child or a receiver that has outlived the context, each
//! of which owns it. Its parent and its timer refer to it weakly, and it unregisters from both when dropped. So dropping cancels
//! nothing and leaks nothing.
//!
//! The error is set once, under the node's lock, in the step that takes the senders and the dependents; no dependent is added
//! after that. No two nodes are locked together, nothing recurses, and a node holds no user data but its [`Cause`], so a
//! timer can cancel or drop one.

use super::cause::Cause;
use super::error::Error;
use crate::chan::Sender;
use crate::driver::readiness::Readiness;
use crate::driver::timer_heap::{Action, Callback};
use crate::sched::{self, CriticalSection, TimerId};
use crate::spawn;
use crate::sys::atomic::{AtomicU8, Ordering::*};
use crate::sys::clock::Nanos;
use crate::util::paged_slab::PagedSlab;
use crate::util::spin_lock::SpinLock;
use std::mem;
use std::sync::{Arc, Weak};

/// A timer callback cannot be preempted, so it spawns a task to cancel a subtree with more slots than this.
const MAX_SLOTS_PER_EXPIRY: usize = 128;
/// The same for the subtree's waiters. A few must not cause a spawn, since only the callback wakes tasks ahead of a backlog:
/// with a spawn, 2 waiters saw 9 deadlines of 0.5 ms, not 295, during 300 jobs of 1 ms.
const MAX_WAITERS_PER_EXPIRY: usize = 2 * MAX_SLOTS_PER_EXPIRY;

pub(super) struct Node {
    /// 0, or an [`Error`].
    error: AtomicU8,
    links: SpinLock<Links>,
    /// Has one event, after the error is set. Its lock is taken after that of `links`.
    pub(super) cancellation: Readiness,
}

#[derive(Default)]
struct Links {
    parent: Option<Registration>,
    dependents: PagedSlab<Dependent>,
    timer: Option<TimerId>,
    done_senders: DoneSenders,
    /// Set together with the error, if at all.
    cause: Option<Arc<Cause>>,
}

/// The only sender of each of a context's channels. Dropping one closes its channel.
#[derive(Default)]
pub(super) struct DoneSenders {
    /// Most contexts have one channel at most, which then needs no further allocation.
    first: Option<Sender<()>>,
    rest: Vec<Sender<()>>,
}

enum Dependent {
    Child(Weak<Node>),
    Hook(Box<dyn FnOnce() + Send>),
}

/// An entry among a node's dependents.
struct Registration {
    node: Arc<Node>,
    key: usize,
}

/// Unregisters its closure when dropped. A cancellation that has begun may still run the closure afterwards.
#[derive(Default)]
#[must_use = "dropping the hook unregisters it"]
pub(crate) struct CancelHook(Option<Registration>);

/// Marks all descendants before it wakes any task, which therefore finds them cancelled too.
struct Cancellation {
    error: Error,
    cause: Option<Arc<Cause>>,
    /// The dependents of nodes that are marked.
    unvisited: Vec<PagedSlab<Dependent>>,
    hooks: Vec<Dependent>,
    done_senders: Vec<Sender<()>>,
    /// The marked nodes whose event is still to come, because they have waiters.
    awaited: Vec<Arc<Node>>,
    /// Descendants that were cancelled before. They are dropped last, since the destructor of another cause may panic.
    skipped: Vec<Arc<Node>>,
}

impl Node {
    pub(super) fn new(parent: Option<&Arc<Node>>) -> Arc<Node> {
        let links = SpinLock::new(Links::default());
        let node = Arc::new(Node { error: AtomicU8::new(0), links, cancellation: Readiness::new() });
        match parent.map(|parent| parent.register(Dependent::Child(Arc::downgrade(&node)))) {
            Some(Ok(registration)) => node.with_links(|links, _| links.parent = Some(registration)),
            Some(Err((error, _))) => node.cancel(error, parent.and_then(|parent| parent.get_cause())),
            None => {}
        }
        node
    }

    #[inline]
    pub(super) fn error(&self) -> Option<Error> {
        let code = self.error.load(Acquire);
        [Error::Cancelled, Error::DeadlineExceeded].into_iter().find(|&error| error as u8 == code)
    }

    /// Call at most once.
    pub(super) fn expire_at(self: &Arc<Node>, deadline: Nanos) {
        sched::start();
        self.with_links(|links, section| {
            if self.error().is_none() {
                let action = Action::Call(Arc::downgrade(self).into());
                // SAFETY: `Action::Call` has no safety conditions.
                links.timer = Some(unsafe { section.arm_timer(deadline, action) });
            }
        });
    }

    pub(super) fn on_cancel(self: &Arc<Node>, hook: Box<dyn FnOnce() + Send>) -> CancelHook {
        CancelHook(match self.register(Dependent::Hook(hook)) {
            Ok(registration) => Some(registration),
            Err((_, hook)) => {
                hook.run();
                None
            }
        })
    }

    pub(super) fn get_cause(&self) -> Option<Arc<Cause>> {
        self.with_links(|links, _| links.cause.clone())
    }

    pub(super) fn cancel(self: &Arc<Node>, error: Error, cause: Option<Arc<Cause>>) {
        Cancellation::begin(self, error, cause).finish();
    }

    /// Calls `f` under the node's lock. No cancellation takes a sender that is added after the error is set.
    pub(super) fn with_done_senders<R>(&self, f: impl FnOnce(&mut DoneSenders) -> R) -> R {
        self.with_links(|links, _| f(&mut links.done_senders))
    }

    fn register(self: &Arc<Node>, dependent: Dependent) -> Result<Registration, (Error, Dependent)> {
        self.with_links(|links, _| match self.error() {
            None => Ok(Registration { node: self.clone(), key: links.dependents.insert(dependent) }),
            Some(error) => Err((error, dependent)),
        })
    }

    /// Leaves the timer heap and the parent, and returns the parent.
    fn unlink(&self) -> Option<Arc<Node>> {
        let parent = self.with_links(|links, section| {
            links.disarm(section);
            links.parent.take()
        });
        parent.map(Registration::unregister)
    }

    fn with_links<R>(&self, f: impl FnOnce(&mut Links, &CriticalSection) -> R) -> R {
        let section = CriticalSection::enter();
        f(&mut self.links.lock(), &section)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut parent = self.unlink();
        while let Some(unreferenced) = parent.and_then(Arc::into_inner) {
            parent = unreferenced.unlink();
        }
    }
}

impl Cancellation {
    fn begin(root: &Arc<Node>, error: Error, cause: Option<Arc<Cause>>) -> Cancellation {
        let (unvisited, hooks, done_senders, awaited, skipped) = Default::default();
        let mut cancellation = Cancellation { error, cause, unvisited, hooks, done_senders, awaited, skipped };
        cancellation.mark(root);
        cancellation
    }

    /// Returns false if `node` was cancelled before.
    fn mark(&mut self, node: &Arc<Node>) -> bool {
        node.with_links(|links, section| {
            if node.error().is_some() {
                return false;
            }
            links.cause.clone_from(&self.cause);
            node.error.store(self.error as u8, Release);
            links.disarm(section);
            if !node.cancellation.notify_if_unawaited() {
                self.awaited.push(node.clone());
            }
            self.done_senders.extend(links.done_senders.first.take());
            self.done_senders.append(&mut links.done_senders.rest);
            if !links.dependents.is_empty() {
                self.unvisited.push(mem::take(&mut links.dependents));
            }
            true
        })
    }

    /// Visits at most `slot_budget` slots, used or not, and returns whether that has marked every descendant.
    fn advance(&mut self, mut slot_budget: usize) -> bool {
        while let Some(dependents) = self.unvisited.pop_if(|dependents| dependents.slot_count() <= slot_budget) {
            slot_budget -= dependents.slot_count();
            dependents.consume_values(|dependent| match dependent {
                Dependent::Child(child) => {
                    let Some(child) = child.upgrade() else { return };
                    if !self.mark(&child) {
                        self.skipped.push(child);
                    }
                }
                hook => self.hooks.push(hook),
            });
        }
        self.unvisited.is_empty()
    }

    fn has_many_waiters(&self) -> bool {
        let limit = MAX_WAITERS_PER_EXPIRY + 1;
        let channel_counts = self.done_senders.iter().map(|sender| sender.count_receive_waiters(limit));
        let queue_counts = self.awaited.iter().map(|node| node.cancellation.count_waiters(limit));
        channel_counts.chain(queue_counts).try_fold(MAX_WAITERS_PER_EXPIRY, usize::checked_sub).is_none()
    }

    fn finish(mut self) {
        self.advance(usize::MAX);
        drop(self.done_senders);
        for node in &self.awaited {
            CriticalSection::enter().wake_all(node.cancellation.notify_all());
        }
        self.hooks.into_iter().for_each(Dependent::run);
    }
}

impl Links {
    fn disarm(&mut self, section: &CriticalSection) {
        if let Some(timer) = self.timer.take() {
            section.cancel_timer(timer);
        }
    }
}

impl DoneSenders {
    pub(super) fn push(&mut self, sender: Sender<()>) {
        self.rest.extend(self.first.replace(sender));
    }
}

impl Dependent {
    fn run(self) {
        if let Dependent::Hook(hook) = self {
            hook();
        }
    }
}

impl Registration {
    fn unregister(self) -> Arc<Node> {
        let removed = self.node.with_links(|links, _| links.dependents.remove(self.key));
        drop(removed);
        self.node
    }
}

impl Drop for CancelHook {
    fn drop(&mut self) {
        self.0.take().map(Registration::unregister);
    }
}

/// The deadline has passed.
impl Callback for Node {
    fn fire(self: Arc<Self>, _: Nanos) {
        let mut cancellation = Cancellation::begin(&self, Error::DeadlineExceeded, None);
        let is_marked = cancellation.advance(MAX_SLOTS_PER_EXPIRY);
        if is_marked && !cancellation.has_many_waiters() {
            cancellation.finish();
        } else {
            spawn::go(move || cancellation.finish());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Context;
    use crate::sync::Semaphore;
    use std::sync::mpsc;
    use std::time::Duration;

    const TIMEOUT: Duration = Duration::from_secs(20);

    /// Expires a root with `size` descendants, and returns whether a task ran its hook.
    fn expires_in_a_task(size: usize, parent_of: fn(usize) -> usize) -> bool {
        let mut nodes = vec![Node::new(None)];
        (0..size).for_each(|index| nodes.push(Node::new(Some(&nodes[parent_of(index)]))));
        let (root, (sender, reports)) = (nodes[0].clone(), mpsc::channel());
        let _hook = root.on_cancel(Box::new(move || {
            let are_marked = nodes.iter().all(|node| node.error() == Some(Error::DeadlineExceeded));
            sender.send((are_marked, sched::with_current_task(|_| ()).is_some())).unwrap();
        }));
        root.clone().fire(0);
        let (are_marked, is_task) = reports.recv_timeout(TIMEOUT).unwrap();
        assert!(are_marked, "a hook ran before every descendant was marked");
        is_task
    }

    #[test]
    fn earlier_cause_is_dropped_after_the_hooks_have_run() {
        let (root, (sender, reports)) = (Node::new(None), mpsc::channel());
        let (child, cause) = (Node::new(Some(&root)), Cause::new(Arc::new(Error::Cancelled)));
        let weak_cause = Arc::downgrade(&cause);
        child.cancel(Error::Cancelled, Some(cause));
        let _hook = root.on_cancel(Box::new(move || sender.send(weak_cause.strong_count()).unwrap()));
        let mut cancellation = Cancellation::begin(&root, Error::Cancelled, None);
        cancellation.advance(usize::MAX);
        drop(child);
        cancellation.finish();
        assert_eq!(reports.try_recv(), Ok(1));
    }

    #[test]
    fn expiry_spawns_a_task_only_for_many_waiters() {
        let wait_for_channel: fn(&Context) = |context| assert!(context.done().recv().is_err());
        let wait_in_queue: fn(&Context) = |context| assert!(Semaphore::new(0).acquire_context(context).is_err());
        support::run_in_child_process(|| {
            for wait in [wait_for_channel, wait_in_queue] {
                for (child_count, waiters_per_child) in [(1, 2), (1, 256), (1, 257), (10, 25), (10, 26)] {
                    let (root, (sender, reports)) = (Context::background().with_cancel(), mpsc::channel());
                    let _hook = root.on_cancel(move || sender.send(sched::with_current_task(|_| ())).unwrap());
                    let contexts = (0..child_count).flat_map(|_| vec![root.with_cancel(); waiters_per_child]);
                    let waiters = Vec::from_iter(contexts.map(|context| crate::spawn(move || wait(&context))));
                    let have_parked = || crate::metrics().waiting == waiters.len() && sched::is_quiescent();
                    support::wait_until("all are parked", have_parked);
                    root.0.as_ref().unwrap().node.clone().fire(0);
                    let is_task = reports.recv_timeout(TIMEOUT).unwrap().is_some();
                    assert_eq!(is_task, waiters.len() > 256, "{child_count} children of {waiters_per_child} waiters");
                    waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
                }
            }
        });
    }

    #[test]
    fn expiry_spawns_a_task_only_for_a_large_subtree() {
        let (wide, deep, ternary) = (|_| 0, |index| index, |index| index / 3);
        for shape in [wide, deep, ternary] {
            assert_eq!([0, 10, 5000].map(|size| expires_in_a_task(size, shape)), [false, false, true]);
        }
    }
}
