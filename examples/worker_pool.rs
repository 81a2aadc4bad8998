//! A pool of workers that stops early on the first failure, or at its timeout.
//!
//! ```sh
//! cargo run --example worker_pool             # finishes
//! cargo run --example worker_pool -- 3 x 5    # fails on "x", and cancels the rest
//! cargo run --example worker_pool -- 3 9000   # times out
//! ```

use runtime::context::Context;
use runtime::sync::ErrGroup;
use runtime::{chan, select, time};
use std::process::ExitCode;
use std::time::Duration;

type Error = Box<dyn std::error::Error + Send + Sync>;

const WORKER_COUNT: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(2);

#[runtime::main]
fn main() -> ExitCode {
    let mut jobs: Vec<String> = std::env::args().skip(1).collect();
    if jobs.is_empty() {
        jobs = (1..=12).map(|number| (number * 5).to_string()).collect();
    }
    match run_pool(&Context::background().with_timeout(TIMEOUT), jobs) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("stopped: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Prints each result as it comes. No task is left when this returns.
fn run_pool(ctx: &Context, jobs: Vec<String>) -> Result<(), Error> {
    let group = ErrGroup::with_context(ctx);
    let (job_sender, job_receiver) = chan::bounded(0);
    let (result_sender, results) = chan::bounded(WORKER_COUNT);

    for _ in 0..WORKER_COUNT {
        let (ctx, jobs, results) = (group.context(), job_receiver.clone(), result_sender.clone());
        group.go(move || {
            for job in jobs {
                results.send(run_job(&ctx, job)?)?;
            }
            Ok(())
        });
    }
    // Now `results` closes when the last worker ends.
    drop(result_sender);

    // The producer's exit closes the job channel, which ends the workers that are idle.
    let ctx = group.context();
    group.go(move || {
        for job in jobs {
            select! {
                send(job_sender, job) -> sent => sent?,
                recv(ctx.done()) -> _ => return Err(get_context_error(&ctx)),
            }
        }
        Ok(())
    });

    for result in results {
        println!("{result}");
    }
    group.wait()
}

/// Simulates a slow call: a job is a number of milliseconds to take.
fn run_job(ctx: &Context, job: String) -> Result<String, Error> {
    let millis: u64 = job.trim().parse().map_err(|error| format!("job {job:?}: {error}"))?;
    select! {
        recv(time::after(Duration::from_millis(millis))) -> _ => Ok(format!("finished a job of {millis} ms")),
        recv(ctx.done()) -> _ => Err(get_context_error(ctx)),
    }
}

fn get_context_error(ctx: &Context) -> Error {
    ctx.err().expect("a context that is done has an error").into()
}
