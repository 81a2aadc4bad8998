//! The `blocking` group in tasks, under `park_blocking_calls!`. `runtime_peer` runs the same group on OS threads.

use harness::Args;
use workloads::blocking;

runtime::park_blocking_calls!();

fn main() {
    let args = Args::parse();
    let workload = args.workload;
    runtime::set_max_procs(args.procs);
    let run = move |n| blocking::run(workload, n, blocking::run_in_tasks).expect("unknown workload");
    args.measure(|n, result| runtime::go(move || result.send(run(n)).unwrap()))
}
