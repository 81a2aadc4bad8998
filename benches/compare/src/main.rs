//! Runs the runtime beside its peers, interleaved, and prints the medians and their ratios.

mod chart;
mod counts;
mod http;
mod launch;
mod options;
mod table;

use std::collections::BTreeMap;
use std::error::Error;
use std::process::ExitCode;
use std::{fs, thread};

use clap::Parser;
use harness::catalog::{Group, Peer, Row};

use launch::Launcher;
use options::Options;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// One figure from one run. Lower is better.
struct Sample {
    name: String,
    value: f64,
    unit: String,
}

/// The medians of one figure at one P count.
struct Measurement {
    group: Group,
    procs: usize,
    name: String,
    unit: String,
    medians: BTreeMap<Peer, f64>,
}

impl Measurement {
    /// How many times better than `peer` the runtime is.
    fn ratio(&self, peer: Peer) -> Option<f64> {
        Some(self.medians.get(&peer)? / self.medians.get(&Peer::Runtime)?)
    }
}

fn main() -> ExitCode {
    match compare(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn compare(options: &Options) -> Result<()> {
    let mut rows = options.rows()?;
    if options.list {
        for Row { group, workload, size, unit, .. } in rows {
            println!("{:10}{workload:24}{:>10} {unit}", group.name(), size.scaled(options.size));
        }
        return Ok(());
    }
    let launcher = Launcher::build(&mut rows, |peer| options.includes_peer(peer))?;
    let (counted_rows, timed_rows): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.group == Group::Counts);
    if !timed_rows.is_empty() {
        compare_times(&launcher, &timed_rows, options)?;
    }
    if let [first_row, ..] = counted_rows[..] {
        counts::print_counts(&launcher.get_program_path(Peer::Runtime, first_row), &counted_rows, options)?;
    }
    Ok(())
}

fn compare_times(launcher: &Launcher, rows: &[&Row], options: &Options) -> Result<()> {
    let (mut lines, mut failures) = (Vec::new(), 0);
    println!("Medians; lower is better. In brackets: that figure over the runtime's.");
    for procs in options.proc_counts(&[1, thread::available_parallelism()?.get()])? {
        for group in rows.chunk_by(|a, b| a.group == b.group) {
            let peers = launcher.list_peers(group);
            table::print_heading(group[0].group, procs, &peers);
            let first = lines.len();
            for row in group {
                for line in measure(launcher, row, procs, options, &mut failures) {
                    table::print_line(&line, &peers);
                    lines.push(line);
                }
            }
            table::print_means(&lines[first..], &peers);
        }
    }
    table::print_scaling(&lines);
    if failures > 0 {
        return Err(format!("runs that failed: {failures}").into());
    }
    if let Some(path) = options.chart() {
        match chart::draw(&lines)? {
            Some(svg) => {
                fs::write(&path, svg).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
                println!("\nDrew {}.", path.canonicalize()?.display());
            }
            None => println!("\nSkipping the chart: no core workload ran beside Go."),
        }
    }
    Ok(())
}

/// The peers alternate, and a different one goes first each time, so that drift in the machine's speed affects all equally.
fn measure(launcher: &Launcher, row: &Row, procs: usize, options: &Options, failures: &mut usize) -> Vec<Measurement> {
    let mut samples_by_name: BTreeMap<(String, String), BTreeMap<Peer, Vec<f64>>> = BTreeMap::new();
    let mut peers = launcher.list_peers(&[row]);
    let n = row.size.scaled(options.size);
    for _ in 0..options.get_run_count(row.group) {
        for &peer in &peers {
            match launcher.run(peer, row, procs, n) {
                Ok(samples) => {
                    for Sample { name, value, unit } in samples {
                        samples_by_name.entry((name, unit)).or_default().entry(peer).or_default().push(value);
                    }
                }
                Err(error) => {
                    eprintln!("FAILED: {} {} {procs} {n}: {error}", peer.name(), row.workload);
                    *failures += 1;
                }
            }
        }
        peers.rotate_left(1);
    }
    let lines = samples_by_name.into_iter().map(|((name, unit), values)| {
        let medians = values.into_iter().map(|(peer, values)| (peer, median(values))).collect();
        Measurement { group: row.group, procs, name, unit, medians }
    });
    lines.collect()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// `None` if there are no values, or if one is missing: a mean of the rest would be biased.
fn geometric_mean(values: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    let values: Vec<f64> = values.into_iter().collect::<Option<_>>()?;
    (!values.is_empty()).then(|| (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp())
}
