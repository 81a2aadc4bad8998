//! Prints the results, as they come.

use harness::catalog::{Group, Peer};

use crate::{Measurement, geometric_mean};

pub fn print_heading(group: Group, procs: usize, peers: &[Peer]) {
    println!();
    print_cells(&format!("{} at {procs} P", group.name().to_uppercase()), "", peers, Peer::name);
}

pub fn print_line(line: &Measurement, peers: &[Peer]) {
    print_cells(&line.name, &line.unit, peers, |peer| match (line.medians.get(&peer), line.ratio(peer)) {
        (Some(&value), Some(ratio)) if peer != Peer::Runtime => format!("{} ({ratio:.2}x)", format_value(value)),
        (Some(&value), _) => format_value(value),
        (None, _) => "-".to_owned(),
    });
}

/// `lines` are one group's, at one P count.
pub fn print_means(lines: &[Measurement], peers: &[Peer]) {
    let [Measurement { group: Group::Core | Group::Programs | Group::Features | Group::Threads, .. }, _, ..] = lines
    else {
        return;
    };
    print_cells("geometric mean", "", peers, |peer| {
        let mean = geometric_mean(lines.iter().map(|line| line.ratio(peer))).filter(|_| peer != Peer::Runtime);
        mean.map_or(String::new(), |mean| format!("({mean:.2}x)"))
    });
    let over_better = lines.iter().map(|line| Some(line.ratio(Peer::Tokio)?.min(line.ratio(Peer::May)?)));
    if let Some(mean) = geometric_mean(over_better) {
        println!("geometric mean against the better of tokio and may on each: {mean:.2}x");
    }
    let losses = lines.iter().filter(|line| line.ratio(Peer::Go).is_some_and(|ratio| ratio < 1.0));
    let losses: Vec<&str> = losses.map(|line| &*line.name).collect();
    if !losses.is_empty() {
        println!("slower than Go: {}", losses.join(", "));
    }
}

/// How much faster pure computation gets with more Ps.
pub fn print_scaling(lines: &[Measurement]) {
    let fibs = lines.iter().filter(|line| line.name == "fib");
    let mut times = fibs.filter_map(|line| Some((line.procs, line.medians.get(&Peer::Runtime)?)));
    if let Some((fewest, slowest)) = times.next() {
        times.for_each(|(procs, time)| println!("\nfib from {fewest} P to {procs}: {:.2}x", slowest / time));
    }
}

fn print_cells(name: &str, unit: &str, peers: &[Peer], cell: impl Fn(Peer) -> String) {
    let width = |peer: Peer| if peer == Peer::Runtime { 9 } else { 18 };
    let cells: String = peers.iter().map(|&peer| format!(" {:>1$}", cell(peer), width(peer))).collect();
    println!("{name:26}{unit:13}{cells}");
}

/// At least three significant digits.
fn format_value(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}
