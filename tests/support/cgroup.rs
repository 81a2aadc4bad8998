//! A real cgroup for the child process of a test or of the `quota` experiment.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use crate::journal::{self, Role, Step};
use crate::{print_uncaptured, skip};

const PERIOD_MICROS: f64 = 100_000.0;

/// A new cgroup below the test's own, v1 or v2, removed on drop. Only the test's children ever join it.
///
/// Make it outside the child's body. The body may use it, to change its own quota.
///
/// ```ignore
/// let Some(cgroup) = ChildCgroup::new() else { return };
/// cgroup.set_quota(Some(1.0));
/// Child::new().cgroup(&cgroup).run(|| cgroup.set_quota(None));
/// ```
pub struct ChildCgroup {
    directory: PathBuf,
}

impl ChildCgroup {
    /// In `cgroup.procs`, the process that writes it.
    const CURRENT_PROCESS: &[u8] = b"0";

    /// Creates the cgroup, with no quota. Where that is not allowed, calls [`skip`] and returns `None`.
    #[track_caller]
    pub fn new() -> Option<Self> {
        let step = Step::next();
        if journal::get_role() != Role::Parent {
            let directory = step.read_record("cgroup");
            return (!directory.is_empty()).then(|| Self { directory: directory.into() });
        }
        let cgroup = Self::create(None).inspect_err(|error| skip(&format!("cannot make a CPU cgroup: {error}"))).ok();
        step.record("cgroup", &cgroup.as_ref().map(|own| own.directory.to_string_lossy()).unwrap_or_default());
        cgroup
    }

    /// Creates the cgroup for a program that is not a test, below `parent` or else below the caller's own.
    pub fn create(parent: Option<PathBuf>) -> io::Result<Self> {
        let parent = parent.map_or_else(find_own_directory, Ok)?;
        let directory = tempfile::Builder::new().prefix("gmp-runtime-test-").tempdir_in(parent)?.keep();
        let cgroup = Self { directory };
        if !cgroup.is_v1() && !cgroup.directory.join("cpu.max").exists() {
            return Err(io::Error::other("this cgroup does not pass the cpu controller on to its children"));
        }
        Ok(cgroup)
    }

    /// The cgroup's directory.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Sets the quota in CPUs, or removes it.
    pub fn set_quota(&self, cpus: Option<f64>) {
        if journal::get_role() == Role::Replaying {
            return;
        }
        let (file, unlimited) = if self.is_v1() { ("cpu.cfs_quota_us", "-1") } else { ("cpu.max", "max") };
        // A new cgroup has the kernel's default period, and writing only a quota keeps it.
        let quota = cpus.map_or(unlimited.to_owned(), |cpus| (cpus * PERIOD_MICROS).round().to_string());
        fs::write(self.directory.join(file), quota).expect("set the cgroup's quota");
    }

    /// Moves the calling child process here, to test a move at run time.
    pub fn enter(&self) {
        assert!(journal::get_role() == Role::Body, "only a child's body may enter a cgroup");
        self.open_procs_file().write_all(Self::CURRENT_PROCESS).expect("enter the cgroup");
    }

    /// Makes `command` start its process here.
    pub fn admit(&self, command: &mut Command) {
        let mut members = self.open_procs_file();
        // SAFETY: the hook makes one `write` on an open file, and neither allocates nor locks.
        unsafe { command.pre_exec(move || members.write_all(Self::CURRENT_PROCESS)) };
    }

    fn open_procs_file(&self) -> File {
        File::options().write(true).open(self.directory.join("cgroup.procs")).expect("open cgroup.procs")
    }

    fn is_v1(&self) -> bool {
        self.directory.join("cpu.cfs_quota_us").exists()
    }
}

impl Drop for ChildCgroup {
    fn drop(&mut self) {
        if journal::get_role() == Role::Parent
            && let Err(error) = fs::remove_dir(&self.directory)
        {
            print_uncaptured(&format!("cannot remove {}: {error}", self.directory.display()));
        }
    }
}

/// This process's CPU cgroup, found without the code under test: the usual directory that lists it as a member.
fn find_own_directory() -> io::Result<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup")?;
    let paths = || membership.lines().filter_map(|line| line.splitn(3, ':').nth(2)).chain([""]);
    let pid = process::id().to_string();
    ["/sys/fs/cgroup/cpu", "/sys/fs/cgroup"]
        .into_iter()
        .flat_map(|mount| paths().map(move |path| PathBuf::from(format!("{mount}{path}"))))
        .find(|own| fs::read_to_string(own.join("cgroup.procs")).is_ok_and(|all| all.lines().any(|line| line == pid)))
        .ok_or_else(|| io::Error::other("this process's cgroup is not under /sys/fs/cgroup"))
}
