//! Why the default P count matters: a service under a real CPU quota. See `docs/experiments.md`.
//!
//! `cargo run --release --features cgroup --example quota [SECONDS [PARENT_CGROUP]]`

#[path = "../experiment.rs"]
mod experiment;

mod load;
mod service;
mod variant;

use experiment::{compute_percentile, parse_argument, print_table_header};
use load::{Generator, LoadPattern};
use runtime::signal::{SIGHUP, SIGINT, SIGTERM, notify};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, io};
use support::ChildCgroup;
use variant::{RunningService, Variant};

const QUOTAS: [f64; 4] = [0.5, 1.0, 1.2, 1.5];
const LIVE_QUOTAS: [f64; 3] = [1.0, 1.5, 0.5];
const ROWS_PER_LIVE_QUOTA: u32 = 3;
/// What Go's rule gives for each of the quotas, and what a runtime that ignores them takes on a larger host.
const SET_PROC_COUNTS: [usize; 2] = [2, 16];
/// The share of the quota that the bursts ask for.
const UTILISATION: f64 = 0.7;
const RESULT_COLUMNS: [&str; 5] = ["Ps", "Requests/s", "p50", "p99", "Throttled"];

const REQUIREMENTS: &str = "This needs the right to make a cgroup that has the cpu controller, which usually means root.\n\
    Under cgroup v2, name a parent whose cgroup.subtree_control lists cpu: add the arguments `3 /sys/fs/cgroup`.";

/// Not a task: a service is killed when the thread that started it ends, and tasks change threads.
fn main() -> ExitCode {
    let is_service = env::args_os().nth(1).is_some_and(|word| word == variant::SERVE);
    let Err(error) = (if is_service { runtime::run(service::serve) } else { run_experiment() }) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn run_experiment() -> io::Result<()> {
    let duration = Duration::from_secs_f64(parse_argument(1, "SECONDS", 0.01..=600.0, 3.0));
    // From here on these signals end the load with an error, so that the cgroup is dropped.
    let generator = Generator::calibrate(notify(&[SIGINT, SIGTERM, SIGHUP])?);
    let cgroup = ChildCgroup::create(env::args_os().nth(2).map(PathBuf::from))
        .map_err(|error| io::Error::other(format!("cannot make a cgroup: {error}\n{REQUIREMENTS}")))?;
    let experiment = Experiment { cgroup, generator };
    println!("Outside the cgroup: {}. Each row of a comparison lasts {duration:?}.", runtime::cpu_limit());
    let load = fs::read_to_string("/proc/loadavg")?;
    println!("Load average: {}. On a busy machine the quota is never reached.", load.split(' ').next().unwrap_or("?"));

    let build_directory = tempfile::tempdir()?;
    let default = Variant::from_current_exe()?;
    let mut variants = vec![Variant::from_current_exe()?, default.without_pacing()];
    variants.extend(SET_PROC_COUNTS.map(|count| default.with_procs(count)));
    match Variant::build_go(build_directory.path()) {
        Ok(go) => variants.push(go),
        Err(error) => println!("Skipping Go, which needs version 1.25 or later on PATH: {error}"),
    }

    let caption =
        format!("Saturated: {} clients, each sending as soon as it has its reply.", load::CLOSED_LOOP_CLIENT_COUNT);
    experiment.compare(&caption, &variants, duration, |_| LoadPattern::Closed)?;
    let caption = format!("Bursts of {} requests, using {:.0}% of the quota.", load::BURST_SIZE, UTILISATION * 100.0);
    experiment.compare(&caption, &variants, duration, |quota| LoadPattern::Bursts { cpus: quota * UTILISATION })?;
    experiment.change_quota_live(&default, duration / ROWS_PER_LIVE_QUOTA)
}

struct Experiment {
    cgroup: ChildCgroup,
    generator: Generator,
}

impl Experiment {
    fn compare(
        &self,
        caption: &str,
        variants: &[Variant],
        duration: Duration,
        pattern: fn(f64) -> LoadPattern,
    ) -> io::Result<()> {
        print_table_header(caption, &[&["Quota", "Service"][..], &RESULT_COLUMNS].concat());
        for quota in QUOTAS {
            self.cgroup.set_quota(Some(quota));
            for variant in variants {
                let figures = self.measure(&variant.start(&self.cgroup)?, pattern(quota), duration)?;
                println!("| {quota} | {} | {figures} |", variant.name);
            }
        }
        Ok(())
    }

    fn change_quota_live(&self, variant: &Variant, step: Duration) -> io::Result<()> {
        print_table_header(
            "One saturated service while its quota changes.",
            &[&["Until", "Quota"][..], &RESULT_COLUMNS].concat(),
        );
        self.cgroup.set_quota(Some(LIVE_QUOTAS[0]));
        let service = variant.start(&self.cgroup)?;
        let mut elapsed = Duration::ZERO;
        for quota in LIVE_QUOTAS {
            self.cgroup.set_quota(Some(quota));
            for _ in 0..ROWS_PER_LIVE_QUOTA {
                elapsed += step;
                let figures = self.measure(&service, LoadPattern::Closed, step)?;
                println!("| {:.1} s | {quota} | {figures} |", elapsed.as_secs_f64());
            }
        }
        Ok(())
    }

    /// The cells for [`RESULT_COLUMNS`].
    fn measure(&self, service: &RunningService, pattern: LoadPattern, duration: Duration) -> io::Result<String> {
        let before = self.read_throttled_time()?;
        let mut measurement = self.generator.run(service.address, pattern, duration)?;
        let throttled = (self.read_throttled_time()? - before).as_millis();
        let rate = measurement.latencies.len() as f64 / measurement.elapsed.as_secs_f64();
        let [p50, p99] =
            [50, 99].map(|percent| compute_percentile(&mut measurement.latencies, percent).as_secs_f64() * 1e3);
        Ok(format!("{} | {rate:.0} | {p50:.1} ms | {p99:.1} ms | {throttled} ms", measurement.procs))
    }

    /// The kernel's count so far, which is a sum over CPUs.
    fn read_throttled_time(&self) -> io::Result<Duration> {
        let stat = fs::read_to_string(self.cgroup.directory().join("cpu.stat"))?;
        let time = stat.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_time", nanos) => nanos.parse().ok().map(Duration::from_nanos),
            ("throttled_usec", micros) => micros.parse().ok().map(Duration::from_micros),
            _ => None,
        });
        time.ok_or_else(|| io::Error::other("cpu.stat gives no throttled time"))
    }
}
