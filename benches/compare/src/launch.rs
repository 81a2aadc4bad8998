//! Builds the peers and runs them.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use harness::catalog::{Group, Peer, Row, SERVICE_PREFIX};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::{Result, Sample, counts, http};

/// The `benches` directory.
pub const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const THIS_THREAD: Pid = Pid::from_raw(0);

pub struct Launcher {
    /// Cargo's target directory.
    target: PathBuf,
    built: BTreeSet<Peer>,
    /// The CPUs that this process may run on.
    cpus: Vec<usize>,
}

impl Launcher {
    /// Builds the selected peers that `rows` need, and drops the rows that cannot run here.
    pub fn build(rows: &mut Vec<&Row>, is_selected: impl Fn(Peer) -> bool) -> Result<Launcher> {
        rows.retain(|row| http::list_tools(&row.workload).iter().all(|tool| is_installed(tool, &row.workload)));
        if rows.iter().any(|row| row.group == Group::Counts)
            && !counts::TOOLS.iter().all(|tool| is_installed(tool, "counts"))
        {
            rows.retain(|row| row.group != Group::Counts);
        }
        let target =
            env::current_exe()?.ancestors().nth(2).ok_or("the executable is not in a target directory")?.to_owned();
        let mut built: BTreeSet<Peer> = list_peers(rows).filter(|&peer| is_selected(peer)).collect();
        if built.contains(&Peer::Go) && !is_installed("go", "Go") {
            built.remove(&Peer::Go);
        }
        let mut programs: BTreeSet<Program> = BTreeSet::new();
        for row in rows.iter() {
            programs
                .extend(list_peers(&[row]).filter(|peer| built.contains(peer)).map(|peer| Program::select(peer, row)));
            programs.extend(is_service(row).then_some(BACKEND));
        }
        for program in programs {
            program.build(&target)?;
        }
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
        Ok(Launcher { target, built, cpus })
    }

    /// Returns the peers that will run any of `rows`, the runtime first.
    pub fn list_peers(&self, rows: &[&Row]) -> Vec<Peer> {
        self.built.iter().copied().filter(|&peer| list_peers(rows).any(|other| other == peer)).collect()
    }

    pub fn get_program_path(&self, peer: Peer, row: &Row) -> PathBuf {
        Program::select(peer, row).get_path(&self.target)
    }

    /// Returns no sample if the workload does not apply to `peer`.
    pub fn run(&self, peer: Peer, row: &Row, procs: usize, n: usize) -> Result<Vec<Sample>> {
        let mut command = Command::new(self.get_program_path(peer, row));
        // On one CPU, a figure in cores could not exceed 1.
        if procs == 1 && row.unit != "cores" {
            pin_to_cpus(&mut command, &self.cpus[..1])?;
        }
        if row.group == Group::Http {
            command.envs(
                ["RUNTIME_MAX_PROCS", "GOMAXPROCS", "TOKIO_WORKER_THREADS"].map(|name| (name, procs.to_string())),
            );
            let backend = BACKEND.get_path(&self.target);
            let create_command = |program: &str| self.create_load_command(program, procs);
            return http::measure(&row.workload, n, command, &backend.to_string_lossy(), &create_command);
        }
        let trace = self.target.join("trace.json");
        command.args([&row.workload, &procs.to_string(), &n.to_string()]);
        match peer {
            Peer::NoPreempt => command.env("RUNTIME_DEBUG", "asyncpreemptoff=1"),
            Peer::NoGuards => command.env("RUNTIME_DEBUG", "guardregions=0"),
            Peer::Mprotect => command.env("RUNTIME_DEBUG", "guardregions=0,userfaultfd=0"),
            Peer::Traced => command.env("RUNTIME_TRACE", &trace),
            _ => &mut command,
        };
        let output = capture_output(&mut command)?;
        if peer == Peer::Traced {
            fs::remove_file(trace).map_err(|error| format!("no trace was written: {error}"))?;
        }
        match output.split_whitespace().collect::<Vec<&str>>()[..] {
            [_, "n/a", _] => Ok(Vec::new()),
            [name, value, unit] if unit == row.unit => {
                Ok(vec![Sample { name: name.to_owned(), value: value.parse()?, unit: unit.to_owned() }])
            }
            _ => Err(format!("unexpected output {output:?}").into()),
        }
    }

    /// Returns a command whose affinity excludes a pinned server's CPU.
    fn create_load_command(&self, program: &str, procs: usize) -> Result<Command> {
        let mut command = Command::new(program);
        if procs == 1 && self.cpus.len() > 1 {
            pin_to_cpus(&mut command, &self.cpus[1..])?;
        }
        Ok(command)
    }
}

fn list_peers<'a>(rows: &'a [&Row]) -> impl Iterator<Item = Peer> + 'a {
    rows.iter().flat_map(|row| row.peers).copied().chain([Peer::Runtime])
}

fn is_service(row: &Row) -> bool {
    row.group == Group::Http && row.workload.starts_with(SERVICE_PREFIX)
}

/// What every service calls.
const BACKEND: Program = Program("tokio_http");

/// An executable, by its name in `target/release`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Program(&'static str);

impl Program {
    fn select(peer: Peer, row: &Row) -> Program {
        Program(match peer {
            Peer::Runtime if is_service(row) => "service",
            Peer::Go if is_service(row) => "go_service",
            Peer::Tokio if is_service(row) => "tokio_service",
            Peer::Runtime if row.group == Group::Http => "http_server",
            Peer::Go if row.group == Group::Http => "go_http",
            Peer::Tokio if row.group == Group::Http => "tokio_http",
            Peer::Runtime if row.group == Group::Blocking => "runtime_blocking_peer",
            Peer::Runtime | Peer::OsThreads | Peer::NoPreempt | Peer::NoGuards | Peer::Mprotect | Peer::Traced => {
                "runtime_peer"
            }
            Peer::Go => "go_peer",
            Peer::Tokio => "tokio_peer",
            Peer::May => "may_peer",
            Peer::Epoll => "epoll_floor",
        })
    }

    fn get_path(self, target_directory: &Path) -> PathBuf {
        target_directory.join("release").join(self.0)
    }

    fn build(self, target_directory: &Path) -> Result<()> {
        let Program(name) = self;
        eprintln!("Building {name}");
        let mut command;
        if let Some(suffix) = name.strip_prefix("go_") {
            command = Command::new("go");
            command.args(["build", "-C", "go", "-buildvcs=false", "-o"]).arg(self.get_path(target_directory));
            command.arg(if suffix == "peer" { ".".to_owned() } else { format!("./{suffix}") });
        } else {
            let package = match name {
                "http_server" | "service" => "--manifest-path=../examples/http/Cargo.toml",
                "tokio_http" | "tokio_service" => "--package=http_peers",
                _ if name.starts_with("runtime_") => "--package=gmp-runtime-benches",
                _ => "--package=peers",
            };
            command = Command::new(env!("CARGO"));
            command.args(["build", "--quiet", "--release", package, "--bin", name]);
            command.arg("--target-dir").arg(target_directory);
        }
        capture_output(command.current_dir(WORKSPACE)).map_err(|error| format!("cannot build {name}: {error}"))?;
        Ok(())
    }
}

/// If `program` is missing, prints that `dependent` is skipped.
fn is_installed(program: &str, dependent: &str) -> bool {
    let is_missing = Command::new(program).arg("-h").output().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    if is_missing {
        println!("Skipping {dependent}: `{program}` is not on PATH.");
    }
    !is_missing
}

fn pin_to_cpus(command: &mut Command, cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(THIS_THREAD, &set)?)) };
    Ok(())
}

pub fn capture_output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(output.status.to_string().into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
