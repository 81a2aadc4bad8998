//! Locks and the other synchronization types, held across parks and thread migrations.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use runtime::sync::{Barrier, Condvar, ErrGroup, Mutex, OnceLock, RwLock, Semaphore};

use crate::{perturb_schedule, pick_random_delay, run_concurrently};

pub fn run_locks(rng: &mut Rng) {
    let (mutex, rwlock) = (Mutex::new(0), RwLock::new((0, 0)));
    let [locks, writes] = [const { AtomicUsize::new(0) }; 2];
    run_concurrently(rng, 6, |_, rng| {
        for _ in 0..rng.usize(..30) {
            let timeout = rng.bool().then(|| pick_random_delay(rng));
            match rng.u8(..3) {
                0 => {
                    let Some(mut count) = timeout.map_or_else(|| Some(mutex.lock()), |t| mutex.try_lock_for(t)) else {
                        continue;
                    };
                    let observed = *count;
                    perturb_schedule(rng);
                    *count = observed + 1;
                    locks.fetch_add(1, Relaxed);
                }
                1 => {
                    let Some(mut pair) = timeout.map_or_else(|| Some(rwlock.write()), |t| rwlock.try_write_for(t))
                    else {
                        continue;
                    };
                    pair.0 += 1;
                    perturb_schedule(rng);
                    pair.1 += 1;
                    writes.fetch_add(1, Relaxed);
                }
                _ => {
                    let Some(pair) = timeout.map_or_else(|| Some(rwlock.read()), |t| rwlock.try_read_for(t)) else {
                        continue;
                    };
                    let first = pair.0;
                    perturb_schedule(rng);
                    assert_eq!(first, pair.1, "a reader overlapped a writer");
                }
            }
        }
    });
    assert_eq!(mutex.into_inner(), locks.into_inner());
    assert_eq!(rwlock.into_inner(), (writes.load(Relaxed), writes.load(Relaxed)));
}

/// Callers proceed in order through a condition variable, and wait at a barrier after each round.
pub fn run_condvar_and_barrier(rng: &mut Rng) {
    let (parties, rounds) = (rng.usize(1..6), rng.usize(1..10));
    let (step, changed, barrier) = (Mutex::new(0), Condvar::new(), Barrier::new(parties));
    let (first, leaders) = (OnceLock::new(), AtomicUsize::new(0));
    let initialisers = AtomicUsize::new(0);
    run_concurrently(rng, parties, |party, rng| {
        first.get_or_init(|| {
            perturb_schedule(rng);
            initialisers.fetch_add(1, Relaxed)
        });
        for round in 0..rounds {
            let mut guard = step.lock();
            while *guard != round * parties + party {
                if rng.bool() {
                    changed.wait(&mut guard)
                } else {
                    _ = changed.wait_for(&mut guard, pick_random_delay(rng))
                }
            }
            *guard += 1;
            drop(guard);
            changed.notify_all();
            leaders.fetch_add(barrier.wait().is_leader().into(), Relaxed);
            assert!(*step.lock() >= (round + 1) * parties, "the barrier opened early");
        }
    });
    assert_eq!((initialisers.into_inner(), leaders.into_inner()), (1, rounds));
}

/// Adds `weight` to `active_count` briefly, and asserts that the sum is at most `limit`.
fn assert_within_limit(active_count: &AtomicUsize, weight: usize, limit: usize, rng: &mut Rng) {
    assert!(active_count.fetch_add(weight, Relaxed) + weight <= limit, "more than {limit} at once");
    perturb_schedule(rng);
    active_count.fetch_sub(weight, Relaxed);
}

pub fn run_limits(rng: &mut Rng) {
    let (limit, active_count) = (rng.usize(1..5), Arc::new(AtomicUsize::new(0)));
    let semaphore = Semaphore::new(limit);
    run_concurrently(rng, 8, |_, rng| {
        for _ in 0..10 {
            let weight = rng.usize(1..=limit);
            let permit = if rng.bool() {
                Some(semaphore.acquire_many(weight))
            } else {
                semaphore.acquire_many_timeout(weight, pick_random_delay(rng))
            };
            permit.inspect(|_| assert_within_limit(&active_count, weight, limit, rng));
        }
    });
    assert_eq!(semaphore.available_permits(), limit);

    let (group, failing) = (ErrGroup::new().with_limit(limit), rng.usize(..20));
    for job in 0..10 {
        let (active_count, mut rng) = (active_count.clone(), rng.fork());
        group.go(move || {
            assert_within_limit(&active_count, 1, limit, &mut rng);
            if job == failing { Err(job) } else { Ok(()) }
        });
    }
    assert_eq!(group.wait().err(), (failing < 10).then_some(failing));
}
