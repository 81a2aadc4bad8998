//! `Instant::now()` and `SystemTime::now()` in virtual time. std reads them through libc's `clock_gettime`, which is also
//! the only caller of the vDSO.

use crate::sys::clock::{self, Nanos};
use crate::sys::syscall::BypassGuard;
use crate::sys::virtual_clock::VirtualClock;
use crate::testing::original::define_original;
use libc::{c_int, clockid_t, timespec};
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use std::time::{Duration, Instant, SystemTime};

define_original!(clock_gettime(id: clockid_t, time: *mut timespec) -> c_int = "__clock_gettime");

/// The target of the test binary's `clock_gettime`. The runtime and the allocator get the real time. Async-signal-safe.
///
/// # Safety
/// As for the libc function.
pub unsafe extern "C" fn clock_gettime(id: clockid_t, time: *mut timespec) -> c_int {
    let origin = VirtualClock::get_current().filter(|_| !BypassGuard::is_active()).and_then(|clock| match id {
        libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_COARSE => Some(clock.monotonic_origin),
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => Some(clock.realtime_origin),
        _ => None,
    });
    // SAFETY: the arguments are the caller's.
    let Some(origin) = origin else { return unsafe { call_original(id, time) } };
    let now = TimeSpec::from_duration(origin + Duration::from_nanos(clock::get_timer_time()));
    // SAFETY: `clock_gettime` requires a `time` that is valid for writing.
    unsafe { time.write(*now.as_ref()) };
    0
}

/// A clock at the current time, whose `Instant`s convert to the runtime's times without error.
pub(super) fn create_clock() -> VirtualClock {
    let read_monotonic = || Duration::from_nanos(clock::read(ClockId::CLOCK_MONOTONIC).unwrap_or_default());
    clock::now();
    let (monotonic, realtime) = (read_monotonic(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());

    // An `Instant` is opaque, so have std make the one for `monotonic`.
    VirtualClock::set_current(Some(Box::leak(Box::new(VirtualClock::new(0, monotonic, realtime)))));
    let instant = Instant::now();
    let is_interposed = SystemTime::now() == SystemTime::UNIX_EPOCH + realtime;
    VirtualClock::set_current(None);
    assert!(is_interposed, "`virtual_time` needs to define `clock_gettime`, but a sanitizer or another library does");

    let start: Nanos = clock::at(instant);
    let elapsed = Duration::from_nanos(start);
    VirtualClock::new(start, monotonic - elapsed, realtime.saturating_sub(elapsed))
}
