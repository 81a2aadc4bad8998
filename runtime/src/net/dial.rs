//! Connecting to the first of several addresses that answers, by staggered attempts (RFC 8305, sections 4 and 5).
//!
//! The next attempt starts when one fails, or after a delay. Earlier attempts continue, so a slow address is never given
//! up for a later one that turns out to be unreachable.

use super::tcp_socket::{connect_stream, create_stream};
use crate::chan::{self, RecvTimeoutError};
use crate::context::Context;
use crate::io::{CANCELLED, CancelScope, Descriptor};
use crate::spawn::scope;
use std::io;
use std::mem::DropGuard;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

/// The delay before an address of the other family: the value that RFC 8305 recommends.
const OTHER_FAMILY_DELAY: Duration = Duration::from_millis(250);
/// The delay before an address of the same family: the RFC's maximum, so that a list keeps its order of preference.
const SAME_FAMILY_DELAY: Duration = Duration::from_secs(2);
/// The RFC's minimum, which applies when a deadline is shared among many addresses.
const MIN_DELAY: Duration = Duration::from_millis(10);

/// Returns the first connection that is established. Otherwise it returns the error of `context` or, if that is not done,
/// of the last of `addresses`, which is not empty.
pub(super) fn dial(addresses: &[SocketAddr], context: &Context) -> io::Result<Descriptor<TcpStream>> {
    match *addresses {
        [address] => run_attempt(create_stream(address)?, address, context),
        _ => race_attempts(addresses, context),
    }
}

fn run_attempt(
    mut stream: Descriptor<TcpStream>,
    address: SocketAddr,
    context: &Context,
) -> io::Result<Descriptor<TcpStream>> {
    let _guard = stream.cancel_on(context);
    connect_stream(&mut stream, address)?;
    Ok(stream)
}

fn race_attempts(addresses: &[SocketAddr], context: &Context) -> io::Result<Descriptor<TcpStream>> {
    let (attempt_context, (sender, receiver)) = (context.with_cancel(), chan::unbounded());
    let ordered = interleave_families(addresses);
    // The attempts run on other tasks, so the caller's `cancel_io` must end them.
    let canceller = attempt_context.create_canceller();
    let _hooks = CancelScope::with_current(|cancel_scope| cancel_scope.map(|scope| scope.on_cancel(canceller)));
    scope(|scope| {
        // The scope then waits for the losing attempts, so that their sockets are closed when this function returns.
        let _cancel = DropGuard::new(&attempt_context, Context::cancel);
        let (mut unstarted, mut pending_count, mut last_error) = (&ordered[..], 0, None);
        loop {
            let mut delay = Duration::MAX;
            if let Some(&address) = unstarted.split_off_first() {
                // The socket is created on the calling thread, which may be locked in a network namespace of its own.
                let (stream, sender, context) = (create_stream(address), &sender, &attempt_context);
                scope.spawn(move || {
                    let result = stream.and_then(|stream| run_attempt(stream, address, context));
                    _ = sender.send((address, result));
                });
                pending_count += 1;
                let time_left = context.deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()));
                delay = compute_attempt_delay(address, unstarted, time_left);
            }
            match receiver.recv_timeout(delay) {
                Ok((_, Ok(stream))) => return Ok(stream),
                Ok((address, Err(error))) => {
                    pending_count -= 1;
                    if Some(&address) == addresses.last() {
                        last_error = Some(error);
                    }
                }
                Err(error) => debug_assert_eq!(error, RecvTimeoutError::Timeout),
            }
            if let Some(error) = context.err() {
                return Err(error.into());
            }
            if CancelScope::is_current_cancelled() {
                return Err(CANCELLED.into());
            }
            if pending_count == 0 && unstarted.is_empty() {
                return Err(last_error.expect("every attempt has failed"));
            }
        }
    })
}

/// Alternates the families, starting with that of the first address, and keeps the order within each.
fn interleave_families(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let (first_family, other_family): (Vec<SocketAddr>, Vec<SocketAddr>) =
        addresses.iter().partition(|address| address.is_ipv4() == addresses[0].is_ipv4());
    (0..addresses.len())
        .flat_map(|index| [first_family.get(index), other_family.get(index)])
        .flatten()
        .copied()
        .collect()
}

/// Returns the time between the attempt on `current` and the next one. Each address gets a share of `time_left`.
fn compute_attempt_delay(current: SocketAddr, unstarted: &[SocketAddr], time_left: Option<Duration>) -> Duration {
    let Some(next) = unstarted.first() else { return Duration::MAX };
    let max_delay = if next.is_ipv4() == current.is_ipv4() { SAME_FAMILY_DELAY } else { OTHER_FAMILY_DELAY };
    let share = time_left.map_or(max_delay, |time_left| time_left.div_f64((1 + unstarted.len()) as f64));
    share.clamp(MIN_DELAY, max_delay)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::{Ipv4Addr, Ipv6Addr};

    fn make_v4(port: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, port).into()
    }

    fn make_v6(port: u16) -> SocketAddr {
        (Ipv6Addr::LOCALHOST, port).into()
    }

    #[test]
    fn families_alternate_and_keep_their_order() {
        let ordered = interleave_families(&[make_v6(1), make_v6(2), make_v6(3), make_v6(4), make_v4(5), make_v4(6)]);
        assert_eq!(Vec::from_iter(ordered.iter().map(SocketAddr::port)), [1, 5, 2, 6, 3, 4]);
    }

    #[test]
    fn attempt_delay_depends_on_family_and_deadline() {
        let compute_delay = |unstarted: &[SocketAddr], millis_left: Option<u64>| {
            compute_attempt_delay(make_v4(1), unstarted, millis_left.map(Duration::from_millis))
        };
        assert_eq!(compute_delay(&[make_v6(1)], None), OTHER_FAMILY_DELAY);
        assert_eq!(compute_delay(&[make_v4(2)], Some(60_000)), SAME_FAMILY_DELAY);
        assert_eq!(compute_delay(&[make_v4(2); 3], Some(2_000)), Duration::from_millis(500));
        assert_eq!(compute_delay(&[make_v4(2); 3], Some(1)), MIN_DELAY);
        assert_eq!(compute_delay(&[], Some(1)), Duration::MAX);
    }
}
