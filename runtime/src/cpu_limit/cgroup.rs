//! The files in a cgroup's directory: its quota, its usage, and how long it has been throttled.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::membership::{Membership, Version};
use super::mounts::list_visible_levels;
use crate::sys::clock::{MICROSECOND, Nanos};

/// Returns a file's contents, or `None` if it cannot be read.
pub(super) type ReadFile<'a> = &'a dyn Fn(&Path) -> Option<Vec<u8>>;

/// A cgroup that has a CPU quota.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cgroup {
    version: Version,
    pub(crate) directory: PathBuf,
    pub(crate) bandwidth: Bandwidth,
    pub(crate) usage_counter: UsageCounter,
}

/// The cgroup may use `quota` of CPU time in each `period`, and up to `burst` that it has left unused. Only `burst` may be 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bandwidth {
    pub(crate) quota: Nanos,
    pub(crate) period: Nanos,
    pub(crate) burst: Nanos,
}

/// Where the kernel counts the CPU time that a cgroup has used.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum UsageCounter {
    /// `usage_usec` in its `cpu.stat`.
    Stat,
    /// This `cpuacct.usage` file.
    Cpuacct(PathBuf),
    /// Cgroup v1, where `cpuacct` is not mounted or groups the processes differently.
    None,
}

impl Cgroup {
    /// Of the process's cgroup and its visible ancestors, the one with the smallest quota. Among equals it is the highest,
    /// whose usage includes that of the others.
    pub(super) fn find_most_restrictive(read: ReadFile<'_>) -> Option<Self> {
        let memberships = read(Path::new("/proc/self/cgroup"))?;
        let membership = Membership::parse(&memberships, "cpu")?;
        let (version, mountinfo) = (membership.version, read(Path::new("/proc/self/mountinfo"))?);
        let (bandwidth, level) = list_visible_levels(&mountinfo, &membership)
            .into_iter()
            .filter_map(|level| Some((Bandwidth::read(version, &level.directory, read)?, level)))
            .min_by(|(a, a_level), (b, b_level)| {
                a.get_cpus().total_cmp(&b.get_cpus()).then(b_level.height.cmp(&a_level.height))
            })?;
        let usage_counter = match version {
            Version::V1 => Membership::parse(&memberships, "cpuacct")
                .filter(|accounting| accounting.version == version && accounting.path == membership.path)
                .and_then(|accounting| {
                    list_visible_levels(&mountinfo, &accounting).into_iter().find(|other| other.height == level.height)
                })
                .map_or(UsageCounter::None, |level| UsageCounter::Cpuacct(level.directory.join("cpuacct.usage"))),
            Version::V2 => UsageCounter::Stat,
        };
        Some(Self { version, directory: level.directory, bandwidth, usage_counter })
    }

    pub(super) fn read_throttled_time(&self, read: ReadFile<'_>) -> Option<Duration> {
        let (key, duration): (&str, fn(u64) -> Duration) = match self.version {
            Version::V1 => ("throttled_time", Duration::from_nanos),
            Version::V2 => ("throttled_usec", Duration::from_micros),
        };
        find_stat_value(&read_text(&self.directory, "cpu.stat", read)?, key).map(duration)
    }
}

impl Bandwidth {
    /// "No quota" is spelled `-1` in v1 and `max` in v2. Neither parses as a positive number.
    fn read(version: Version, directory: &Path, read: ReadFile<'_>) -> Option<Self> {
        let text = |name: &str| read_text(directory, name, read);
        let parse = |micros: &str| micros.trim().parse::<NonZeroU64>().ok()?.get().checked_mul(MICROSECOND);
        let (quota, period, burst_file) = match version {
            Version::V1 => {
                (parse(&text("cpu.cfs_quota_us")?)?, parse(&text("cpu.cfs_period_us")?)?, "cpu.cfs_burst_us")
            }
            Version::V2 => {
                let max = text("cpu.max")?;
                let (quota, period) = max.trim().split_once(char::is_whitespace)?;
                (parse(quota)?, parse(period)?, "cpu.max.burst")
            }
        };
        Some(Self { quota, period, burst: text(burst_file).and_then(|burst| parse(&burst)).unwrap_or(0) })
    }

    /// The quota in CPUs, which is positive and finite.
    pub(crate) fn get_cpus(self) -> f64 {
        self.quota as f64 / self.period as f64
    }
}

/// The number after `key` in the text of a `cpu.stat`.
pub(crate) fn find_stat_value(stat: &str, key: &str) -> Option<u64> {
    stat.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?.parse().ok()
}

fn read_text(directory: &Path, name: &str, read: ReadFile<'_>) -> Option<String> {
    String::from_utf8(read(&directory.join(name))?).ok()
}
