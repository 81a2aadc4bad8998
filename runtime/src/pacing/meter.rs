//! Reading a cgroup's usage and its count of periods. Only opening a meter allocates.

use super::controller::Reading;
use crate::cpu_limit::{Cgroup, UsageCounter, find_stat_value};
use crate::sys::clock::{self, MICROSECOND, Nanos};
use nix::time::ClockId;
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The most processes whose clocks are summed, this one included.
const MAX_PROCESS_COUNT: usize = 32;

pub(super) struct Meter {
    /// `cpu.stat`. Without it, the phase is unknown.
    stat: Option<File>,
    source: UsageSource,
    /// The last value of each counter of `source`, and of `nr_periods` and `nr_throttled`.
    last_usage: [Option<Nanos>; MAX_PROCESS_COUNT],
    last_period_count: Option<u64>,
    last_throttled_count: Option<u64>,
}

#[expect(clippy::large_enum_variant, reason = "the monitor drops it, and must not free a box")]
enum UsageSource {
    Stat,
    Cpuacct(File),
    Clocks([Option<ClockId>; MAX_PROCESS_COUNT]),
}

impl Meter {
    /// `other_processes` is from [`list_other_processes`].
    pub(super) fn open(cgroup: &Cgroup, other_processes: &[Pid]) -> io::Result<Meter> {
        let source = match &cgroup.usage_counter {
            UsageCounter::Stat => UsageSource::Stat,
            UsageCounter::Cpuacct(path) => UsageSource::Cpuacct(File::open(path)?),
            UsageCounter::None => UsageSource::from_processes(other_processes),
        };
        Ok(Meter::new(Some(File::open(cgroup.directory.join("cpu.stat"))?), source))
    }

    /// Measures only this process, and needs no descriptor.
    pub(super) fn without_files() -> Meter {
        Meter::new(None, UsageSource::from_processes(&[]))
    }

    fn new(stat: Option<File>, source: UsageSource) -> Meter {
        Meter { stat, source, last_usage: [None; _], last_period_count: None, last_throttled_count: None }
    }

    /// `None` on the first call, and if the usage cannot be read.
    pub(super) fn read(&mut self) -> Option<Reading> {
        let mut buffer = [0; 512];
        let stat = self.stat.as_ref().and_then(|file| read_text(file, &mut buffer)).unwrap_or("");
        let period_count = replace_counter(&mut self.last_period_count, find_stat_value(stat, "nr_periods"));
        let throttled_count = replace_counter(&mut self.last_throttled_count, find_stat_value(stat, "nr_throttled"));
        let cpu_time = match &self.source {
            UsageSource::Stat => {
                let usage = find_stat_value(stat, "usage_usec").map(|micros| micros * MICROSECOND);
                replace_counter(&mut self.last_usage[0], usage)
            }
            UsageSource::Cpuacct(file) => {
                let usage = read_text(file, &mut buffer).and_then(|text| text.trim().parse().ok());
                replace_counter(&mut self.last_usage[0], usage)
            }
            UsageSource::Clocks(clocks) => {
                let mut total = None;
                for (&clock, last_usage) in clocks.iter().flatten().zip(&mut self.last_usage) {
                    if let Some(cpu_time) = replace_counter(last_usage, clock::read(clock)) {
                        total = Some(total.unwrap_or(0) + cpu_time);
                    }
                }
                total
            }
        };
        Some(Reading {
            cpu_time: cpu_time?,
            has_refilled: period_count > Some(0),
            was_throttled: throttled_count > Some(0),
        })
    }
}

impl UsageSource {
    fn from_processes(other_processes: &[Pid]) -> UsageSource {
        let others = other_processes.iter().filter_map(|&pid| ClockId::pid_cpu_clock_id(pid).ok());
        let mut clocks = [ClockId::CLOCK_PROCESS_CPUTIME_ID].into_iter().chain(others);
        UsageSource::Clocks(std::array::from_fn(|_| clocks.next()))
    }
}

/// The other processes in `cgroup` and its descendants, if no counter of the kernel covers them.
pub(super) fn list_other_processes(cgroup: &Cgroup) -> io::Result<Vec<Pid>> {
    let mut processes = Vec::new();
    if cgroup.usage_counter == UsageCounter::None {
        collect_processes(&cgroup.directory, &mut processes)?;
    }
    processes.retain(|&pid| pid != Pid::this());
    processes.sort_unstable();
    processes.dedup();
    Ok(processes)
}

fn collect_processes(directory: &Path, processes: &mut Vec<Pid>) -> io::Result<()> {
    let members = fs::read_to_string(directory.join("cgroup.procs"))?;
    processes.extend(members.lines().filter_map(|line| line.parse().ok()).map(Pid::from_raw));
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() && processes.len() < MAX_PROCESS_COUNT {
            collect_processes(&entry.path(), processes)?;
        }
    }
    Ok(())
}

/// Stores `value` if there is one, and returns its increase.
fn replace_counter(last: &mut Option<u64>, value: Option<u64>) -> Option<u64> {
    let value = value?;
    Some(value.saturating_sub(last.replace(value)?))
}

fn read_text<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = file.read_at(buffer, 0).ok()?;
    str::from_utf8(&buffer[..length]).ok()
}
