//! Tasks that spawn, panic, block, spin and keep their threads.

use std::cell::Cell;
use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use runtime::Builder;
use runtime::sync::{Mutex, WaitGroup};

use crate::delivery::{DeliveryTracker, Token};
use crate::{perturb_schedule, pick_random_delay, run_concurrently};

/// The payload of a panic that is expected.
pub struct PlannedPanic(usize);

pub fn run_spawn_tree(rng: &mut Rng) {
    let leaves = rng.usize(1..20);
    let tracker = DeliveryTracker::new(leaves);
    (0..leaves).for_each(|id| tracker.record_sent(id));
    deliver((0..leaves).map(|id| tracker.create_token(id)).collect(), rng.fork());
    tracker.assert_exactly_once();
}

/// Hands half of the tokens to a child, started and awaited in one of several ways.
fn deliver(mut tokens: Vec<Token>, mut rng: Rng) {
    thread_local!(static MARK: Cell<u64> = const { Cell::new(0) });
    let mark = rng.u64(..);
    MARK.set(mark);
    perturb_schedule(&mut rng);
    assert_eq!(MARK.get(), mark, "another task used this one's thread-locals");
    if tokens.len() == 1 {
        return tokens.into_iter().for_each(Token::receive);
    }
    let variant = rng.u8(..5);
    let (half, child_rng) = (tokens.split_off(rng.usize(1..tokens.len())), rng.fork());
    let (child, own) = (move || deliver(half, child_rng), move || deliver(tokens, rng));
    let handle = match variant {
        0 => {
            let group = WaitGroup::new();
            group.go(child);
            own();
            return group.wait();
        }
        1 => {
            return runtime::scope(|scope| {
                scope.spawn(child);
                own();
            });
        }
        2 => Builder::new().name("sized").stack_size((256 << 10) << (mark % 4)).spawn(child).unwrap(),
        3 => runtime::spawn_async(async { child() }),
        _ => runtime::spawn(child),
    };
    own();
    handle.join().unwrap();
}

/// Parks while its task unwinds.
struct SlowDrop(Duration);

impl Drop for SlowDrop {
    fn drop(&mut self) {
        runtime::time::sleep(self.0);
        assert!(thread::panicking());
    }
}

pub fn run_panics(rng: &mut Rng) {
    let count = rng.usize(1..8);
    let (tracker, lock) = (DeliveryTracker::new(count), Mutex::new(0));
    run_concurrently(rng, count, |id, rng| {
        let (token, delay, variant) = (tracker.create_token(id), pick_random_delay(rng), rng.u8(..3));
        let fail = || {
            let (token, mut guard, _slow) = (token, lock.lock(), SlowDrop(delay));
            *guard += 1;
            panic::panic_any(PlannedPanic(token.id))
        };
        let result: thread::Result<()> = match variant {
            0 => runtime::scope(|scope| scope.spawn(fail).join()),
            1 => panic::catch_unwind(AssertUnwindSafe(|| runtime::blocking(fail))),
            _ => panic::catch_unwind(AssertUnwindSafe(|| runtime::run(fail))),
        };
        assert_eq!(result.unwrap_err().downcast::<PlannedPanic>().unwrap().0, id);
        assert!(!thread::panicking());
    });
    assert_eq!(*lock.lock(), count);
    tracker.assert_exactly_once();
}

/// Blocks in the kernel, declared or not, and parks while holding a lock of std's.
pub fn run_blocking(rng: &mut Rng) {
    let (count, foreign_lock) = (rng.usize(1..8), std::sync::Mutex::new(0));
    run_concurrently(rng, count, |_, rng| {
        let delay = 3 * pick_random_delay(rng);
        if rng.bool() {
            runtime::blocking(|| thread::sleep(delay))
        } else {
            thread::sleep(delay)
        }
        let mut guard = foreign_lock.lock().unwrap();
        let observed = *guard;
        runtime::time::sleep(pick_random_delay(rng));
        *guard = observed + 1;
    });
    assert_eq!(*foreign_lock.lock().unwrap(), count);
}

/// Tasks that never call the runtime. Occasionally they spin until all have started, which may take preemption.
pub fn run_cpu_bound(rng: &mut Rng) {
    let (count, started) = (rng.usize(1..4), AtomicUsize::new(0));
    let awaited = if rng.u8(..4) == 0 { count } else { 0 };
    run_concurrently(rng, count, |_, rng| {
        let (end, allocates) = (Instant::now() + 8 * pick_random_delay(rng), rng.bool());
        started.fetch_add(1, Relaxed);
        while started.load(Relaxed) < awaited || Instant::now() < end {
            if allocates {
                black_box(vec![1u8; rng.usize(..8192)]);
            }
        }
    });
}

/// Tasks that make no runtime call for longer than a time slice, with thread-locals, the heap and a std lock in use.
pub fn run_preempted(rng: &mut Rng) {
    thread_local!(static MARKER: Cell<u64> = const { Cell::new(0) });
    let (count, total, expected_total) = (rng.usize(2..6), std::sync::Mutex::new(0), AtomicUsize::new(0));
    run_concurrently(rng, count, |_, rng| {
        let (end, marker) = (Instant::now() + Duration::from_millis(rng.u64(..25)), rng.u64(..));
        MARKER.set(marker);
        while Instant::now() < end {
            let mut words: Vec<String> = (0..rng.usize(..40)).map(|_| marker.to_string()).collect();
            let mut total = total.lock().unwrap();
            words.sort();
            *total += words.iter().filter(|word| word.parse() == Ok(MARKER.get())).count();
            expected_total.fetch_add(words.len(), Relaxed);
        }
    });
    assert_eq!(total.into_inner().unwrap(), expected_total.into_inner());
}

pub fn run_locked_thread(rng: &mut Rng) {
    let thread_id = || std::fs::read_link("/proc/thread-self").unwrap();
    run_concurrently(rng, 3, |_, rng| {
        let _lock = runtime::lock_os_thread();
        let own = thread_id();
        runtime::time::sleep(pick_random_delay(rng));
        perturb_schedule(rng);
        assert_eq!(thread_id(), own, "a locked task moved");
        assert_ne!(runtime::spawn(thread_id).join().unwrap(), own, "another task ran on a locked thread");
    });
}
