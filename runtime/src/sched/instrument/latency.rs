//! Samples of the time that a task spends queued, and a clock that is cheap enough to read at every wait.

use crate::sys::atomic::{AtomicU32, AtomicU64, Counter, Ordering::Relaxed};
use crate::sys::clock::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::task::Runnable;
use crossbeam_utils::CachePadded;
use std::cell::Cell;

/// One task in this many is sampled. It is prime, so that no cycle of tasks stays in phase with it.
const SAMPLE_PERIOD: u32 = 509;
/// The unit of a 32-bit timestamp, which wraps after 18 minutes. Zero means that the task is not a sample.
const TIMESTAMP_UNIT: Nanos = 256;
/// Bucket `i` counts the delays of up to 2^i microseconds, and the last one all longer ones.
pub(crate) const DELAY_BUCKETS: usize = 25;

static COARSE_TIME: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));

/// Called by the monitor, and on taking an idle P, since the monitor may have been parked.
pub(crate) fn publish_time(now: Nanos) {
    if now > get_coarse_time() + MILLISECOND {
        COARSE_TIME.store(now, Relaxed);
    }
}

/// At most a few milliseconds behind, for a caller that owns a P.
#[inline(always)]
pub(crate) fn get_coarse_time() -> Nanos {
    COARSE_TIME.load(Relaxed)
}

fn read_timestamp() -> u32 {
    (clock::now() / TIMESTAMP_UNIT) as u32
}

/// Counts down to the next sample.
pub(crate) struct Sampler(Cell<u32>);

impl Sampler {
    /// The first task is a sample, so that every program has one.
    pub(crate) const fn new() -> Sampler {
        Sampler(Cell::new(1))
    }

    /// Call before `task` is queued.
    #[inline(always)]
    pub(crate) fn sample_enqueue(&self, task: &Runnable) {
        self.0.set(self.0.get() - 1);
        if self.0.get() == 0 {
            self.take_sample(task.enqueued_at());
        }
    }

    #[cold]
    fn take_sample(&self, enqueued_at: &AtomicU32) {
        self.0.set(SAMPLE_PERIOD);
        enqueued_at.store(read_timestamp().max(1), Relaxed);
    }
}

/// One P's samples. Only its owner writes them.
#[derive(Default)]
pub(crate) struct DelayHistogram {
    pub(crate) buckets: [Counter; DELAY_BUCKETS],
    pub(crate) total: Counter,
}

impl DelayHistogram {
    /// Records the delay of a task that starts to run, if it is a sample.
    pub(crate) fn record(&self, enqueued_at: &AtomicU32) {
        let timestamp = enqueued_at.load(Relaxed);
        if timestamp != 0 {
            enqueued_at.store(0, Relaxed);
            let delay = Nanos::from(read_timestamp().wrapping_sub(timestamp)) * TIMESTAMP_UNIT;
            let bucket = delay.div_ceil(MICROSECOND).next_power_of_two().ilog2() as usize;
            self.buckets[bucket.min(DELAY_BUCKETS - 1)].add(1);
            self.total.add(delay);
        }
    }
}
