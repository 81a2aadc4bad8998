//! The experiments, at their smallest.

use crate::server_process::exit_status;
use crate::servers::output_of;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use support::ChildCgroup;

/// The cells of each table's rows, less its head.
fn tables(output: &str) -> Vec<Vec<Vec<&str>>> {
    let tables = output.split("\n\n").filter(|block| block.starts_with('|'));
    tables
        .map(|table| table.lines().skip(2).map(|row| row.trim_matches(['|', ' ']).split(" | ").collect()).collect())
        .collect()
}

fn column<'a>(table: &[Vec<&'a str>], index: usize) -> Vec<&'a str> {
    table.iter().map(|row| row[index]).collect()
}

/// The `quota` experiment, without Go, making its cgroup inside `parent`.
fn quota(seconds: &str, parent: &ChildCgroup) -> Command {
    let controllers = parent.directory().join("cgroup.subtree_control");
    if controllers.exists() {
        fs::write(controllers, "+cpu").unwrap();
    }
    let mut command = support::command(env!("CARGO_BIN_EXE_example-quota"));
    command.arg(seconds).arg(parent.directory()).env("PATH", "");
    command
}

fn groups_in(parent: &ChildCgroup) -> Vec<PathBuf> {
    fs::read_dir(parent.directory()).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

#[test]
fn quota_runs_each_service_in_a_cgroup_and_removes_it() {
    let Some(parent) = ChildCgroup::new() else { return };
    let output = output_of(&mut quota("0.01", &parent));
    let [saturated, bursts, live] = &tables(&output)[..] else { panic!("{output}") };
    for comparison in [saturated, bursts] {
        let rounded_up = if runtime::cpu_limit().affinity > 1 { "2" } else { "1" };
        let expected = ["1", "1", rounded_up, rounded_up].map(|default| [default, "1", "2", "16"]);
        assert_eq!(column(comparison, 2), expected.as_flattened(), "{output}");
    }
    assert!(live.len() == 9 && output.contains("Skipping Go"), "{output}");
    assert!(groups_in(&parent).is_empty());
}

#[test]
fn quota_removes_its_cgroup_when_interrupted() {
    let Some(parent) = ChildCgroup::new() else { return };
    let mut child = quota("60", &parent).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    support::wait_until("a service runs", || {
        groups_in(&parent).iter().any(|group| fs::read(group.join("cgroup.procs")).is_ok_and(|pids| !pids.is_empty()))
    });
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(exit_status(&mut child).code(), Some(1));
    assert!(std::io::read_to_string(child.stderr.take().unwrap()).unwrap().contains("interrupted"));
    assert!(groups_in(&parent).is_empty());
}

#[test]
fn quota_says_what_it_needs() {
    let plain = tempfile::tempdir().unwrap();
    for (seconds, complaint) in [("1", "cpu controller"), ("soon", "SECONDS must be a number")] {
        let output =
            support::command(env!("CARGO_BIN_EXE_example-quota")).arg(seconds).arg(plain.path()).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }
    assert_eq!(fs::read_dir(plain.path()).unwrap().count(), 0);
}

#[test]
fn more_procs_waits_for_every_request() {
    let output = output_of(support::command(env!("CARGO_BIN_EXE_example-more-procs")).args(["2", "1"]));
    let table = &tables(&output)[0];
    assert_eq!(column(table, 0), ["1", "4", "8", "16", "32"]);
    let lone_client: u32 = table[0][2].trim_end_matches(" ms").parse().unwrap();
    assert!(lone_client >= 2 * 50, "{output}");
}

#[test]
fn switching_hears_every_greeting_and_every_panic() {
    let output = output_of(support::command(env!("CARGO_BIN_EXE_example-switching")).arg("1"));
    let [greeters, panics] = &tables(&output)[..] else { panic!("{output}") };
    let counts = column(greeters, 1).into_iter().map(|order| ['A', 'B', 'C'].map(|name| order.matches(name).count()));
    assert_eq!(counts.collect::<Vec<_>>(), [[3; 3]; 3], "{output}");
    assert_eq!(column(panics, 4), ["1"; 5], "{output}");
}
