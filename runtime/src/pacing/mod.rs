//! Pacing: under a fractional CPU quota the last P pauses, so that the cgroup uses its quota and is not throttled.
//!
//! Whoever sets the P count [configures](configure) it, which opens files and allocates. The monitor owns the [`Pacer`],
//! which does neither, and takes each new configuration without waiting for its lock. So a pause ends whatever a
//! preempted task holds. `sched/sysmon/pause` applies the decisions.

mod phase;

mod controller;

mod meter;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use self::controller::Controller;
use self::meter::{Meter, list_other_processes};
use crate::cpu_limit::{Cgroup, CpuLimit};
use crate::sys::atomic::{AtomicBool, Counter, Ordering::Relaxed};
use crate::sys::clock::{self, Nanos};
use crate::sys::mutex::Mutex;
use crate::sys::syscall::BypassGuard;
use nix::unistd::Pid;

static CONFIGURATION: Mutex<Configuration> =
    Mutex::new(Configuration { cgroup: None, measured_processes: None, new_controller: None, new_meter: None });
/// Whether the monitor has yet to see a change. Written under the lock of [`CONFIGURATION`].
static HAS_CHANGED: AtomicBool = AtomicBool::new(false);

static IS_PACED: AtomicBool = AtomicBool::new(false);
/// The monitor writes these.
static PAUSE_COUNT: Counter = Counter::new();
static PAUSED_TIME: Counter = Counter::new();

struct Configuration {
    /// The cgroup whose quota is paced, if any.
    cgroup: Option<Cgroup>,
    /// The other processes that the meter was opened with. `None` if its files could not be opened.
    measured_processes: Option<Vec<Pid>>,
    /// What the monitor has yet to take.
    new_controller: Option<Controller>,
    new_meter: Option<Meter>,
}

pub(crate) struct PacingStats {
    pub(crate) is_paced: bool,
    pub(crate) pause_count: u64,
    pub(crate) paused_time: Nanos,
}

pub(crate) fn collect_stats() -> PacingStats {
    PacingStats { is_paced: IS_PACED.load(Relaxed), pause_count: PAUSE_COUNT.get(), paused_time: PAUSED_TIME.get() }
}

/// `limit` is what the P count was derived from, or `None` for a count that the user set. Returns whether the monitor has
/// a change to take. One caller at a time.
pub(crate) fn configure(limit: Option<&CpuLimit>) -> bool {
    let (cgroup, mut configuration) = (limit.and_then(CpuLimit::get_paced_cgroup), CONFIGURATION.lock());
    let is_new_cgroup = configuration.cgroup.as_ref() != cgroup;
    if is_new_cgroup {
        *configuration = Configuration {
            cgroup: cgroup.cloned(),
            measured_processes: None,
            new_controller: cgroup
                .map(|cgroup| Controller::new(cgroup.bandwidth, clock::get_kernel_tick(), clock::now())),
            new_meter: cgroup.map(|_| Meter::without_files()),
        };
        IS_PACED.store(cgroup.is_some(), Relaxed);
    }
    // After a failure, as when descriptors are exhausted, the last meter stays until a later call succeeds.
    if let Some(cgroup) = cgroup
        && let Ok(processes) = list_other_processes(cgroup)
        && configuration.measured_processes.as_ref() != Some(&processes)
        && let Ok(meter) = Meter::open(cgroup, &processes)
    {
        (configuration.measured_processes, configuration.new_meter) = (Some(processes), Some(meter));
    }
    let has_changed = is_new_cgroup || configuration.new_meter.is_some();
    if has_changed {
        HAS_CHANGED.store(true, Relaxed);
    }
    has_changed
}

/// The monitor's side.
#[derive(Default)]
pub(crate) struct Pacer {
    controller: Option<Controller>,
    meter: Option<Meter>,
    /// The time of the last update, if that left the P paused.
    paused_at: Option<Nanos>,
}

impl Pacer {
    /// Call at each scan. If the last P is to be paused, returns when to call again at the latest.
    pub(crate) fn update(&mut self, count_busy_procs: impl FnOnce() -> usize) -> Option<Nanos> {
        if HAS_CHANGED.load(Relaxed) {
            self.take_configuration();
        }
        let paused_at = self.paused_at.take();
        let (controller, meter) = self.controller.as_mut().zip(self.meter.as_mut())?;
        // Not the scan's time, which may precede a new controller's.
        let now = clock::now();
        let reading = if controller.needs_reading(now) { meter.read() } else { None };
        let deadline = controller.update(now, count_busy_procs(), reading);
        match paused_at {
            Some(time) => PAUSED_TIME.add(now - time),
            None => PAUSE_COUNT.add(u64::from(deadline.is_some())),
        }
        self.paused_at = deadline.map(|_| now);
        deadline
    }

    #[cold]
    fn take_configuration(&mut self) {
        let Some(mut configuration) = CONFIGURATION.try_lock() else { return };
        // This closes descriptors, for which the hook of `park_blocking_calls!` may lock.
        let _bypass = BypassGuard::new();
        HAS_CHANGED.store(false, Relaxed);
        if configuration.cgroup.is_none() {
            (self.controller, self.meter) = (None, None);
        }
        if let Some(controller) = configuration.new_controller.take() {
            self.controller = Some(controller);
        }
        if let Some(meter) = configuration.new_meter.take() {
            self.meter = Some(meter);
        }
    }
}
