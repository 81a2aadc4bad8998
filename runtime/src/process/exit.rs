//! Waiting for a child's exit, and killing it.
//!
//! Only `Child::try_wait` reaps, so until it has returned a status the child's id names no other process.

use crate::context::Context;
use crate::future::block_on;
use crate::io::{AsyncCall, CancelScope, Descriptor, Direction};
use crate::sys::pidfd;
use crate::task::TestContext;
use crate::time::sleep_async;
use crate::tuning::{MAX_CHILD_POLL_INTERVAL, MIN_CHILD_POLL_INTERVAL};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::process::{Child, ExitStatus};
use std::task::Poll;
use std::time::Duration;

/// Runs `wait`, which reaps `child` if it succeeds. If it fails or `context` is done first, kills and reaps `child`.
pub(super) fn wait_or_kill<T>(
    child: &mut Child,
    context: &Context,
    wait: impl AsyncFnOnce(&mut Child) -> io::Result<T>,
) -> io::Result<T> {
    TestContext::get_current_activity().notify(|observer| observer.record_outside_work());
    CancelScope::run_outside(|| {
        let result = block_on(race(wait(child), wait_until_done(context)));
        // `try_wait` fails if something else has reaped the child, whose id may then have been reused.
        if result.is_err() && child.try_wait()?.is_none() {
            child.kill()?;
            block_on(wait_for_exit(child))?;
        }
        result
    })
}

/// Returns the output of the future that completes first, and prefers `first`.
pub(super) async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|context| match first.as_mut().poll(context) {
        Poll::Pending => second.as_mut().poll(context),
        ready => ready,
    })
    .await
}

async fn wait_until_done<T>(context: &Context) -> io::Result<T> {
    _ = context.done().recv_async().await;
    Err(context.err().expect("the context is done").into())
}

pub(super) async fn wait_for_exit(child: &mut Child) -> io::Result<ExitStatus> {
    let mut interval = MIN_CHILD_POLL_INTERVAL;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Ok(status) = wait_on_pidfd(child).await {
            return Ok(status);
        }
        // The process is out of descriptors, or a seccomp filter refuses pidfds.
        sleep_async(Duration::from_nanos(interval)).await;
        interval = MAX_CHILD_POLL_INTERVAL.min(2 * interval);
    }
}

/// `child` has not been reaped.
async fn wait_on_pidfd(child: &mut Child) -> io::Result<ExitStatus> {
    let pidfd = Descriptor::from_socket(pidfd::open(child.id().cast_signed())?);
    AsyncCall::create_future(|state, context| {
        pidfd.poll_with(state, context, Direction::Read, |_| child.try_wait()?.ok_or(ErrorKind::WouldBlock.into()))
    })
    .await
}
