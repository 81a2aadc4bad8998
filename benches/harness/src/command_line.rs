//! A peer's command line, and its watchdog.

use std::process::exit;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use crate::catalog::{ROWS, Row, Size};
use crate::{get_cpu_time, millis};

/// `WORKLOAD PROCS N`.
pub struct Args {
    pub workload: &'static str,
    pub procs: usize,
    pub n: usize,
    row: &'static Row,
}

impl Args {
    /// Also makes a panic in any task end the process with status 1.
    pub fn parse() -> Args {
        std::panic::set_hook(Box::new(|info| {
            eprintln!("{info}");
            exit(1)
        }));
        let args: Vec<String> = std::env::args().skip(1).collect();
        let [workload, procs, n] = &args[..] else { panic!("usage: PROG WORKLOAD PROCS N") };
        let row = ROWS
            .iter()
            .find(|row| row.workload == *workload)
            .unwrap_or_else(|| panic!("unknown workload {workload:?}"));
        let (procs, n): (usize, usize) =
            (procs.parse().expect("PROCS must be an integer"), n.parse().expect("N must be an integer"));
        assert!(procs > 0 && n > 0, "PROCS = {procs} and N = {n} must be at least 1");
        assert!(
            !matches!(row.size, Size::PowerOfTen(_)) || 10usize.pow(n.ilog10()) == n,
            "N = {n} must be a power of 10"
        );
        Args { workload: &row.workload, procs, n, row }
    }

    /// Runs the warm-up and the measured round. `start(n, result)` must begin a round on the runtime under test and
    /// return; this thread only waits for the result.
    pub fn measure(&self, start: impl Fn(usize, Sender<f64>)) -> ! {
        let round = |n: usize| {
            let (tx, rx) = channel();
            start(n, tx);
            wait_for_result(rx)
        };
        self.row.size.warm_up(self.n).map(round);
        println!("{} {:.3} {}", self.workload, round(self.n), self.row.unit);
        exit(0)
    }
}

/// Ends a peer that cannot run `workload`.
pub fn exit_not_applicable(workload: &str, reason: &str) -> ! {
    println!("{workload} n/a {reason}");
    exit(0)
}

/// Panics after 5 s with under 2% CPU use, so that a slow round is not reported as hung, or after the timeout.
fn wait_for_result(result: Receiver<f64>) -> f64 {
    /// A million tasks with `mprotect` guards can take over two minutes to start and end.
    const TIMEOUT_SECONDS: u32 = 300;
    let mut idle_seconds = 0;
    for _ in 0..TIMEOUT_SECONDS {
        let before = get_cpu_time();
        if let Ok(value) = result.recv_timeout(Duration::from_secs(1)) {
            return value;
        }
        idle_seconds = if get_cpu_time() - before < millis(20) { idle_seconds + 1 } else { 0 };
        assert!(idle_seconds < 5, "the round stalled for {idle_seconds} s");
    }
    panic!("the round exceeded its timeout of {TIMEOUT_SECONDS} s")
}
