//! Child processes that a [`Context`] kills, like Go's `exec.CommandContext`, on the types of [`std::process`].
//!
//! A task that waits for a child, or for its output, is parked and holds no thread, with or without
//! [`park_blocking_calls!`](crate::park_blocking_calls).
//!
//! ```
//! use runtime::{context::Context, process::CommandExt};
//! use std::{io::ErrorKind, process::Command, time::Duration};
//!
//! let output = Command::new("echo").arg("hello").output_context(&Context::background())?;
//! assert_eq!(output.stdout, b"hello\n");
//!
//! let ctx = Context::background().with_timeout(Duration::from_millis(5));
//! let error = Command::new("sleep").arg("60").status_context(&ctx).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::TimedOut);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Once the context is done, the child gets `SIGKILL` and is reaped, and the call fails with the context's
//! [error](crate::context::Error). The child's own children get no signal. [`Context::cancel_io`] has no effect on these calls.

// Each module uses only those above it.
mod exit;
mod output;

mod command;

use crate::context::Context;
use std::io;
use std::process::{Child, Command, ExitStatus, Output};

/// Runs a [`Command`] under a context. If that is done already, no process starts.
pub trait CommandExt: sealed::Sealed {
    /// As [`Command::status`]. Output to a [`piped`](std::process::Stdio::piped) stream is discarded.
    ///
    /// # Errors
    /// If the process cannot be started or waited for, or the [context's](crate::context::Error).
    fn status_context(&mut self, context: &Context) -> io::Result<ExitStatus>;

    /// As [`Command::output`]. The context also ends the wait for a pipe that the child has passed on to its own children.
    ///
    /// A stream that has not been configured is set to `piped`, or for stdin to `null`, and stays so in `self`.
    ///
    /// # Errors
    /// If the process cannot be started, read from or waited for, or the [context's](crate::context::Error).
    fn output_context(&mut self, context: &Context) -> io::Result<Output>;
}

/// Waits for a [`Child`] under a context.
pub trait ChildExt: sealed::Sealed {
    /// As [`Child::wait`]. If the child has exited, this returns its status even if the context is done.
    ///
    /// # Errors
    /// If the child cannot be waited for, or the [context's](crate::context::Error); `wait` then returns the status at once.
    /// If the child may not be killed, it still runs, and the error is that of [`Child::kill`].
    fn wait_context(&mut self, context: &Context) -> io::Result<ExitStatus>;
}

impl CommandExt for Command {
    fn status_context(&mut self, context: &Context) -> io::Result<ExitStatus> {
        command::run_for_status(self, context)
    }

    fn output_context(&mut self, context: &Context) -> io::Result<Output> {
        command::run_for_output(self, context)
    }
}

impl ChildExt for Child {
    fn wait_context(&mut self, context: &Context) -> io::Result<ExitStatus> {
        drop(self.stdin.take());
        exit::wait_or_kill(self, context, exit::wait_for_exit)
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for std::process::Command {}
    impl Sealed for std::process::Child {}
}
