//! Lets a child process replay its test up to the call that started it.
//!
//! A test's steps (starting a child, making a cgroup) are numbered in order. The parent performs each and leaves the
//! result in a directory. A child reads the results of the steps before its own, and performs none of them.

use std::cell::{Cell, LazyCell};
use std::env;
use std::panic::Location;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

const DIRECTORY_VARIABLE: &str = "SUPPORT_JOURNAL";
const STEP_VARIABLE: &str = "SUPPORT_STEP";

static IN_BODY: AtomicBool = AtomicBool::new(false);

// Each test has a thread of its own.
thread_local! {
    static STEP_COUNT: Cell<usize> = const { Cell::new(0) };
    static DIRECTORY: LazyCell<TempDir> = LazyCell::new(|| TempDir::new().expect("make a temporary directory"));
}

/// This process's part in the test.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Parent,
    /// A child that has not reached its body yet.
    Replaying,
    /// A child that has reached its body.
    Body,
}

pub(crate) fn get_role() -> Role {
    match env::var_os(STEP_VARIABLE) {
        None => Role::Parent,
        Some(_) if IN_BODY.load(Ordering::Relaxed) => Role::Body,
        Some(_) => Role::Replaying,
    }
}

pub(crate) struct Step {
    /// The step's number and call site, so that a child which diverges from its parent matches nothing.
    name: String,
    directory: PathBuf,
}

impl Step {
    /// Takes the test's next step. If this process was started for that step, its role becomes [`Role::Body`].
    #[track_caller]
    pub(crate) fn next() -> Self {
        assert!(get_role() != Role::Body, "children and cgroups must be made outside a child's body");
        let number = STEP_COUNT.replace(STEP_COUNT.get() + 1);
        let name = format!("step-{number}-line-{}", Location::caller().line());
        if env::var(STEP_VARIABLE).is_ok_and(|own| own == name) {
            IN_BODY.store(true, Ordering::Relaxed);
        }
        let directory = env::var_os(DIRECTORY_VARIABLE).map(PathBuf::from);
        Self { name, directory: directory.unwrap_or_else(|| DIRECTORY.with(|own| own.path().to_owned())) }
    }

    /// Returns the path of the file that holds `result`.
    pub(crate) fn get_path(&self, result: &str) -> PathBuf {
        self.directory.join(&self.name).with_extension(result)
    }

    pub(crate) fn record(&self, result: &str, contents: &str) {
        std::fs::write(self.get_path(result), contents).expect("write to the journal");
    }

    pub(crate) fn read_record(&self, result: &str) -> String {
        let contents = std::fs::read(self.get_path(result)).expect("the child must take the same steps as its parent");
        String::from_utf8_lossy(&contents).into_owned()
    }

    /// Makes `command` the child that runs this step's body.
    pub(crate) fn assign_to(&self, command: &mut Command) {
        command.env(DIRECTORY_VARIABLE, &self.directory).env(STEP_VARIABLE, &self.name);
    }
}
