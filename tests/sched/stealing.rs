//! Idle Ps find the work of busy ones. Signals are off, so only stealing can move it.

use crate::{Flag, MILLISECOND, join_all, run_without_preemption, spawn_many, tasks_migrate};
use runtime::{chan, go, time, yield_now};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn steal_empties_a_queue_of_any_length() {
    run_without_preemption(2, || {
        for length in [1, 2, 3, 31, 32, 33, 63, 64, 65, 66, 200] {
            let (before, ran) = (runtime::metrics().steals, Arc::new(AtomicUsize::new(0)));
            for _ in 0..length {
                let ran = ran.clone();
                go(move || _ = ran.fetch_add(1, SeqCst));
            }
            while ran.load(SeqCst) < length {
                std::hint::spin_loop();
            }
            // The spawner may be rescheduled, which lets its own P run some.
            assert!(runtime::metrics().steals > before || runtime::metrics().preemptions > 0);
        }
        assert!(runtime::metrics().steals > 0);
    });
}

#[test]
fn steal_spreads_spinning_tasks_over_all_procs() {
    for procs in [2, 4] {
        run_without_preemption(procs, move || {
            for round in 0..1000 {
                let arrived = Arc::new(AtomicUsize::new(0));
                join_all(spawn_many(procs, |_| {
                    let arrived = arrived.clone();
                    move || {
                        arrived.fetch_add(1, SeqCst);
                        while arrived.load(SeqCst) < procs {
                            // Yields the CPU, which the others may need, but keeps the P.
                            std::thread::yield_now();
                        }
                    }
                }));
                if round % 10 == 0 {
                    time::sleep(MILLISECOND / 4);
                }
            }
        });
    }
}

#[test]
fn steal_takes_a_woken_task_from_behind_its_waker() {
    run_without_preemption(2, || {
        // Whichever of the two wakes the other then spins until that one has run too.
        let spin_at_barrier = |arrived: &AtomicUsize| {
            arrived.fetch_add(1, SeqCst);
            while arrived.load(SeqCst) < 2 {
                std::hint::spin_loop();
            }
        };
        let (tx, rx) = chan::bounded::<Option<Arc<AtomicUsize>>>(0);
        go(move || rx.iter().flatten().for_each(|arrived| spin_at_barrier(&arrived)));
        for _ in 0..50 {
            // Quick exchanges first, which make the steal throttle keep the pair on one P.
            (0..100).for_each(|_| tx.send(None).unwrap());
            let arrived = Arc::new(AtomicUsize::new(0));
            tx.send(Some(arrived.clone())).unwrap();
            spin_at_barrier(&arrived);
        }
        assert!(!tasks_migrate() || runtime::metrics().steals > 0);
    });
}

#[test]
fn yield_loop_steals_the_task_that_it_waits_for() {
    run_without_preemption(2, || {
        let (yielding, done) = (Flag::default(), Flag::default());
        go({
            let (yielding, done) = (yielding.clone(), done.clone());
            move || {
                yielding.set();
                while !done.is_set() {
                    yield_now();
                }
            }
        });
        yielding.spin();
        go({
            let done = done.clone();
            move || done.set()
        });
        done.spin();
    });
}

#[test]
fn idle_proc_expires_the_timers_of_a_busy_one() {
    run_without_preemption(2, || {
        for _ in 0..20 {
            let fired = Flag::default();
            let spinning_task = runtime::spawn({
                let fired = fired.clone();
                move || fired.spin()
            });
            time::sleep(MILLISECOND);
            fired.set();
            spinning_task.join().unwrap();
        }
    });
}
