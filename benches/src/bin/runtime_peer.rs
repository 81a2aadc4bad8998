//! The workloads on this runtime. See the `harness` crate for usage.

use harness::Args;
use harness::catalog::THREAD_SUFFIX;

fn main() {
    let args = Args::parse();
    let workload = args.workload;
    runtime::set_max_procs(args.procs);
    args.measure(|n, result| match workload.strip_suffix(THREAD_SUFFIX) {
        Some(feature) => drop(std::thread::spawn(move || result.send(workloads::run(feature, n)).unwrap())),
        None => runtime::go(move || result.send(workloads::run(workload, n)).unwrap()),
    })
}
