//! The order in which one P runs its tasks.

use crate::{Flag, compute_for, join_all, run_in_task_with_procs, spawn_many, tasks_migrate};
use runtime::sync::WaitGroup;
use runtime::{chan, go, yield_now};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

#[test]
fn newest_task_runs_first_and_the_rest_in_order() {
    run_in_task_with_procs(&[1], || {
        let (group, (tx, rx)) = (WaitGroup::new(), chan::unbounded());
        for index in 0..5 {
            let tx = tx.clone();
            group.go(move || tx.send(index).unwrap());
        }
        group.wait();
        assert_eq!(rx.try_iter().collect::<Vec<u8>>(), [4, 0, 1, 2, 3]);
    });
}

#[test]
fn global_queue_waits_at_most_61_ticks() {
    static TICKS: AtomicUsize = AtomicUsize::new(0);
    fn tick() {
        TICKS.fetch_add(1, SeqCst);
        yield_now();
    }
    run_in_task_with_procs(&[1], || {
        // The local queue is never empty. An external thread's tasks go to the global one.
        (0..3).for_each(|_| {
            go(|| {
                loop {
                    tick()
                }
            })
        });
        let (requests, inbox) = mpsc::channel::<(Flag, Arc<AtomicUsize>)>();
        std::thread::spawn(move || {
            for (queued, ran_at) in inbox {
                go(move || ran_at.store(TICKS.load(SeqCst), SeqCst));
                queued.set();
            }
        });
        for _ in 0..100 {
            let (queued, ran_at) = (Flag::default(), Arc::new(AtomicUsize::new(0)));
            tick();
            requests.send((queued.clone(), ran_at.clone())).unwrap();
            queued.spin();
            let queued_at = TICKS.load(SeqCst);
            while ran_at.load(SeqCst) == 0 {
                tick();
            }
            let waited = ran_at.load(SeqCst).saturating_sub(queued_at);
            assert!(waited <= 61, "{waited} ticks");
        }
    });
}

#[test]
fn yielding_tasks_alternate_after_queue_overflow() {
    static ITERATION_COUNT: AtomicUsize = AtomicUsize::new(0);
    run_in_task_with_procs(&[1], || {
        let count = if tasks_migrate() { 500 } else { 70 };
        let iterations = join_all(spawn_many(count, |_| {
            move || {
                let iterations =
                    std::iter::from_fn(|| (ITERATION_COUNT.fetch_add(1, SeqCst) < 200 * count).then(yield_now));
                // Long enough that the clock, and not only the 61st tick, brings the others back.
                iterations.inspect(|()| (0..200).for_each(|_| std::hint::spin_loop())).count()
            }
        }));
        let fewest = iterations.iter().min().unwrap();
        assert!(*fewest >= 30, "a task had only {fewest} of its 200 iterations");
    });
}

#[test]
fn bursts_of_spawns_do_not_displace_a_started_task() {
    static TURN_COUNT: AtomicUsize = AtomicUsize::new(0);
    crate::run_without_preemption(1, || {
        go(|| {
            loop {
                TURN_COUNT.fetch_add(1, SeqCst);
                yield_now();
            }
        });
        yield_now();
        for _ in 0..200 {
            (0..100).for_each(|_| go(|| ()));
            yield_now();
        }
        assert!(TURN_COUNT.load(SeqCst) >= 100, "{TURN_COUNT:?} turns in 200 rounds");
    });
}

#[test]
fn timer_wakes_its_task_ahead_of_a_backlog() {
    static FINISHED_COUNT: AtomicUsize = AtomicUsize::new(0);
    run_in_task_with_procs(&[1], || {
        let jobs = spawn_many(300, |_| {
            || {
                compute_for(crate::MILLISECOND);
                FINISHED_COUNT.fetch_add(1, SeqCst);
            }
        });
        let mut wake_count = 0;
        while FINISHED_COUNT.load(SeqCst) < 300 {
            runtime::time::sleep(crate::MILLISECOND / 2);
            wake_count += 1;
        }
        join_all(jobs);
        // Behind the local queue, each wakeup would wait for 32 jobs or more.
        assert!(wake_count >= 60, "{wake_count} wakeups during 300 jobs");
    });
}

#[test]
fn reader_of_a_ready_socket_yields_before_its_time_slice_ends() {
    use std::io::{Read, Write};
    static READ_COUNT: AtomicUsize = AtomicUsize::new(0);
    const REQUEST_COUNT: usize = 2000;
    run_in_task_with_procs(&[1], || {
        // Without thread-locals of their own, tasks are pinned, and keep their time slices.
        if !support::tasks_migrate() {
            return;
        }
        let (mut client, mut server) = runtime::net::UnixStream::pair().unwrap();
        client.write_all(&[0; REQUEST_COUNT]).unwrap();
        runtime::go(move || {
            while server.read_exact(&mut [0]).is_ok() {
                compute_for(crate::MILLISECOND / 2);
                READ_COUNT.fetch_add(1, SeqCst);
            }
        });
        // A time slice has 20 requests.
        let mut short_turn_count = 0;
        while short_turn_count < 50 {
            let before = READ_COUNT.load(SeqCst);
            assert!(before < REQUEST_COUNT, "{short_turn_count} short turns");
            runtime::yield_now();
            short_turn_count += usize::from((1..=5).contains(&(READ_COUNT.load(SeqCst) - before)));
        }
    });
}
