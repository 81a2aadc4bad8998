//! `runtime::process`. The `interpose` tests include this file, to run it under `park_blocking_calls!`.

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use runtime::context::Context;
use runtime::process::{ChildExt, CommandExt};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt as _, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;

const SHORT_TIMEOUT: Duration = Duration::from_millis(20);

fn create_shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

fn create_sleeper() -> Command {
    let mut command = Command::new("sleep");
    command.arg("100");
    command
}

fn count_descriptors(target: &str) -> usize {
    let links = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
    links.filter(|link| link.to_string_lossy().contains(target)).count()
}

/// Runs `body` as a task in a child process, and asserts that it leaves no process, pipe or pidfd.
#[track_caller]
fn run_without_leaks(body: impl Fn() + Sync) {
    support::Child::new().procs(2).run(|| {
        let pipe_count = runtime::run(|| count_descriptors("pipe"));
        runtime::run(&body);
        assert_eq!(waitpid(None, Some(WaitPidFlag::WNOHANG)), Err(Errno::ECHILD));
        assert_eq!((count_descriptors("pipe"), count_descriptors("pidfd")), (pipe_count, 0));
    });
}

#[test]
fn results_match_std() {
    run_without_leaks(|| {
        let configurations: [fn(&mut Command) -> &mut Command; 5] = [
            |command| command,
            |command| command.stdin(Stdio::piped()),
            |command| command.stdout(Stdio::null()),
            |command| command.stderr(Stdio::null()),
            |command| command.arg("\n    stdout: Some(").env("NAME", "\n    stderr: Some("),
        ];
        let context = Context::background();
        for script in ["cat; echo out; echo error >&2; exit 3", "kill -TERM $$"] {
            for configure in configurations {
                let expected = configure(&mut create_shell(script)).output().unwrap();
                let mut command = create_shell(script);
                assert_eq!(configure(&mut command).output_context(&context).unwrap(), expected);
                assert_eq!(command.output_context(&context).unwrap(), expected);
                assert_eq!(command.status_context(&context).unwrap(), expected.status);
            }
        }
        let mut child = create_shell("cat; exit 4").stdin(Stdio::piped()).spawn().unwrap();
        assert_eq!(child.wait_context(&context).unwrap().code(), Some(4));
        assert_eq!(child.wait_context(&context.with_timeout(Duration::ZERO)).unwrap(), child.wait().unwrap());
        assert_eq!(Command::new("/nonexistent").output_context(&context).unwrap_err().kind(), ErrorKind::NotFound);
    });
}

#[test]
fn full_pipes_do_not_deadlock() {
    run_without_leaks(|| {
        let mut command = create_shell("head -c 300000 /dev/zero >&2; head -c 500000 /dev/zero; echo >&2");
        let output = command.output_context(&Context::background()).unwrap();
        assert_eq!((output.stdout.len(), output.stderr.len()), (500_000, 300_001));
        assert!(command.status_context(&Context::background()).unwrap().success());
    });
}

#[test]
fn done_context_kills_and_reaps() {
    run_without_leaks(|| {
        let create_context = || Context::background().with_timeout(SHORT_TIMEOUT);
        assert_eq!(create_sleeper().status_context(&create_context()).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(create_sleeper().output_context(&create_context()).unwrap_err().kind(), ErrorKind::TimedOut);
        // Its pipe is always ready.
        assert_eq!(Command::new("yes").output_context(&create_context()).unwrap_err().kind(), ErrorKind::TimedOut);

        let (mut child, context) = (create_sleeper().spawn().unwrap(), create_context());
        assert_eq!(context.cancel_io(|| child.wait_context(&context)).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(child.try_wait().unwrap().unwrap().signal(), Some(libc::SIGKILL));
        assert_eq!(Command::new("/nonexistent").status_context(&context).unwrap_err().kind(), ErrorKind::TimedOut);
    });
}

#[test]
fn context_ends_wait_for_pipe_that_grandchild_holds() {
    run_without_leaks(|| {
        let (directory, context) = (tempfile::tempdir().unwrap(), Context::background().with_cancel());
        let path = directory.path().join("group");
        let mut command = create_shell("sleep 100 & echo $$ >\"$0\"");
        command.arg(&path).process_group(0);
        let task_context = context.clone();
        let task = runtime::spawn(move || command.output_context(&task_context));
        let read_group = || fs::read_to_string(&path).ok()?.trim().parse().ok();
        support::wait_until("the grandchild has started", || read_group().is_some());
        assert!(!task.is_finished());
        context.cancel();
        assert_eq!(task.join().unwrap().unwrap_err().kind(), ErrorKind::Other);
        killpg(Pid::from_raw(read_group().unwrap()), Signal::SIGKILL).unwrap();
    });
}

#[test]
fn waiting_for_children_holds_no_thread() {
    const CHILD_COUNT: usize = 500;
    if !support::tasks_migrate() {
        return;
    }
    run_without_leaks(|| {
        if !support::has_descriptors(CHILD_COUNT as u64 + 100) {
            return;
        }
        let context = Context::background().with_cancel();
        runtime::scope(|scope| {
            for _ in 0..CHILD_COUNT {
                scope.spawn(|| {
                    assert_eq!(create_sleeper().status_context(&context).unwrap_err().kind(), ErrorKind::Other)
                });
            }
            let _cancel = std::mem::DropGuard::new(&context, Context::cancel);
            while count_descriptors("pidfd") < CHILD_COUNT {
                runtime::time::sleep(SHORT_TIMEOUT);
            }
            let thread_count = support::thread_count();
            println!("{thread_count} threads");
            assert!(thread_count < 30, "{thread_count} threads");
        });
    });
}

#[test]
fn waiting_needs_no_free_descriptor() {
    run_without_leaks(|| {
        let (reader, writer) = io::pipe().unwrap();
        let mut exiting = create_shell("cat; exit 5").stdin(reader).spawn().unwrap();
        let mut sleeping = create_sleeper().spawn().unwrap();
        let (_, hard_limit) = nix::sys::resource::getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 3, hard_limit).unwrap();
        assert_eq!(File::open("/dev/null").unwrap_err().raw_os_error(), Some(libc::EMFILE));

        runtime::time::after_func(SHORT_TIMEOUT, move || drop(writer));
        assert_eq!(exiting.wait_context(&Context::background()).unwrap().code(), Some(5));
        let context = Context::background().with_timeout(SHORT_TIMEOUT);
        assert_eq!(sleeping.wait_context(&context).unwrap_err().kind(), ErrorKind::TimedOut);
        let error = create_sleeper().output_context(&Context::background()).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EMFILE));
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).unwrap();
    });
}
