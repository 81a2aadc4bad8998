use super::controller::{Controller, Reading};
use super::phase::Phase;
use super::simulation::{STEP, Scenario, Simulation, Totals};
use crate::cpu_limit::Bandwidth;
use crate::sys::clock::{MILLISECOND, Nanos, SECOND};
use crate::tuning::{MAX_PAUSE_QUOTA, PHASE_TOLERANCE, READINGS_PER_PERIOD};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const PERIOD: Nanos = 100 * MILLISECOND;
const SATURATING_TASK_COUNT: usize = usize::MAX;

fn create_scenario(cpus: f64) -> Scenario {
    let bandwidth = Bandwidth { quota: (cpus * PERIOD as f64) as Nanos, period: PERIOD, burst: 0 };
    Scenario { bandwidth, offset: 0, tick: 4 * MILLISECOND, stop_delay: MILLISECOND, others_demand: 0.0 }
}

/// With any phase, tick and period, and a quota of `whole_cpus` plus a fraction.
fn generate_scenario(whole_cpus: &'static [u64]) -> impl Strategy<Value = Scenario> {
    let periods = select(&[80 * MILLISECOND, PERIOD, 250 * MILLISECOND][..]);
    (select(whole_cpus), 20..90u64, periods, 0..1000u64, select(&[1, 4, 10][..]), 0..=8u64).prop_map(
        |(whole_cpus, percent, period, offset, tick, stop_delay)| Scenario {
            bandwidth: Bandwidth { quota: whole_cpus * period + percent * period / 100, period, burst: 0 },
            offset: offset * STEP,
            tick: tick * MILLISECOND,
            stop_delay: stop_delay * STEP,
            others_demand: 0.0,
        },
    )
}

/// A simulation whose controller has had the time to find the phase.
fn start_simulation(scenario: Scenario) -> Simulation {
    let mut simulation = Simulation::new(scenario);
    simulation.run(4 * scenario.bandwidth.period, SATURATING_TASK_COUNT);
    simulation
}

/// The totals of 10 saturated periods, the share of the quota that they used, and the share of time that was throttled.
fn run_saturated(scenario: Scenario) -> (Totals, f64, f64) {
    let totals = start_simulation(scenario).run(10 * scenario.bandwidth.period, SATURATING_TASK_COUNT);
    let used_share = (totals.task_time + totals.others_time) as f64 / (10 * scenario.bandwidth.quota) as f64;
    (totals, used_share, totals.throttled_time as f64 / (10 * scenario.bandwidth.period) as f64)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::property::seeded() })]

    #[test]
    fn saturated_procs_use_the_quota_without_throttling(scenario in generate_scenario(&[0, 1, 2, 7])) {
        let (totals, used_share, _) = run_saturated(scenario);
        // The kernel's own accounting is exact only to a tick.
        let tolerance = scenario.tick / 2 + MILLISECOND;
        prop_assert!(used_share > 0.98 - tolerance as f64 / scenario.bandwidth.quota as f64, "{used_share}: {totals:?}");
        prop_assert!(totals.throttled_time < 10 * tolerance, "{totals:?}");
    }

    #[test]
    fn other_threads_count_towards_the_quota(scenario in generate_scenario(&[0, 1, 3]), share in 0.1..0.5f64) {
        let others_demand = scenario.bandwidth.get_cpus().fract() * share;
        let (totals, used_share, throttled_share) = run_saturated(Scenario { others_demand, ..scenario });
        prop_assert!(used_share > 0.92 && throttled_share < 0.06, "{used_share}, {throttled_share}: {totals:?}");
    }

    #[test]
    fn only_proc_pauses_briefly_whatever_others_use(scenario in generate_scenario(&[0]), others_demand in 0.0..1.0f64) {
        let (totals, ..) = run_saturated(Scenario { others_demand, ..scenario });
        let max_pause = (MAX_PAUSE_QUOTA as f64 / scenario.bandwidth.get_cpus()) as Nanos;
        prop_assert!(totals.longest_pause <= max_pause + MILLISECOND, "{totals:?}");
        prop_assert!(totals.task_time > 10 * scenario.bandwidth.quota / 6, "{totals:?}");
    }

    #[test]
    fn bursts_are_hardly_throttled(
        scenario in generate_scenario(&[0, 1, 2]),
        bursts in vec((0..600u64, 1..600u64), 12),
    ) {
        let (mut simulation, mut throttled_time) = (start_simulation(scenario), 0);
        for &(idle_steps, busy_steps) in &bursts {
            simulation.run(idle_steps * STEP, 0);
            throttled_time += simulation.run(busy_steps * STEP, SATURATING_TASK_COUNT).throttled_time;
        }
        let busy_time: Nanos = bursts.iter().map(|(_, busy_steps)| busy_steps * STEP).sum();
        prop_assert!(throttled_time < busy_time / 25, "{throttled_time} of {busy_time} ns");
    }

    #[test]
    fn phase_converges_from_any_estimate(origin in 0..PERIOD, gaps in vec(1..3 * PERIOD, 0..8), jitter in 0..200_000u64) {
        let (mut phase, mut read_at) = (Phase::new(PERIOD, PERIOD), PERIOD);
        let scans = std::iter::repeat_n(MILLISECOND + jitter, 400);
        let mut now = read_at;
        for gap in gaps.into_iter().chain(scans) {
            now += gap;
            let is_read = phase.is_near_refill(now) || now >= read_at + PERIOD / READINGS_PER_PERIOD;
            let has_refilled = is_read && (now - origin) / PERIOD != (read_at - origin) / PERIOD;
            phase = if has_refilled { phase.observe_refill(read_at, now) } else { phase.advance(now) };
            read_at = if is_read { now } else { read_at };
        }
        let error = (phase.start - origin + PERIOD / 2) % PERIOD;
        prop_assert!(error.abs_diff(PERIOD / 2) <= 2 * PHASE_TOLERANCE, "{phase:?}");
    }

    #[test]
    fn any_readings_give_a_deadline_in_the_near_future(
        (quota, period, burst) in (1..4000u64, 1..1000u64, 0..1000u64),
        updates in vec((0..32u32, 0..6usize, proptest::option::of((0..36u32, any::<(bool, bool)>()))), 200),
    ) {
        let [quota, period, burst] = [quota, period, burst].map(|millis| millis * MILLISECOND);
        let (mut controller, mut now) = (Controller::new(Bandwidth { quota, period, burst }, MILLISECOND, 0), 0);
        for (gap_bits, busy_count, reading) in updates {
            now += (1 << gap_bits) - 1;
            let reading = reading.map(|(bits, (has_refilled, was_throttled))| Reading {
                cpu_time: (1 << bits) - 1,
                has_refilled,
                was_throttled,
            });
            if let Some(deadline) = controller.update(now, busy_count, reading) {
                prop_assert!(now < deadline && deadline <= now + period.max(PHASE_TOLERANCE), "{controller:?}");
            }
        }
    }
}

#[test]
fn simulated_kernel_throttles_procs_that_are_not_paced() {
    for (cpus, expected_millis) in [(0.5, 500), (1.2, 400), (1.5, 250)] {
        let mut simulation = start_simulation(create_scenario(cpus));
        (simulation.controller, _) = (None, simulation.run(2 * PERIOD, 0));
        let totals = simulation.run(SECOND, SATURATING_TASK_COUNT);
        assert!((totals.throttled_time / MILLISECOND).abs_diff(expected_millis) < 60, "{cpus}: {totals:?}");
    }
}

#[test]
fn large_quota_uses_most_of_its_fraction() {
    let (totals, _, throttled_share) = run_saturated(create_scenario(63.5));
    assert!(totals.task_time > 63 * SECOND + 300 * MILLISECOND && throttled_share < 0.05, "{totals:?}");
}

#[test]
fn burst_within_the_slack_is_not_paused() {
    for start in (0..PERIOD).step_by(7 * MILLISECOND as usize) {
        let mut simulation = start_simulation(create_scenario(1.5));
        simulation.run(3 * PERIOD + start, 0);
        assert_eq!(simulation.run(35 * MILLISECOND, SATURATING_TASK_COUNT).paused_time, 0, "{start} ns into a period");
    }
}

#[test]
fn burst_setting_extends_the_first_period_after_idle_ones() {
    let mut scenario = create_scenario(1.5);
    scenario.bandwidth.burst = 60 * MILLISECOND;
    let mut simulation = start_simulation(scenario);
    simulation.run(2 * PERIOD, 0);
    assert_eq!(simulation.run(PERIOD, SATURATING_TASK_COUNT).paused_time, 0);
    let totals = simulation.run(SECOND, SATURATING_TASK_COUNT);
    assert!(totals.paused_time > 0 && totals.throttled_time < 10 * MILLISECOND, "{totals:?}");
}

#[test]
fn procs_within_the_whole_cpus_are_not_paused() {
    let mut simulation = start_simulation(Scenario { others_demand: 1.0, ..create_scenario(2.5) });
    simulation.run(PERIOD, 0);
    assert_eq!(simulation.run(SECOND, 2).paused_time, 0);
}

#[test]
fn usage_is_read_on_a_minority_of_scans() {
    let (totals, ..) = run_saturated(create_scenario(1.5));
    assert!(totals.reading_count < 10 * (READINGS_PER_PERIOD + 8), "{totals:?}");
}
