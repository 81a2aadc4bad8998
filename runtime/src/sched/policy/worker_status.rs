//! What the monitor concludes from consecutive samples of one worker.
//!
//! A worker that has called the runtime since the last scan is making progress, and costs no system call. The time slice
//! of one that has not is measured in CPU time, so that a descheduled or throttled thread is not taken for CPU-bound.

use crate::sys::clock::Nanos;
use crate::tuning::{CPU_CLOCK_LAG, SCAN_INTERVAL, TIME_SLICE};

/// The system calls that examine a thread. Each returns `None` if the kernel does not answer.
pub(crate) trait ThreadProbe {
    fn read_cpu_time(&self) -> Option<Nanos>;
    fn is_asleep(&self) -> Option<bool>;
}

/// What one scan reads from memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkerSample {
    pub(crate) now: Nanos,
    pub(crate) is_new_slice: bool,
    pub(crate) has_called_runtime: bool,
    /// Other work is waiting for the worker's P.
    pub(crate) is_contended: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct WorkerStatus {
    sampled_at: Nanos,
    /// The time of the last reading of the thread's CPU clock in this stall, and its value.
    cpu_reading: Option<(Nanos, Nanos)>,
    /// For how long the worker has neither entered nor left a critical section.
    pub(crate) stall_duration: Nanos,
    pub(crate) slice_used: Nanos,
    /// The value of `slice_used` when the preemption timer was armed for this slice.
    pub(crate) signalled_at: Option<Nanos>,
    pub(crate) is_blocked: bool,
}

impl WorkerStatus {
    pub(crate) fn advance(self, sample: WorkerSample, thread: &impl ThreadProbe) -> WorkerStatus {
        let (now, elapsed) = (sample.now, sample.now - self.sampled_at);
        let stall_duration = if sample.has_called_runtime { 0 } else { self.stall_duration + elapsed };
        if sample.is_new_slice {
            return WorkerStatus { sampled_at: now, stall_duration, ..WorkerStatus::default() };
        }
        let mut status = WorkerStatus { sampled_at: now, stall_duration, is_blocked: false, ..self };
        if sample.has_called_runtime || self.cpu_reading.is_none() {
            // A longer gap means that the monitor itself was delayed.
            status.slice_used += elapsed.min(SCAN_INTERVAL);
        }
        if sample.has_called_runtime {
            return WorkerStatus { cpu_reading: None, ..status };
        }
        let reading_age = self.cpu_reading.map_or(status.stall_duration, |(read_at, _)| now - read_at);
        if (sample.is_contended || reading_age >= TIME_SLICE)
            && let Some(cpu_time) = thread.read_cpu_time()
        {
            let cpu_used = self.cpu_reading.map(|(_, previous)| cpu_time.saturating_sub(previous));
            let is_lagging = cpu_used.is_none_or(|used| used + CPU_CLOCK_LAG.min(reading_age / 2) < reading_age);
            status.cpu_reading = Some((now, cpu_time));
            status.slice_used += cpu_used.unwrap_or(0);
            // A lagging clock alone proves nothing: the thread may be waiting for a CPU.
            status.is_blocked = is_lagging && thread.is_asleep().unwrap_or(cpu_used == Some(0));
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thread with this CPU time and sleep state. Without one, any system call fails the test.
    impl ThreadProbe for Option<(Nanos, bool)> {
        fn read_cpu_time(&self) -> Option<Nanos> {
            Some(self.expect("no system call").0)
        }

        fn is_asleep(&self) -> Option<bool> {
            Some(self.expect("no system call").1)
        }
    }

    fn run_scans(sample: WorkerSample, thread: fn(Nanos) -> Option<(Nanos, bool)>) -> WorkerStatus {
        let times = (1..=12).map(|scan| scan * SCAN_INTERVAL);
        times.fold(WorkerStatus::default(), |status, now| status.advance(WorkerSample { now, ..sample }, &thread(now)))
    }

    #[test]
    fn progress_costs_no_system_call() {
        let calling = WorkerSample { has_called_runtime: true, is_contended: true, ..WorkerSample::default() };
        assert_eq!(run_scans(calling, |_| None).slice_used, 12 * SCAN_INTERVAL);
        assert_eq!(run_scans(WorkerSample { is_new_slice: true, ..calling }, |_| None).slice_used, 0);
    }

    #[test]
    fn stalled_worker_is_computing_descheduled_or_blocked() {
        let classify = |thread: fn(Nanos) -> Option<(Nanos, bool)>| {
            let status = run_scans(WorkerSample { is_contended: true, ..WorkerSample::default() }, thread);
            (status.slice_used >= TIME_SLICE, status.is_blocked)
        };
        assert_eq!(classify(|now| Some((now, false))), (true, false));
        assert_eq!(classify(|_| Some((0, false))), (false, false));
        assert_eq!(classify(|_| Some((0, true))), (false, true));
    }
}
