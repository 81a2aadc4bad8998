//! The kernel's bandwidth controller, simulated, with a [`Controller`] that paces the Ps under it.
//!
//! As in the kernel, each CPU takes slices from a pool that is refilled once a period. A running thread is charged only at
//! a tick or when it stops, and its CPU is throttled once both its slice and the pool are empty.

use super::controller::{Controller, Reading};
use crate::cpu_limit::Bandwidth;
use crate::sys::clock::{MICROSECOND, MILLISECOND, Nanos};
use crate::tuning::SCAN_INTERVAL;

pub(super) const STEP: Nanos = 250 * MICROSECOND;
const SLICE: i64 = 5 * MILLISECOND as i64;
/// What an idle CPU keeps of its slice.
const IDLE_SLICE: i64 = MILLISECOND as i64;

/// All times but the quota and the burst are multiples of [`STEP`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Scenario {
    pub(super) bandwidth: Bandwidth,
    /// How far into a period the simulation starts.
    pub(super) offset: Nanos,
    pub(super) tick: Nanos,
    /// How long a task runs on after its P is paused.
    pub(super) stop_delay: Nanos,
    /// The share of one CPU that another thread asks for.
    pub(super) others_demand: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub(super) task_time: Nanos,
    pub(super) others_time: Nanos,
    /// The time during which some CPU was throttled.
    pub(super) throttled_time: Nanos,
    pub(super) paused_time: Nanos,
    pub(super) longest_pause: Nanos,
    pub(super) reading_count: u64,
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    slice: i64,
    uncharged: Nanos,
    is_throttled: bool,
}

pub(super) struct Simulation {
    scenario: Scenario,
    /// `None` for Ps that are not paced.
    pub(super) controller: Option<Controller>,
    pub(super) totals: Totals,
    now: Nanos,
    pool: i64,
    /// One for each P, and a last one for the other thread.
    cpus: Vec<Cpu>,
    others_backlog: f64,
    unread: Reading,
    busy_count: usize,
    next_scan_at: Nanos,
    paused_since: Option<Nanos>,
}

impl Simulation {
    pub(super) fn new(scenario: Scenario) -> Simulation {
        Simulation {
            scenario,
            controller: Some(Controller::new(scenario.bandwidth, scenario.tick, scenario.offset)),
            totals: Totals::default(),
            now: scenario.offset,
            pool: scenario.bandwidth.quota as i64,
            cpus: vec![Cpu::default(); scenario.bandwidth.get_cpus().ceil() as usize + 1],
            others_backlog: 0.0,
            unread: Reading::default(),
            busy_count: 0,
            next_scan_at: 0,
            paused_since: None,
        }
    }

    /// Runs for `duration` with `task_count` tasks that compute, and returns the totals of that time.
    pub(super) fn run(&mut self, duration: Nanos, task_count: usize) -> Totals {
        self.totals = Totals::default();
        for _ in 0..duration / STEP {
            self.run_step(task_count);
        }
        self.totals
    }

    fn run_step(&mut self, task_count: usize) {
        let (Bandwidth { quota, period, burst }, proc_count) = (self.scenario.bandwidth, self.cpus.len() - 1);
        if self.now.is_multiple_of(period) {
            self.pool = (self.pool + quota as i64).min((quota + burst) as i64);
            self.unread.has_refilled = true;
            self.unread.was_throttled |= self.cpus.iter().any(|cpu| cpu.is_throttled);
        }
        let is_stopped = self.paused_since.is_some_and(|since| self.now >= since + self.scenario.stop_delay);
        self.busy_count = task_count.min(proc_count - usize::from(is_stopped));
        // The monitor parks while there is no work, and is throttled with the rest.
        let is_throttled = self.cpus.iter().any(|cpu| cpu.is_throttled);
        if self.now >= self.next_scan_at && (task_count > 0 || self.paused_since.is_some()) && !is_throttled {
            self.run_scan();
        }
        self.others_backlog = (self.others_backlog + self.scenario.others_demand).min(2.0);
        for index in 0..proc_count {
            self.totals.task_time += self.run_cpu(index, index < self.busy_count);
        }
        let others_time = self.run_cpu(proc_count, self.others_backlog >= 1.0);
        self.others_backlog -= (others_time / STEP) as f64;
        self.totals.others_time += others_time;
        self.totals.throttled_time += if is_throttled { STEP } else { 0 };
        if let Some(since) = self.paused_since.filter(|_| !is_throttled) {
            self.totals.paused_time += STEP;
            self.totals.longest_pause = self.totals.longest_pause.max(self.now - since);
        }
        self.now += STEP;
    }

    fn run_scan(&mut self) {
        let Some(controller) = &mut self.controller else { return };
        let reading = controller.needs_reading(self.now).then_some(self.unread);
        if reading.is_some() {
            self.unread = Reading::default();
            self.totals.reading_count += 1;
        }
        let deadline = controller.update(self.now, self.busy_count, reading);
        self.paused_since = deadline.map(|_| self.paused_since.unwrap_or(self.now));
        self.next_scan_at = match deadline {
            Some(deadline) if self.busy_count == 0 => deadline,
            _ => self.now + SCAN_INTERVAL,
        };
    }

    /// Returns the time for which the CPU ran.
    fn run_cpu(&mut self, index: usize, has_work: bool) -> Nanos {
        let cpu = &mut self.cpus[index];
        if !has_work || self.now.is_multiple_of(self.scenario.tick) {
            self.unread.cpu_time += cpu.uncharged;
            cpu.slice -= std::mem::take(&mut cpu.uncharged) as i64;
        }
        let transfer = match has_work {
            true if cpu.slice <= 0 => (SLICE - cpu.slice).min(self.pool),
            true => 0,
            false => (IDLE_SLICE - cpu.slice).min(0),
        };
        cpu.slice += transfer;
        self.pool -= transfer;
        cpu.is_throttled = has_work && cpu.slice <= 0;
        let run_time = if has_work && !cpu.is_throttled { STEP } else { 0 };
        cpu.uncharged += run_time;
        run_time
    }
}
