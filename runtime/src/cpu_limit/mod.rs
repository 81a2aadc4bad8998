//! How many CPUs the process may use, from its cgroup quota and affinity mask.
//!
//! Each reading opens the files again, so it notices a changed quota, a new mount or a move to another cgroup. A cgroup
//! file that is missing or malformed sets no limit, and the other files still count. If a file cannot be read, as when
//! descriptors are exhausted or the process has entered a sandbox, the last complete reading stays in effect.

mod cgroup;
mod membership;
mod mounts;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::fmt;
use std::io::ErrorKind;
use std::num::NonZero;
use std::time::Duration;

use crate::sys::mutex::Mutex;

pub(crate) use self::cgroup::{Bandwidth, Cgroup, UsageCounter, find_stat_value};
use crate::sys::affinity;
use crate::sys::thread::Tid;

/// The upper bound on the P count.
pub(crate) const MAX_PROCS: usize = 1024;

/// The CPU resources available to this process, and the P count that suits them.
///
/// `Display` gives the count with its reason:
///
/// ```text
/// 3 Ps: limited by a quota of 2.5 CPUs in cgroup /sys/fs/cgroup (16 CPUs in the affinity mask); the last P is paced
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct CpuLimit {
    /// The smallest cgroup quota, in CPUs, on the way from the process's cgroup to the visible root.
    pub quota: Option<f64>,
    /// The number of CPUs in the affinity mask of the calling thread.
    pub affinity: usize,
    /// The default P count: `min(affinity, ceil(quota))`, and at most 1,024. With `RUNTIME_DEBUG=quotapacing=0` the quota
    /// is rounded down, to at least 1.
    pub procs: usize,
    /// Whether that count exceeds the quota, so that its last P pauses for part of each period. A count that was set is
    /// never paced: [`Metrics::paced`](crate::Metrics::paced) says what is in effect.
    pub paced: bool,
    policy: QuotaPolicy,
    /// The cgroup that sets `quota`.
    cgroup: Option<Cgroup>,
}

/// How a cgroup's quota bounds the P count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum QuotaPolicy {
    Ignore,
    RoundDown,
    /// Round up, and pace the last P.
    Pace,
}

/// Reads the current limit.
pub(crate) fn read(policy: QuotaPolicy) -> CpuLimit {
    // A seccomp filter can forbid the call; std then counts the CPUs that are online.
    let affinity =
        affinity::count_cpus(Tid::current()).or_else(|_| std::thread::available_parallelism().map(NonZero::get));
    let affinity = affinity.unwrap_or(1);
    CpuLimit::new(affinity, policy, if policy == QuotaPolicy::Ignore { None } else { find_cgroup() })
}

fn find_cgroup() -> Option<Cgroup> {
    static LAST_COMPLETE_READING: Mutex<Option<Option<Cgroup>>> = Mutex::new(None);

    let is_complete = Cell::new(true);
    let cgroup = Cgroup::find_most_restrictive(&|path| match std::fs::read(path) {
        Ok(contents) => Some(contents),
        Err(error) => {
            // A cgroup without the `cpu` controller has no quota file, but the files in `/proc` always exist.
            if error.kind() != ErrorKind::NotFound || path.starts_with("/proc") {
                is_complete.set(false);
            }
            None
        }
    });
    if !is_complete.get() {
        return LAST_COMPLETE_READING.lock().clone().unwrap_or(cgroup);
    }
    // The service thread must not wait for a preempted task each second, and the next reading will store this again.
    if let Some(mut last_reading) = LAST_COMPLETE_READING.try_lock() {
        *last_reading = Some(cgroup.clone());
    }
    cgroup
}

impl CpuLimit {
    fn new(affinity: usize, policy: QuotaPolicy, cgroup: Option<Cgroup>) -> Self {
        let quota = cgroup.as_ref().map(|cgroup| cgroup.bandwidth.get_cpus());
        let round = if policy == QuotaPolicy::Pace { f64::ceil } else { f64::floor };
        let procs = quota.map_or(affinity, |quota| affinity.min(round(quota) as usize)).clamp(1, MAX_PROCS);
        let paced = policy == QuotaPolicy::Pace && quota.is_some_and(|quota| quota < procs as f64);
        Self { quota, affinity, procs, paced, policy, cgroup }
    }

    /// The same quota with `cpu_count` CPUs in the affinity mask.
    pub(crate) fn with_affinity(self, cpu_count: usize) -> Self {
        Self::new(cpu_count, self.policy, self.cgroup)
    }

    pub(crate) fn get_paced_cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref().filter(|_| self.paced)
    }

    /// The total time for which the kernel has throttled the cgroup that sets [`quota`](Self::quota), read on each call.
    ///
    /// It covers every process in that cgroup since the cgroup was made. `None` if there is no quota, or if the
    /// cgroup's `cpu.stat` cannot be read.
    pub fn throttled(&self) -> Option<Duration> {
        self.cgroup.as_ref()?.read_throttled_time(&|path| std::fs::read(path).ok())
    }
}

impl fmt::Display for CpuLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mask = format!("{} in the affinity mask", format_count(self.affinity as f64, "CPU"));
        let quota = match &self.cgroup {
            None if self.policy == QuotaPolicy::Ignore => "cgroup quotas are ignored".to_owned(),
            None => "no cgroup quota".to_owned(),
            Some(Cgroup { bandwidth, directory, .. }) => {
                format!("a quota of {} in cgroup {}", format_count(bandwidth.get_cpus(), "CPU"), directory.display())
            }
        };
        write!(f, "{}: limited by ", format_count(self.procs as f64, "P"))?;
        if self.procs == MAX_PROCS {
            write!(f, "the runtime's maximum ({mask}; {quota})")?;
        } else if self.quota.is_some_and(|quota| quota < self.affinity as f64) {
            write!(f, "{quota} ({mask})")?;
        } else {
            write!(f, "{mask} ({quota})")?;
        }
        f.write_str(if self.paced { "; the last P is paced" } else { "" })
    }
}

/// "1 CPU" or "2.5 CPUs", to the thousandth: the smallest quota that the kernel grants.
fn format_count(amount: f64, noun: &str) -> String {
    let amount = (amount * 1000.0).round() / 1000.0;
    format!("{amount} {noun}{}", if amount == 1.0 { "" } else { "s" })
}
