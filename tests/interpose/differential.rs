//! Seeded sequences of calls give the same results in a task as in the kernel.

use crate::{count_parked_calls, run_in_child};
use fastrand::Rng;
use libc::*;
use nix::errno::Errno;
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use std::ptr;
use std::time::{Duration, Instant};

const SEED_COUNT: u64 = 8;
const CALL_COUNT: usize = 250;
const INITIAL_ERRNO: c_int = 12_345;
const WAIT_TIME: Duration = Duration::from_micros(300);

#[derive(Debug, PartialEq)]
struct Outcome {
    call: String,
    result: c_long,
    errno: c_int,
    /// What the call left in its `remaining` argument.
    remaining: (i64, i64),
}

fn choose<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Returns a timeout, and how long a call that it ends must take. `clock` is that of an absolute timeout.
fn choose_timeout(rng: &mut Rng, clock: Option<clockid_t>) -> (timespec, Duration) {
    let start = clock.and_then(|clock| ClockId::from_raw(clock).now().ok()).unwrap_or(TimeSpec::new(0, 0));
    match rng.u8(..8) {
        0 => (timespec { tv_sec: -1, tv_nsec: 0 }, Duration::ZERO),
        1 => (timespec { tv_sec: 0, tv_nsec: -1 }, Duration::ZERO),
        2 => (timespec { tv_sec: 0, tv_nsec: 1_000_000_000 }, Duration::ZERO),
        3 => (timespec { tv_sec: 0, tv_nsec: 0 }, Duration::ZERO),
        _ => (*(start + TimeSpec::from_duration(WAIT_TIME)).as_ref(), WAIT_TIME),
    }
}

/// Returns the call's description, its result, its `errno`, and how long it must have taken.
fn call_sleep(rng: &mut Rng, remaining: &mut timespec) -> (String, c_long, c_int, Duration) {
    let clock =
        choose(rng, &[CLOCK_MONOTONIC, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME, CLOCK_THREAD_CPUTIME_ID, 99]);
    let (function, flags) = (rng.u8(..7), choose(rng, &[0, TIMER_ABSTIME]));
    let (timeout, duration) = choose_timeout(rng, (function > 3 && flags != 0).then_some(clock));
    let request = if rng.u8(..10) == 0 { ptr::null() } else { &raw const timeout };
    Errno::set_raw(INITIAL_ERRNO);
    let (result, duration) = unsafe {
        match function {
            0 => (nanosleep(request, remaining), duration),
            // qemu does not check this call's request pointer, and writes `remaining` on any error.
            1 => (syscall(SYS_nanosleep, &raw const timeout, ptr::null_mut::<timespec>()) as c_int, duration),
            2 => (usleep(duration.as_micros() as c_uint), duration),
            3 => (sleep(0) as c_int + sched_yield(), Duration::ZERO),
            _ => (clock_nanosleep(clock, flags, request, remaining), duration),
        }
    };
    let errno = Errno::last_raw();
    let description = format!("sleep function {function}, clock {clock}, flags {flags}, {duration:?}");
    (description, result.into(), errno, if result == 0 { duration } else { Duration::ZERO })
}

fn call_futex(rng: &mut Rng) -> (String, c_long, c_int, Duration) {
    let words = [7_u32; 3];
    let commands = [FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_CMP_REQUEUE, 77];
    let command_count = if rng.bool() { 2 } else { commands.len() };
    let command = choose(rng, &commands[..command_count]);
    let flags = choose(rng, &[0, FUTEX_PRIVATE_FLAG, FUTEX_PRIVATE_FLAG, FUTEX_PRIVATE_FLAG]);
    let (clock_flag, clock) =
        if rng.u8(..5) == 0 { (FUTEX_CLOCK_REALTIME, CLOCK_REALTIME) } else { (0, CLOCK_MONOTONIC) };
    let offset = choose(rng, &[None, Some(1), Some(0), Some(0), Some(0), Some(4)]);
    let address = offset.map_or(ptr::null(), |offset| words.as_ptr().wrapping_byte_add(offset));
    let (value, bit_set) = (choose(rng, &[7, 7, 8]), choose(rng, &[0, 1, 7, u32::MAX, u32::MAX, u32::MAX]));
    let (timeout, duration) = choose_timeout(rng, (command == FUTEX_WAIT_BITSET).then_some(clock));
    let fourth =
        if command == FUTEX_CMP_REQUEUE || (value == 8 && rng.bool()) { ptr::null() } else { &raw const timeout };
    let operation = command | flags | clock_flag;
    Errno::set_raw(INITIAL_ERRNO);
    let result = unsafe { syscall(SYS_futex, address, operation, value, fourth, &raw const words[2], bit_set) };
    let errno = Errno::last_raw();
    let duration = if errno == ETIMEDOUT { duration } else { Duration::ZERO };
    (
        format!("futex operation {operation}, offset {offset:?}, value {value}, bit set {bit_set}"),
        result,
        errno,
        duration,
    )
}

fn run_calls(seed: u64) -> Vec<Outcome> {
    let mut rng = Rng::with_seed(seed);
    let run_call = |_| {
        let (started_at, mut remaining) = (Instant::now(), timespec { tv_sec: 5, tv_nsec: 6 });
        let (call, result, errno, duration) =
            if rng.bool() { call_sleep(&mut rng, &mut remaining) } else { call_futex(&mut rng) };
        assert!(started_at.elapsed() >= duration, "seed {seed}: {call} returned early");
        Outcome { call, result, errno, remaining: (remaining.tv_sec, remaining.tv_nsec) }
    };
    (0..CALL_COUNT).map(run_call).collect()
}

#[test]
fn sleeps_and_futex_calls_match_the_kernel() {
    run_in_child(|| {
        for seed in 0..SEED_COUNT {
            let (expected, mut actual) = (run_calls(seed), Vec::new());
            let parked_call_count = count_parked_calls(|| actual = run_calls(seed));
            assert!(parked_call_count > CALL_COUNT as u64 / 10, "seed {seed}: {parked_call_count} calls parked");
            for (actual, expected) in actual.iter().zip(&expected) {
                assert_eq!(actual, expected, "seed {seed}");
            }
        }
    });
}
