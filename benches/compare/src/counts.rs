//! The `counts` group: what one operation costs at several P counts, in events instead of time.
//!
//! Each figure is the difference between a run of 1 + N operations and a run of 1, divided by N, which removes start-up and
//! exit. It covers all of the runtime's threads. `perf stat` counts system calls in a native run. Callgrind counts
//! user-mode instructions in another run, since virtual machines rarely have hardware counters.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::catalog::{EXCLUDED_FUNCTION, Group, Row};

use crate::launch::capture_output;
use crate::options::Options;
use crate::{Result, median};

pub const DEFAULT_PROC_COUNTS: [usize; 3] = [2, 16, 128];
pub const TOOLS: [&str; 2] = ["perf", "valgrind"];

const EVENT_NAMES: [&str; 3] = ["instructions", "system calls", "membarrier calls"];
const TRACEPOINTS: [&str; 2] = ["raw_syscalls:sys_enter", "syscalls:sys_enter_membarrier"];
/// The peer's main thread only starts the runtime and waits, and its system calls vary by thousands between runs.
const NOT_MAIN_THREAD: &str = r#"comm != "runtime_peer""#;

/// In the order of `EVENT_NAMES`.
type Counts = [f64; 3];

/// Runs `rows` on `peer_path`, the runtime's peer, and prints a column for each P count.
pub fn print_counts(peer_path: &Path, rows: &[&Row], options: &Options) -> Result<()> {
    let proc_counts = options.proc_counts(&DEFAULT_PROC_COUNTS)?;
    let headings: String = proc_counts.iter().map(|procs| format!("{:>12}", format!("{procs} P"))).collect();
    println!("\n{:48}{headings}", format!("COUNTS, medians of {}", options.get_run_count(Group::Counts)));
    for row in rows {
        let n = row.size.scaled(options.size);
        let mut lines = EVENT_NAMES.map(|event| format!("{:22}{:26}", row.workload, format!("{event}/{}", row.unit)));
        for &procs in &proc_counts {
            let mut samples: [Vec<f64>; 3] = Default::default();
            for _ in 0..options.get_run_count(Group::Counts) {
                let baseline = count_events(peer_path, row, procs, 1)?;
                let counts = count_events(peer_path, row, procs, 1 + n)?;
                for (index, samples) in samples.iter_mut().enumerate() {
                    samples.push((counts[index] - baseline[index]) / n as f64);
                }
            }
            for ((line, samples), decimals) in lines.iter_mut().zip(samples).zip([0, 3, 3]) {
                *line += &format!("{:12.decimals$}", median(samples));
            }
        }
        println!("{}", lines.join("\n"));
    }
    Ok(())
}

fn count_events(peer_path: &Path, row: &Row, procs: usize, n: usize) -> Result<Counts> {
    let directory = tempfile::tempdir()?;
    let run_tool = |command: &mut Command| {
        command.current_dir(&directory).arg(peer_path).args([&row.workload, &procs.to_string(), &n.to_string()]);
        capture_output(command).map_err(|error| format!("{command:?}: {error}"))
    };

    // `--log-fd` sends the report to stdout, after the peer's line.
    let mut perf = Command::new("perf");
    perf.args(["stat", "-x,", "--log-fd=1"]);
    for tracepoint in TRACEPOINTS {
        perf.args(["-e", tracepoint, "--filter", NOT_MAIN_THREAD]);
    }
    let report = run_tool(&mut perf)?;
    let [system_calls, barriers] = TRACEPOINTS.map(|name| {
        parse_event_count(&report, name).ok_or_else(|| format!("perf reported no count of {name}:\n{report}"))
    });

    run_tool(Command::new("valgrind").args([
        "--quiet",
        "--tool=callgrind",
        "--fair-sched=yes",
        "--separate-threads=yes",
    ]))?;
    Ok([sum_instructions(directory.path())?, system_calls?, barriers?])
}

fn parse_event_count(report: &str, event: &str) -> Option<f64> {
    report.lines().find(|line| line.contains(event))?.split(',').next()?.parse().ok()
}

/// `directory` holds Callgrind's profile of each thread.
fn sum_instructions(directory: &Path) -> Result<f64> {
    let mut sum = 0.0;
    for entry in fs::read_dir(directory)? {
        let profile = fs::read_to_string(entry?.path())?;
        if let Some(total) = profile.lines().find_map(|line| line.strip_prefix("totals: "))
            && !profile.contains(EXCLUDED_FUNCTION)
        {
            sum += total.parse::<f64>()?;
        }
    }
    Ok(sum)
}
