//! The order in which a saturated P serves sockets. Signals are off, so that no preemption reorders tasks.

use crate::{MILLISECOND, compute_for, join_all, run_without_preemption, spawn_many, tasks_migrate};
use runtime::net::UnixStream;
use runtime::{go, time, yield_now};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const CONNECTION_COUNT: usize = 300;
const ROUND_COUNT: usize = 5;

/// Does nothing where tasks are pinned. Those wait on threads of their own, and not in the run queues.
#[track_caller]
fn run_with_one_proc(body: impl FnOnce() + Send) {
    run_without_preemption(1, || {
        if tasks_migrate() {
            body();
        }
    });
}

/// Makes every socket ready at once, and calls `handle` with each one's index on a task of its own.
fn serve_burst(handle: fn(usize)) {
    let (clients, servers): (Vec<_>, Vec<_>) = (0..CONNECTION_COUNT).map(|_| UnixStream::pair().unwrap()).unzip();
    let mut servers = servers.into_iter();
    let tasks = spawn_many(CONNECTION_COUNT, |index| {
        let mut server = servers.next().unwrap();
        move || {
            server.read_exact(&mut [0]).unwrap();
            handle(index);
        }
    });
    while runtime::metrics().waiting < CONNECTION_COUNT {
        time::sleep(MILLISECOND);
    }
    // The P polls the events of the sockets' registration, whose order is another.
    time::sleep(MILLISECOND);
    clients.iter().for_each(|mut client| client.write_all(&[0]).unwrap());
    join_all(tasks);
}

/// The median of the value that `maximum` reaches in each burst. The kernel may deschedule the worker during a few.
fn measure_bursts(maximum: &AtomicUsize, handle: fn(usize)) -> usize {
    let mut maxima = [(); ROUND_COUNT].map(|()| {
        serve_burst(handle);
        maximum.swap(0, SeqCst)
    });
    maxima.sort();
    maxima[ROUND_COUNT / 2]
}

#[test]
fn new_sockets_do_not_overtake_a_batch_whose_tasks_turn_slow() {
    static START_COUNT: AtomicUsize = AtomicUsize::new(0);
    static MAX_OVERTAKEN_COUNT: AtomicUsize = AtomicUsize::new(0);
    run_with_one_proc(|| {
        let overtaken_count = measure_bursts(&MAX_OVERTAKEN_COUNT, |index| {
            let position = START_COUNT.fetch_add(1, SeqCst) % CONNECTION_COUNT;
            MAX_OVERTAKEN_COUNT.fetch_max(position.saturating_sub(index), SeqCst);
            if position % 16 == 15 {
                compute_for(MILLISECOND / 2);
            }
        });
        assert!(overtaken_count < 16, "{overtaken_count} later sockets were served before one");
    });
}

#[test]
fn requests_with_subtasks_complete_before_all_others_begin() {
    static ACTIVE_COUNT: AtomicUsize = AtomicUsize::new(0);
    static MAX_ACTIVE_COUNT: AtomicUsize = AtomicUsize::new(0);
    run_with_one_proc(|| {
        let active_count = measure_bursts(&MAX_ACTIVE_COUNT, |_| {
            MAX_ACTIVE_COUNT.fetch_max(ACTIVE_COUNT.fetch_add(1, SeqCst) + 1, SeqCst);
            join_all(spawn_many(8, |_| || ()));
            ACTIVE_COUNT.fetch_sub(1, SeqCst);
        });
        assert!(active_count < 64, "{active_count} requests were in progress at once");
    });
}

#[test]
fn reader_that_yields_is_not_displaced() {
    const YIELDER_COUNT: usize = 200;
    static RUN_COUNT: AtomicUsize = AtomicUsize::new(0);
    run_with_one_proc(|| {
        let (mut client, mut server) = UnixStream::pair().unwrap();
        for _ in 0..YIELDER_COUNT {
            go(|| {
                loop {
                    compute_for(MILLISECOND / 20);
                    RUN_COUNT.fetch_add(1, SeqCst);
                    yield_now();
                }
            });
        }
        let mut yield_count = 0;
        while yield_count < 30 {
            client.write_all(&[0]).unwrap();
            compute_for(MILLISECOND / 2);
            RUN_COUNT.store(0, SeqCst);
            server.read_exact(&mut [0]).unwrap();
            let run_count = RUN_COUNT.load(SeqCst);
            assert!(run_count < YIELDER_COUNT / 2, "{run_count} tasks ran during a read of a ready socket");
            yield_count += usize::from(run_count > 0);
        }
    });
}
