//! Starting a command, and running it to its end.

use super::exit::{race, wait_for_exit, wait_or_kill};
use super::output::{Retention, read_pipes};
use crate::context::Context;
use crate::io::CancelScope;
use crate::spawn::{blocking, go};
use crate::sync::Semaphore;
use crate::tuning::MAX_CONCURRENT_PROCESS_SPAWNS;
use std::io;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

static SPAWN_PERMITS: Semaphore = Semaphore::new(MAX_CONCURRENT_PROCESS_SPAWNS);

pub(super) fn run_for_status(command: &mut Command, context: &Context) -> io::Result<ExitStatus> {
    run_command(command, context, async |child| {
        let output = read_pipes(child, Retention::Discard)?;
        let discard_output = async {
            output.await?;
            std::future::pending().await
        };
        race(wait_for_exit(child), discard_output).await
    })
}

pub(super) fn run_for_output(command: &mut Command, context: &Context) -> io::Result<Output> {
    set_output_defaults(command);
    run_command(command, context, async |child| {
        let [stdout, stderr] = read_pipes(child, Retention::Keep)?.await?;
        Ok(Output { status: wait_for_exit(child).await?, stdout, stderr })
    })
}

/// Gives each stream that has not been configured the default of [`Command::output`].
fn set_output_defaults(command: &mut Command) {
    // `Command` has no getters for its streams. Its debug output has a field for each configured one, and escapes line breaks.
    let description = format!("{command:#?}");
    if !description.contains("\n    stdin: Some(") {
        command.stdin(Stdio::null());
    }
    if !description.contains("\n    stdout: Some(") {
        command.stdout(Stdio::piped());
    }
    if !description.contains("\n    stderr: Some(") {
        command.stderr(Stdio::piped());
    }
}

fn run_command<T>(
    command: &mut Command,
    context: &Context,
    wait: impl AsyncFnOnce(&mut Child) -> io::Result<T>,
) -> io::Result<T> {
    let permit = SPAWN_PERMITS.acquire_context(context)?;
    if let Some(error) = context.err() {
        return Err(error.into());
    }
    let mut child = CancelScope::run_outside(|| blocking(|| command.spawn()))?;
    drop(permit);
    drop(child.stdin.take());
    let result = wait_or_kill(&mut child, context, wait);
    if result.is_err() && matches!(child.try_wait(), Ok(None)) {
        // It may not be killed, as after it has changed its user.
        go(move || _ = crate::future::block_on(wait_for_exit(&mut child)));
    }
    result
}
