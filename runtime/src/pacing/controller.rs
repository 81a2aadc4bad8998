//! When the last P pauses. Nothing here reads a clock or a file.
//!
//! The *reserve* is the CPU time that must be left for the rest of the period: enough for the other Ps, and for whatever
//! else runs in the cgroup. The *slack* is what the period's budget has beyond that. All Ps run while there is slack, so a
//! burst is as fast as without pacing until the point from which it would be throttled.
//!
//! A token bucket needs no phase, but it must be small to avoid throttling, and then slows every burst.

use super::phase::Phase;
use crate::cpu_limit::Bandwidth;
use crate::sys::clock::Nanos;
use crate::tuning::*;

/// What has changed in the cgroup since the last reading.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    /// The kernel counts a running thread's time only at its next tick.
    pub(super) cpu_time: Nanos,
    pub(super) has_refilled: bool,
    /// Whether the refill ended a throttling.
    pub(super) was_throttled: bool,
}

/// One period's CPU time, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
struct Account {
    /// What earlier periods have left for a burst or, if negative, have overdrawn.
    carried_over: f64,
    used: f64,
    /// The part of `used` that busy Ps do not explain.
    used_by_others: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Controller {
    bandwidth: Bandwidth,
    kernel_tick: Nanos,
    phase: Phase,
    account: Account,
    /// The CPUs that other threads and processes have used in recent periods.
    others_rate: f64,
    /// The time of busy Ps that has been charged, but that no reading has shown yet.
    unconfirmed: f64,
    read_at: Nanos,
    updated_at: Nanos,
    busy_count: usize,
    /// Since when every update has found all Ps busy.
    saturated_since: Option<Nanos>,
    paused_since: Option<Nanos>,
}

impl Controller {
    pub(super) fn new(bandwidth: Bandwidth, kernel_tick: Nanos, now: Nanos) -> Controller {
        Controller {
            bandwidth,
            kernel_tick,
            phase: Phase::new(bandwidth.period, now),
            account: Account::default(),
            others_rate: 0.0,
            unconfirmed: 0.0,
            read_at: now,
            updated_at: now,
            busy_count: 0,
            saturated_since: None,
            paused_since: None,
        }
    }

    pub(super) fn needs_reading(&self, now: Nanos) -> bool {
        // The length of a pause depends on when its P really stopped.
        let is_stopping = self.paused_since.is_some() && self.busy_count > self.count_unpaced_procs();
        is_stopping
            || now >= self.read_at + self.bandwidth.period / READINGS_PER_PERIOD
            || self.phase.is_near_refill(now)
    }

    /// Call at each scan, with the number of busy Ps. If the last P is to be paused, returns when to call again at the latest.
    pub(super) fn update(&mut self, now: Nanos, busy_count: usize, reading: Option<Reading>) -> Option<Nanos> {
        self.charge_usage(now, busy_count, reading);
        let is_saturated = busy_count > self.count_unpaced_procs() && self.paused_since.is_none();
        self.saturated_since = is_saturated.then(|| self.saturated_since.unwrap_or(now));
        let pause_end = self.select_pause_end(now);
        self.paused_since = pause_end.map(|_| self.paused_since.unwrap_or(now));
        pause_end.map(|end| end.min(self.phase.get_earliest_end().max(now + PHASE_TOLERANCE)))
    }

    fn count_unpaced_procs(&self) -> usize {
        (self.bandwidth.quota / self.bandwidth.period) as usize
    }

    /// Between readings, a busy P counts as one CPU.
    fn charge_usage(&mut self, now: Nanos, busy_count: usize, reading: Option<Reading>) {
        // After a longer gap the Ps were probably stopped, as the monitor was.
        let busy_time = (self.busy_count as Nanos * (now - self.updated_at).min(2 * SCAN_INTERVAL)) as f64;
        (self.updated_at, self.busy_count) = (now, busy_count);
        self.unconfirmed += busy_time;
        let (mut phase, mut correction, last_read_at) = (self.phase.advance(now), 0.0, self.read_at);
        if let Some(reading) = reading {
            let remainder = self.unconfirmed - reading.cpu_time as f64;
            // On average, the kernel is half a tick behind each running thread.
            self.unconfirmed = remainder.clamp(0.0, (busy_count as Nanos * self.kernel_tick / 2) as f64);
            (correction, self.read_at) = (self.unconfirmed - remainder, now);
            if reading.has_refilled {
                phase = self.phase.observe_refill(last_read_at, now);
            }
        }
        let mut share = 1.0;
        if phase.start > self.phase.start {
            share = ((now - phase.start) as f64 / (now - last_read_at).max(1) as f64).min(1.0);
            self.account.add_usage(busy_time, correction, 1.0 - share);
            self.start_period(phase.start - self.phase.start);
        }
        self.account.add_usage(busy_time, correction, share);
        self.phase = phase;
        if reading.is_some_and(|reading| reading.was_throttled) {
            // A throttled CPU has overdrawn its slice until a tick, and the kernel takes that from the new period.
            let overdraft = (self.count_unpaced_procs() as Nanos + 1) * self.kernel_tick / 2;
            self.account.carried_over = -(overdraft.min(self.bandwidth.quota / 8) as f64);
        }
    }

    /// `elapsed` is the time since the start of the account's period.
    fn start_period(&mut self, elapsed: Nanos) {
        let (Bandwidth { quota, period, burst }, account) = (self.bandwidth, self.account);
        let others_rate = (account.used_by_others / elapsed.max(period) as f64).max(0.0);
        self.others_rate = others_rate.max(others_rate.midpoint(self.others_rate));
        let unused = account.carried_over + quota as f64 * (elapsed / period).max(1) as f64 - account.used;
        self.account =
            Account { carried_over: unused.clamp(-(self.kernel_tick as f64), burst as f64), ..<_>::default() };
    }

    fn select_pause_end(&self, now: Nanos) -> Option<Nanos> {
        let (cpus, period) = (self.bandwidth.get_cpus(), self.bandwidth.period as f64);
        let target_rate = cpus - ((cpus + cpus.floor()) * QUOTA_MARGIN).min(cpus.fract() * MAX_MARGIN_OF_FRACTION);
        let is_only_proc = self.count_unpaced_procs() == 0;
        let own_rate = if is_only_proc { (target_rate - self.others_rate) * RESERVED_SHARE } else { cpus.floor() };
        let time_left = (self.phase.start + self.bandwidth.period - now) as f64;
        let reserve = (own_rate + self.others_rate).min(target_rate) * time_left;
        let slack = target_rate * period + self.account.carried_over - self.account.used - reserve;

        let deficit = (RESUME_SLACK as f64).min(target_rate * period * (1.0 - RESERVED_SHARE) / 2.0) - slack;
        let is_pause_due = match self.paused_since {
            Some(_) => deficit > 0.0,
            None => slack < 0.0 && self.saturated_since.is_some_and(|since| now >= since + MIN_SATURATED_TIME),
        };
        let recovered_at = now.saturating_add((deficit / own_rate).ceil() as Nanos);
        if !is_pause_due {
            None
        } else if !is_only_proc {
            (self.busy_count > 0).then_some(recovered_at)
        } else if self.others_rate > cpus * MAX_OTHERS_SHARE {
            // The cgroup is throttled regardless, and a pause would only give the tasks' share to others.
            None
        } else {
            let latest_end = self.paused_since.unwrap_or(now) + (MAX_PAUSE_QUOTA as f64 / cpus) as Nanos;
            (now < latest_end).then_some(recovered_at.min(latest_end))
        }
    }
}

impl Account {
    /// Adds `share` of the busy Ps' time, and of the amount by which a reading has corrected that.
    fn add_usage(&mut self, busy_time: f64, correction: f64, share: f64) {
        self.used += (busy_time + correction) * share;
        self.used_by_others += correction * share;
    }
}
