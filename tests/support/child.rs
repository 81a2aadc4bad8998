//! Runs part of a test in a child process.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{self, AssertUnwindSafe};
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fmt, thread};

use crate::journal::{self, Role, Step};
use crate::{ChildCgroup, SKIP_PREFIX, holds_within, print_uncaptured};

/// Printed on both streams, to separate the test harness's output from the body's.
const BODY_START_MARKER: &str = "--- the child's body starts ---\n";

/// A command for a program built for the target under test, started through `CARGO_TARGET_<TRIPLE>_RUNNER` if set.
///
/// It inherits `RUNTIME_DEBUG`, so that the whole suite can run on a fallback, but none of the runtime's other variables.
/// It dumps no core, and is killed if the thread that started it ends.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let libc = if cfg!(target_env = "musl") { "MUSL" } else { "GNU" };
    let runner = format!("CARGO_TARGET_{}_UNKNOWN_LINUX_{libc}_RUNNER", env::consts::ARCH.to_uppercase());
    let runner = env::var(runner).unwrap_or_default();
    let mut words = runner.split_whitespace().map(OsStr::new).chain([program.as_ref()]);
    let mut command = Command::new(words.next().expect("the iterator ends with `program`"));
    command.args(words).env_remove("RUNTIME_MAX_PROCS").env_remove("GOMAXPROCS").env_remove("RUNTIME_TRACE");
    // SAFETY: the hook makes two system calls with valid arguments, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
    command
}

/// A child process that will run a closure of the current test. Use it on the thread of a plain `#[test]`.
#[must_use = "nothing runs until `run` or `output`"]
pub struct Child {
    command: Command,
    debug: String,
    timeout: Duration,
}

/// How a child ended, and what its body printed.
#[derive(Debug)]
pub struct Output {
    /// 0 if the body returned, 101 if it panicked, or however else it ended the process.
    pub status: ExitStatus,
    /// The body's standard output.
    pub stdout: String,
    /// The body's standard error.
    pub stderr: String,
    /// Whether the body returned, rather than ending the process itself.
    pub returned: bool,
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- child's stdout ---\n{}\n--- child's stderr ---\n{}", self.status, self.stdout, self.stderr)
    }
}

impl Default for Child {
    fn default() -> Self {
        Self::new()
    }
}

impl Child {
    /// A child with the default P count and a timeout of 60 seconds.
    pub fn new() -> Self {
        let mut command = command(env::current_exe().expect("find the test binary"));
        command.arg(thread::current().name().expect("a child must be started on the test's own thread"));
        command.args(["--exact", "--include-ignored", "--nocapture", "--test-threads=1"]);
        Self { command, debug: env::var("RUNTIME_DEBUG").unwrap_or_default(), timeout: Duration::from_secs(60) }
    }

    /// Sets the P count, through `RUNTIME_MAX_PROCS`.
    pub fn procs(self, count: usize) -> Self {
        self.env("RUNTIME_MAX_PROCS", count.to_string())
    }

    /// Adds `key=value,…` to the inherited `RUNTIME_DEBUG`. Where both set a key, `settings` takes precedence.
    pub fn debug(mut self, settings: &str) -> Self {
        self.debug = if self.debug.is_empty() { settings.to_owned() } else { format!("{},{settings}", self.debug) };
        self.command.env("RUNTIME_DEBUG", &self.debug);
        self
    }

    /// Sets a variable. `RUNTIME_DEBUG` is merged, as by [`debug`](Self::debug).
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        if name == "RUNTIME_DEBUG" {
            return self.debug(&value.as_ref().to_string_lossy());
        }
        self.command.env(name, value);
        self
    }

    /// Sets the time after which the child is killed and the test fails.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Starts the child with the signals of `mask` blocked.
    pub fn block_signals(mut self, mask: nix::sys::signal::SigSet) -> Self {
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { self.command.pre_exec(move || Ok(mask.thread_block()?)) };
        self
    }

    /// Starts the child inside `cgroup`.
    pub fn cgroup(mut self, cgroup: &ChildCgroup) -> Self {
        cgroup.admit(&mut self.command);
        self
    }

    /// Runs `body` in the child, and fails unless it returns.
    #[track_caller]
    pub fn run(self, body: impl FnOnce()) {
        let settings = self.format_settings();
        let output = self.output(body);
        assert!(output.returned && output.status.success(), "the child{settings} did not run to its end: {output}");
        print!("{}", output.stdout);
        eprint!("{}", output.stderr);
    }

    /// Runs `body` in the child, however it ends. Fails if the child times out or never reaches `body`.
    #[track_caller]
    pub fn output(mut self, body: impl FnOnce()) -> Output {
        let step = Step::next();
        let ended_in_time = match journal::get_role() {
            Role::Body => run_body(&step, body),
            Role::Replaying => true,
            Role::Parent => self.start_and_wait(&step),
        };
        let mut output = Output {
            status: ExitStatus::from_raw(step.read_record("status").parse().expect("a wait status")),
            stdout: step.read_record("stdout"),
            stderr: step.read_record("stderr"),
            returned: step.get_path("returned").exists(),
        };
        assert!(ended_in_time, "the child{} was killed after {:?}: {output}", self.format_settings(), self.timeout);
        let (Some((_, stdout)), Some((_, stderr))) =
            (output.stdout.split_once(BODY_START_MARKER), output.stderr.split_once(BODY_START_MARKER))
        else {
            panic!("the child{} never reached its body: {output}", self.format_settings());
        };
        (output.stdout, output.stderr) = (stdout.to_owned(), stderr.to_owned());
        output.stderr.lines().filter(|line| line.starts_with(SKIP_PREFIX)).for_each(print_uncaptured);
        output
    }

    /// Records the child's output and status, and returns whether it ended in time.
    fn start_and_wait(&mut self, step: &Step) -> bool {
        let stream = |name: &str| File::create(step.get_path(name)).expect("make a file for the child's output");
        step.assign_to(&mut self.command);
        self.command.stdin(Stdio::null()).stdout(stream("stdout")).stderr(stream("stderr"));
        let mut child = self.command.spawn().expect("start the child");
        let ended_in_time = holds_within(self.timeout, || child.try_wait().expect("poll the child").is_some());
        if !ended_in_time {
            child.kill().expect("kill the child");
        }
        step.record("status", &child.wait().expect("wait for the child").into_raw().to_string());
        ended_in_time
    }

    /// Formats the runtime's variables, which distinguish the children of a test.
    fn format_settings(&self) -> String {
        let variables = self.command.get_envs().filter_map(|(name, value)| Some((name.to_str()?, value?)));
        let runtime_variables = variables.filter(|(name, _)| name.starts_with("RUNTIME_") || *name == "GOMAXPROCS");
        runtime_variables.map(|(name, value)| format!(" [{name}={}]", value.display())).collect()
    }
}

fn run_body(step: &Step, body: impl FnOnce()) -> ! {
    io::stdout().write_all(BODY_START_MARKER.as_bytes()).expect("write to stdout");
    io::stderr().write_all(BODY_START_MARKER.as_bytes()).expect("write to stderr");
    if panic::catch_unwind(AssertUnwindSafe(body)).is_err() {
        process::exit(101);
    }
    step.record("returned", "");
    process::exit(0)
}
