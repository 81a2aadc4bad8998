//! When do tasks switch? See `docs/experiments.md`.
//!
//! `cargo run --release --example switching [RUNS]`

mod experiment;

use experiment::{compute_percentile, parse_argument, print_table_header};
use runtime::sync::WaitGroup;
use std::collections::BTreeMap;
use std::env;
use std::io::{self, Write};
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// The argument with which this program runs itself, to print dots.
const DOTS: &str = "--dots";
const DOTS_TIMEOUT: Duration = Duration::from_secs(10);

#[runtime::main]
fn main() -> io::Result<()> {
    if env::args_os().nth(1).is_some_and(|word| word == DOTS) {
        return print_dots();
    }
    let run_count: usize = parse_argument(1, "RUNS", 1..=10_000, 101);
    compare_greeters(run_count);
    compare_panics(run_count)
}

fn compare_greeters(run_count: usize) {
    runtime::set_max_procs(1);
    print_table_header(
        "Greeters A, B and C at 1 P.",
        &["After each greeting", "Most common order", "Runs with that order"],
    );
    let pauses: [(&str, fn()); 3] = [
        ("nothing", || {}),
        ("`yield_now()`", runtime::yield_now),
        ("`sleep` for 1 ms", || runtime::time::sleep(Duration::from_millis(1))),
    ];
    for (label, pause) in pauses {
        let mut orders: BTreeMap<String, usize> = BTreeMap::new();
        (0..run_count).for_each(|_| *orders.entry(greet(pause)).or_default() += 1);
        let (order, count) = orders.into_iter().max_by_key(|&(_, count)| count).expect("there was a run");
        println!("| {label} | `{order}` | {count} of {run_count} |");
    }
}

/// The order in which three tasks greet, three times each.
fn greet(pause: fn()) -> String {
    // Std's channel, so that a greeting does not call the runtime.
    let (greetings, receiver) = mpsc::channel();
    let group = WaitGroup::new();
    for name in ['A', 'B', 'C'] {
        let greetings = greetings.clone();
        group.go(move || {
            for _ in 0..3 {
                greetings.send(name).expect("the receiver outlives the tasks");
                pause();
            }
        });
    }
    group.wait();
    receiver.try_iter().collect()
}

fn compare_panics(run_count: usize) -> io::Result<()> {
    print_table_header(
        format!("Dots that `main` prints before a task's panic ends the process, in {run_count} runs."),
        &["Ps", "Fewest", "Median", "Most", "Runs that ended with status 101"],
    );
    for procs in 1..=5 {
        let mut command = Command::new(env::current_exe()?);
        command.arg(DOTS).env("RUNTIME_MAX_PROCS", procs.to_string()).env("RUST_BACKTRACE", "0");
        let outputs = (0..run_count).map(|_| command.output()).collect::<io::Result<Vec<_>>>()?;
        let panics = outputs.iter().filter(|output| output.status.code() == Some(101)).count();
        let mut dots: Vec<usize> = outputs.iter().map(|output| output.stdout.len()).collect();
        let [fewest, median, most] = [0, 50, 100].map(|percent| compute_percentile(&mut dots, percent));
        println!("| {procs} | {fewest} | {median} | {most} | {panics} |");
    }
    Ok(())
}

/// The loop never calls the runtime.
fn print_dots() -> io::Result<()> {
    let (start, mut stdout) = (Instant::now(), io::stdout());
    runtime::go(|| panic!("the task has started"));
    while start.elapsed() < DOTS_TIMEOUT {
        stdout.write_all(b".")?;
        stdout.flush()?;
    }
    Ok(())
}
