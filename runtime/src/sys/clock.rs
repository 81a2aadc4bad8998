//! Monotonic time as one integer, which fits an atomic.
//!
//! [`now`], [`read`] and [`until`] give the real time, which the scheduler uses. A deadline for a timer or a wait is on the
//! caller's *timer clock*, as are the other functions. The two differ only in a test in virtual time.

#[cfg(feature = "test-util")]
use super::{syscall::BypassGuard, virtual_clock::VirtualClock};
use nix::time::ClockId;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Nanoseconds since the first use of this clock, or a span of them.
pub(crate) type Nanos = u64;

pub(crate) const MICROSECOND: Nanos = 1_000;
pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000_000_000;
/// A deadline that is never reached.
pub(crate) const NEVER: Nanos = Nanos::MAX;

/// The coarse clock moves once a kernel tick, so it lags by far less than this.
const COARSE_LAG: Nanos = 100 * MILLISECOND;

/// The kernel's count a moment before this clock's zero, and that zero.
static EPOCH: LazyLock<(Nanos, Instant)> =
    LazyLock::new(|| (read(ClockId::CLOCK_MONOTONIC).unwrap_or(0), Instant::now()));

/// `None` if there is no such clock.
#[inline]
pub(crate) fn read(clock: ClockId) -> Option<Nanos> {
    #[cfg(feature = "test-util")]
    let _real_time = BypassGuard::new();
    clock.now().ok().map(|time| time.tv_sec() as Nanos * SECOND + time.tv_nsec() as Nanos)
}

#[inline]
pub(crate) fn now() -> Nanos {
    #[cfg(feature = "test-util")]
    let _real_time = BypassGuard::new();
    span(EPOCH.1.elapsed())
}

#[inline]
pub(crate) fn get_timer_time() -> Nanos {
    get_virtual_time().unwrap_or_else(now)
}

#[inline(always)]
fn get_virtual_time() -> Option<Nanos> {
    cfg_select! { feature = "test-util" => VirtualClock::get_current().map(read_virtual), _ => None }
}

#[cfg(feature = "test-util")]
pub(crate) fn read_virtual(clock: &VirtualClock) -> Nanos {
    clock.get_time(now)
}

/// Converts a value of `CLOCK_MONOTONIC`, as the caller reads it, to a deadline that is not earlier.
pub(crate) fn from_monotonic(time: Duration) -> Option<Nanos> {
    #[cfg(feature = "test-util")]
    if let Some(clock) = VirtualClock::get_current() {
        return Some(span(time.saturating_sub(clock.monotonic_origin)));
    }
    let start = Duration::from_nanos(read(ClockId::CLOCK_MONOTONIC)?);
    Some(after(time.saturating_sub(start)))
}

/// The interval of the kernel's tick, which is at most 10 ms.
pub(crate) fn get_kernel_tick() -> Nanos {
    ClockId::CLOCK_MONOTONIC_COARSE.res().map_or(10 * MILLISECOND, |interval| span(interval.into()))
}

/// Most deadlines are far off, which the coarse clock shows at a fifth of the cost.
#[inline]
pub(crate) fn has_passed(deadline: Nanos) -> bool {
    let is_far_off = |coarse: Nanos| coarse + COARSE_LAG < deadline.saturating_add(EPOCH.0);
    match deadline {
        0 => true,
        NEVER => false,
        _ if let Some(time) = get_virtual_time() => deadline <= time,
        _ => !read(ClockId::CLOCK_MONOTONIC_COARSE).is_some_and(is_far_off) && deadline <= now(),
    }
}

/// Saturates at [`NEVER`].
#[inline]
pub(crate) fn span(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

#[inline]
pub(crate) fn at(instant: Instant) -> Nanos {
    span(instant.saturating_duration_since(EPOCH.1))
}

/// The inverse of [`at`], for a time that has passed.
#[inline]
pub(crate) fn to_instant(time: Nanos) -> Instant {
    EPOCH.1 + Duration::from_nanos(time)
}

/// [`get_timer_time`] as an `Instant`.
#[inline]
pub(crate) fn now_instant() -> Instant {
    get_virtual_time().map_or_else(Instant::now, to_instant)
}

#[inline]
pub(crate) fn after(duration: Duration) -> Nanos {
    get_timer_time().saturating_add(span(duration))
}

/// The time left, in the form that system calls take: `None` for [`NEVER`].
pub(crate) fn until(deadline: Nanos) -> Option<Duration> {
    (deadline != NEVER).then(|| Duration::from_nanos(deadline.saturating_sub(now())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deadline_passes_by_the_precise_clock() {
        for span in [0, MICROSECOND, MILLISECOND, COARSE_LAG + MILLISECOND] {
            let deadline = now() + span;
            loop {
                let (before, has_passed, after) = (now(), has_passed(deadline), now());
                assert!(if has_passed { after >= deadline } else { before < deadline });
                if has_passed {
                    break;
                }
            }
        }
        assert!(has_passed(0) && !has_passed(NEVER) && !has_passed(NEVER - 1));
    }
}
