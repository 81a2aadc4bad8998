//! `#[runtime::test]`. A test that has to fail is an ignored *scenario*, which another test runs in a child process.

mod dumps;
mod failures;
mod leftovers;
mod output;
mod retry;
mod std_waits;
mod virtual_time;

use std::fmt;

/// What the test harness printed for some scenarios, which ran in parallel in one process.
struct Report {
    stdout: String,
    stderr: String,
}

impl Report {
    /// Runs the ignored tests whose name contains `filter`.
    fn collect(filter: &str, arguments: &[&str]) -> Report {
        let mut command = support::command(std::env::current_exe().unwrap());
        command.args([filter, "--ignored"]).args(arguments).env("RUST_TEST_THREADS", "32");
        let output = command.env_remove("RUST_TEST_NOCAPTURE").env("RUST_BACKTRACE", "0").output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let report = Report { stdout, stderr };
        assert!(report.stdout.contains("\ntest result: "), "the harness printed no summary: {report}");
        report
    }

    /// The captured output of the scenario `name`.
    #[track_caller]
    fn get_output(&self, name: &str) -> &str {
        let (_, rest) = self.stdout.split_once(&format!("::{name} stdout ----\n")).unwrap_or_else(|| panic!("{self}"));
        ["\n---- ", "\nfailures:\n", "\nsuccesses:\n"].iter().fold(rest, |text, end| text.split(end).next().unwrap())
    }

    #[track_caller]
    fn assert_passed(&self, name: &str) {
        assert!(self.stdout.contains(&format!("::{name} ... ok\n")), "{name} did not pass: {self}");
    }

    /// Returns its output.
    #[track_caller]
    fn assert_failed(&self, name: &str, expected_texts: &[&str]) -> &str {
        assert!(self.stdout.contains(&format!("::{name} ... FAILED\n")), "{name} did not fail: {self}");
        let output = self.get_output(name);
        for text in expected_texts {
            assert!(output.contains(text), "the output of {name} lacks {text:?}: {output}");
        }
        output
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{}\n--- stderr ---\n{}", self.stdout, self.stderr)
    }
}

#[test]
fn manual_shows_the_retry_test() {
    assert!(include_str!("../../docs/testing.md").contains(include_str!("retry.rs")));
}

fn wait_forever() {
    _ = runtime::chan::never::<()>().recv();
}

fn go_named(name: &str, f: impl FnOnce() + Send + 'static) {
    runtime::Builder::new().name(name).go(f).unwrap();
}
