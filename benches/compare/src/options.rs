//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::{env, thread};

use clap::Parser;
use harness::catalog::{Group, Peer, ROWS, Row};

use crate::Result;
use crate::launch::WORKSPACE;

/// Runs gmp-runtime beside Go, tokio and may.
#[derive(Parser)]
pub struct Options {
    /// Workloads or groups to run; a final * matches any ending [default: all groups but threads, scale and counts]
    names: Vec<String>,
    /// Peers to run beside the runtime; "runtime" alone runs none [default: all]
    #[arg(long, value_delimiter = ',', value_parser = parse_peer)]
    peers: Vec<Peer>,
    /// P counts; 1 is pinned to one CPU [default: 1 and all CPUs; for counts, 2, 16 and 128]
    #[arg(short, long, value_delimiter = ',')]
    procs: Vec<NonZeroUsize>,
    /// Also run with four Ps for each CPU
    #[arg(long)]
    too_many: bool,
    /// Runs to take the median of [default: 5; for the http group, 3]
    #[arg(short, long)]
    reps: Option<NonZeroUsize>,
    /// Factor on each workload's size
    #[arg(short, long, default_value = "1", value_parser = parse_factor)]
    pub size: f64,
    /// Where to draw the chart of the core workloads [default: docs/speed.svg, if no option is given]
    #[arg(long)]
    chart: Option<PathBuf>,
    /// List the workloads, with their groups, sizes and units
    #[arg(long)]
    pub list: bool,
}

impl Options {
    pub fn rows(&self) -> Result<Vec<&'static Row>> {
        if let Some(name) = self.names.iter().find(|name| !ROWS.iter().any(|row| selects_row(name, row))) {
            return Err(format!("no workload or group is called {name:?}; --list shows them").into());
        }
        let is_selected = |row: &&Row| match &self.names[..] {
            [] => self.list || row.group.is_default(),
            names => names.iter().any(|name| selects_row(name, row)),
        };
        Ok(ROWS.iter().filter(is_selected).collect())
    }

    /// Only the standard run replaces the published chart.
    pub fn chart(&self) -> Option<PathBuf> {
        self.chart
            .clone()
            .or_else(|| (env::args_os().len() == 1).then(|| Path::new(WORKSPACE).join("../docs/speed.svg")))
    }

    pub fn get_run_count(&self, group: Group) -> usize {
        self.reps.map_or(if group == Group::Http { 3 } else { 5 }, NonZeroUsize::get)
    }

    pub fn includes_peer(&self, peer: Peer) -> bool {
        peer == Peer::Runtime || self.peers.is_empty() || self.peers.contains(&peer)
    }

    pub fn proc_counts(&self, defaults: &[usize]) -> Result<Vec<usize>> {
        let cpus = thread::available_parallelism()?.get();
        let mut counts =
            if self.procs.is_empty() { defaults.to_vec() } else { self.procs.iter().map(|n| n.get()).collect() };
        counts.extend(self.too_many.then_some(4 * cpus));
        counts.sort_unstable();
        counts.dedup();
        Ok(counts)
    }
}

/// A workload's name selects its first row. Its others are reached as `GROUP/WORKLOAD`.
fn selects_row(name: &str, row: &Row) -> bool {
    let name = name.trim().to_lowercase();
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => row.workload.starts_with(start),
        None => row.workload == pattern,
    };
    let is_first = || ROWS.iter().find(|other| other.workload == row.workload).is_some_and(|it| it.group == row.group);
    match name.split_once('/') {
        Some((group, pattern)) => group == row.group.name() && matches(pattern),
        None => name == row.group.name() || (matches(&name) && is_first()),
    }
}

fn parse_peer(name: &str) -> std::result::Result<Peer, String> {
    let peer = Peer::ALL.into_iter().find(|peer| peer.name().eq_ignore_ascii_case(name.trim()));
    peer.ok_or_else(|| format!("the peers are {}", Peer::ALL.map(Peer::name).join(", ")))
}

fn parse_factor(text: &str) -> std::result::Result<f64, &'static str> {
    text.trim().parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0).ok_or("not a positive number")
}
