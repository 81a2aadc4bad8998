//! A few milliseconds in which tasks are stolen and a blocked thread loses its P. Open the file in Perfetto.
//!
//! ```text
//! RUNTIME_TRACE=trace.json cargo run --example timeline
//! ```

use runtime::{Builder, JoinHandle};
use std::time::{Duration, Instant};

fn spawn_named(name: &str, body: fn()) -> JoinHandle<()> {
    Builder::new().name(name).spawn(body).expect("a default stack")
}

fn compute() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(700) {}
}

/// The runtime is not told that this blocks.
fn read_disk() {
    std::thread::sleep(Duration::from_millis(4));
    compute();
}

#[runtime::main(max_procs = 2)]
fn main() {
    let tasks =
        Vec::from_iter(["parse", "index", "encode"].repeat(7).into_iter().map(|name| spawn_named(name, compute)));
    // The newest task runs next, so this one blocks while the others wait.
    spawn_named("read disk", read_disk).join().unwrap();
    tasks.into_iter().for_each(|task| task.join().unwrap());

    let metrics = runtime::metrics();
    println!("steals: {}, hand-offs: {}", metrics.steals, metrics.handoffs);
}
