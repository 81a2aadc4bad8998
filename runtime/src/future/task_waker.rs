//! The waker of a stackless task, and the registry in which diagnostics find such tasks.
//!
//! A task is registered from its first pending poll to its end, so it takes a lock twice, whatever the number of polls.

use super::wake_state::WakeState;
use crate::sched::{self, CriticalSection};
use crate::sys::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*, fence};
use crate::sys::clock::Nanos;
use crate::task::{Header, Runnable, TaskMeta, Wakeup};
use crate::util::paged_slab::PagedSlab;
use crate::util::spin_lock::SpinLock;
use crossbeam_utils::CachePadded;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Wake;

const UNREGISTERED: u32 = u32::MAX;

/// Each task's id, its parent's id and its waker.
type Shard = SpinLock<PagedSlab<(u64, u64, Arc<TaskWaker>)>>;

static SHARDS: [CachePadded<Shard>; 64] = [const { CachePadded::new(SpinLock::new(PagedSlab::new())) }; 64];

/// What a stackless task's wakers point to. It is separate from the task's block, so a stale waker keeps only this alive.
pub(super) struct TaskWaker {
    pub(super) state: WakeState,
    /// The shard of the P that registered it, and its key there. Only the thread that polls the task uses these.
    shard_index: AtomicU8,
    key: AtomicU32,
    /// Roughly when its last poll ended.
    since: AtomicU64,
    task: NonNull<Header>,
    site: &'static Location<'static>,
    /// Boxed, which keeps the allocation within 64 bytes.
    name: Option<Box<Arc<str>>>,
}

// SAFETY: `task` is used only by the one thread that `state` tells to queue it, and its future is `Send`.
unsafe impl Send for TaskWaker {}
// SAFETY: likewise.
unsafe impl Sync for TaskWaker {}

impl TaskWaker {
    /// # Safety
    /// `task` is queued, and can be started again whenever `state` is idle.
    pub(super) unsafe fn new(
        task: NonNull<Header>,
        site: &'static Location<'static>,
        name: Option<Arc<str>>,
    ) -> Arc<TaskWaker> {
        Arc::new(TaskWaker {
            state: WakeState::new(),
            shard_index: AtomicU8::new(0),
            key: AtomicU32::new(UNREGISTERED),
            since: AtomicU64::new(0),
            task,
            site,
            name: name.map(Box::new),
        })
    }

    pub(super) fn register(self: &Arc<Self>, &TaskMeta { id, parent, .. }: &TaskMeta, _: &CriticalSection) {
        self.since.store(sched::get_coarse_time(), Relaxed);
        if self.key.load(Relaxed) == UNREGISTERED {
            let shard_index = sched::get_shard_hint() % SHARDS.len();
            self.shard_index.store(shard_index as u8, Relaxed);
            // A shard would need a terabyte of tasks to outgrow the key.
            self.key.store(SHARDS[shard_index].lock().insert((id, parent, self.clone())) as u32, Relaxed);
        }
    }

    pub(super) fn unregister(&self) {
        let key = self.key.load(Relaxed);
        if key != UNREGISTERED {
            let _section = CriticalSection::enter();
            SHARDS[usize::from(self.shard_index.load(Relaxed))].lock().remove(key as usize);
        }
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let section = CriticalSection::enter();
        if self.state.wake() {
            // SAFETY: the task was idle, and only this call ended that state.
            section.wake(Wakeup::Task(unsafe { Runnable::restart(self.task) }));
        }
    }
}

/// A stackless task that waits for a waker's call.
#[derive(Debug)]
pub(crate) struct WaitingFuture {
    pub(crate) id: u64,
    pub(crate) parent: u64,
    pub(crate) since: Nanos,
    pub(crate) site: &'static Location<'static>,
    pub(crate) name: Option<Arc<str>>,
    /// If not, it can never be woken.
    pub(crate) has_waker: bool,
}

/// Every stackless task that is neither queued nor being polled, in no particular order.
pub(crate) fn waiting_futures() -> Vec<WaitingFuture> {
    /// The references that the task's block and the registry hold.
    const OWN_REFERENCES: usize = 2;
    let mut waiting = Vec::new();
    for shard in &SHARDS {
        let _section = CriticalSection::enter();
        waiting.extend(shard.lock().values().filter_map(|&(id, parent, ref task_waker)| {
            // In this order, a waker that is called and dropped meanwhile is never reported as lost.
            let has_waker = Arc::strong_count(task_waker) > OWN_REFERENCES;
            fence(Acquire);
            let since = task_waker.since.load(Relaxed);
            task_waker.state.is_idle().then(|| WaitingFuture {
                id,
                parent,
                since,
                site: task_waker.site,
                name: task_waker.name.as_deref().cloned(),
                has_waker,
            })
        }));
    }
    waiting
}

#[cfg(test)]
mod tests {
    use super::{WaitingFuture, waiting_futures};
    use crate::sched::with_current_task;
    use std::sync::mpsc;
    use std::task::Poll;
    use std::time::{Duration, Instant};

    fn find_future(id: u64) -> Option<WaitingFuture> {
        waiting_futures().into_iter().find(|task| task.id == id)
    }

    fn wait_until_idle(id: u64) -> WaitingFuture {
        let deadline = Instant::now() + Duration::from_secs(20);
        let mut scans = std::iter::repeat_with(|| find_future(id)).take_while(|_| Instant::now() < deadline);
        scans.find_map(|found| found).expect("the task never became idle")
    }

    #[test]
    fn waiting_task_is_registered_under_one_id() {
        let ((polls, reports), mut remaining_count) = (mpsc::channel(), 3);
        let future = std::future::poll_fn(move |context| {
            polls.send((with_current_task(|task| task.id).unwrap(), context.waker().clone())).unwrap();
            remaining_count -= 1;
            if remaining_count == 0 { Poll::Ready(()) } else { Poll::Pending }
        });
        let (task, line) = (crate::spawn_async(future), line!());
        let (id, waker) = reports.recv().unwrap();
        let waiting = wait_until_idle(id);
        assert_eq!((waiting.site.line(), waiting.has_waker), (line, true));
        waker.wake();
        let (second, waker) = reports.recv().unwrap();
        waker.wake();
        task.join().unwrap();
        assert_eq!([second, reports.recv().unwrap().0], [id; 2]);
        assert!(find_future(id).is_none());
    }

    #[test]
    fn task_without_wakers_is_reported() {
        let (ids, reports) = mpsc::channel();
        crate::spawn_async(async move {
            ids.send(with_current_task(|task| task.id).unwrap()).unwrap();
            std::future::pending::<()>().await;
        });
        assert!(!wait_until_idle(reports.recv().unwrap()).has_waker);
    }
}
