//! How the runtime starts and how the process exits, and child processes. Every test runs in a child process.

mod children;
mod exit;
mod faults;
mod handles;
mod limits;
mod sandbox;
mod start;

use std::process::Output;

/// Runs each of `scenarios` in `scenarios.rs` at each of `settings`, all concurrently, and calls `check` on each result.
fn run_scenarios(scenarios: &[&str], settings: &[&str], check: impl Fn(&str, &support::Output) + Sync) {
    let run_scenario = |scenario: &str, setting: &str| {
        let mut command = support::command(env!("CARGO_BIN_EXE_exit-scenarios"));
        command.arg(scenario).env("RUST_BACKTRACE", "0").envs(setting.split_once('='));
        let Output { status, stdout, stderr } = command.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        check(&format!("{scenario} [{setting}]"), &support::Output { status, stdout, stderr, returned: false });
    };
    std::thread::scope(|scope| {
        for scenario in scenarios {
            for setting in settings {
                scope.spawn(|| run_scenario(scenario, setting));
            }
        }
    });
}
