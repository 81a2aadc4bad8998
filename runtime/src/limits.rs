//! How many tasks run at once, and on how many threads.

use crate::cpu_limit::CpuLimit;
use crate::sched;

/// The number of Ps: how many tasks may compute at the same time.
///
/// Unless it was set, it is the number of CPUs that the process may run on or, if less, its cgroup's CPU quota rounded
/// up. The runtime re-reads both every second. Under a fractional quota the last P is paced: it pauses for part of each
/// period, so that the kernel does not throttle the process.
pub fn max_procs() -> usize {
    sched::start();
    sched::get_proc_count()
}

/// Sets the number of Ps, stops it following the CPU limit, ends any pacing, and returns the previous number. Go's `GOMAXPROCS(n)`.
///
/// 0 changes nothing, and more than 1,024 is clamped to that. No task is paused for the change.
///
/// ```
/// let before = runtime::set_max_procs(3);
/// assert_eq!(runtime::set_max_procs(before), 3);
/// ```
pub fn set_max_procs(count: usize) -> usize {
    let current = max_procs();
    if count == 0 {
        return current;
    }
    let previous = sched::set_proc_count(count);
    leave_disabled_proc(previous);
    previous
}

/// Sets the number of Ps from the CPU limit, whatever the environment says, and has it follow that limit again. Go's
/// `SetDefaultGOMAXPROCS`.
pub fn set_default_max_procs() {
    let previous = max_procs();
    sched::set_default_proc_count();
    leave_disabled_proc(previous);
}

/// The caller's own P may have been disabled.
fn leave_disabled_proc(previous_count: usize) {
    if sched::get_proc_count() < previous_count {
        crate::spawn::yield_now();
    }
}

/// Reads the current CPU limit, with the affinity mask of the calling thread.
///
/// ```
/// let limit = runtime::cpu_limit();
/// println!("{limit}");
/// assert!(limit.procs <= limit.affinity);
/// ```
pub fn cpu_limit() -> CpuLimit {
    sched::read_cpu_limit()
}

/// Returns the cap on the number of worker threads. See [`set_max_threads`].
pub fn max_threads() -> usize {
    set_max_threads(0)
}

/// Caps the number of worker threads, and returns the previous cap, which starts at 10,000.
///
/// A task occupies a thread while it runs, blocks in the kernel, or has locked its thread. At the cap, tasks that wait for a
/// lock give up their threads, other tasks wait for one, and nothing aborts.
///
/// Lowering the cap ends no thread: as always, one exits after it has been
/// idle for 5 seconds. 0 changes nothing, and more than 65,536 is clamped to that.
pub fn set_max_threads(max: usize) -> usize {
    let _section = sched::CriticalSection::enter();
    sched::set_max_threads(max)
}
