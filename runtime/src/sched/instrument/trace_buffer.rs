//! A bounded buffer of events for each P, while a trace is written. An event that finds it full is counted as lost.

use crate::cpu_limit::MAX_PROCS;
use crate::sys::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use crate::sys::clock::{self, Nanos};
use crate::task::TaskMetaSnapshot;
use crate::util::append_only_table::AppendOnlyTable;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

/// The events that one buffer holds: 2 MiB.
const CAPACITY: usize = 1 << 15;

static IS_ENABLED: CachePadded<AtomicU32> = CachePadded::new(AtomicU32::new(0));
static BUFFERS: AppendOnlyTable<Buffer, MAX_PROCS> = AppendOnlyTable::new();

struct Buffer {
    events: ArrayQueue<(Nanos, Event)>,
    lost_count: AtomicU64,
}

#[rustfmt::skip]
pub(crate) enum Event {
    /// The worker starts or resumes a task, which replaces any other.
    TaskRun { worker: usize, task: TaskMetaSnapshot },
    /// The worker has returned to its scheduler stack, whichever P it owns.
    TaskStop { worker: usize },
    /// The worker acquires this P, for the task that it may still have.
    ProcAcquire { worker: usize },
    ProcRelease,
    Steal { victim: usize, tasks: usize },
    HandOff,
    Preemption,
    Resize { from: usize, to: usize },
    /// This many events were lost since the previous one.
    Lost(u64),
}

/// Not zero while events are recorded. It is a word, so that one branch can test it together with another.
#[inline(always)]
pub(crate) fn load_enabled_flag() -> u32 {
    IS_ENABLED.load(Relaxed)
}

#[inline(always)]
pub(crate) fn record(proc: usize, event: Event) {
    record_at(proc, read_time_if_enabled(), event);
}

#[inline(always)]
pub(crate) fn read_time_if_enabled() -> Option<Nanos> {
    (load_enabled_flag() != 0).then(clock::now)
}

/// `time` is from [`read_time_if_enabled`].
#[inline(always)]
pub(crate) fn record_at(proc: usize, time: Option<Nanos>, event: Event) {
    if let Some(time) = time {
        push_event(proc, time, event);
    }
}

#[inline(never)]
fn push_event(proc: usize, time: Nanos, event: Event) {
    let Buffer { events, lost_count } = BUFFERS.get(proc);
    // A gap is reported before the event that follows it.
    let gap = if lost_count.load(Relaxed) == 0 { 0 } else { lost_count.swap(0, Relaxed) };
    if gap > 0 && events.push((time, Event::Lost(gap))).is_err() {
        lost_count.fetch_add(gap + 1, Relaxed);
    } else if events.push((time, event)).is_err() {
        lost_count.fetch_add(1, Relaxed);
    }
}

/// Call before new Ps can be used, one caller at a time.
pub(crate) fn record_resize(from: usize, to: usize) {
    while load_enabled_flag() != 0 && BUFFERS.len() < to {
        BUFFERS.push(|_| Buffer { events: ArrayQueue::new(CAPACITY), lost_count: AtomicU64::new(0) });
    }
    record(0, Event::Resize { from, to });
}

/// Call while the runtime starts.
pub(crate) fn enable(proc_count: usize) {
    IS_ENABLED.store(1, Relaxed);
    record_resize(0, proc_count);
}

pub(crate) fn disable() {
    IS_ENABLED.store(0, Relaxed);
}

/// Passes each recorded event to `consume`, with its time and its P.
pub(crate) fn drain(mut consume: impl FnMut(Nanos, usize, Event)) {
    for (proc, buffer) in BUFFERS.iter().enumerate() {
        std::iter::from_fn(|| buffer.events.pop()).take(CAPACITY).for_each(|(time, event)| consume(time, proc, event));
        if load_enabled_flag() == 0 && buffer.lost_count.load(Relaxed) > 0 {
            consume(clock::now(), proc, Event::Lost(buffer.lost_count.swap(0, Relaxed)));
        }
    }
}
