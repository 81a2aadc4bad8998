//! Busy tasks that do enter the runtime starve no others. Signals are off, so asynchronous preemption cannot help.

use crate::{Flag, MILLISECOND, compute_for, tasks_migrate, tick_and_echo};
use runtime::net::UnixStream;
use runtime::{chan, go, spawn, time, yield_now};
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;
use support::Child;

#[track_caller]
fn run_with_one_proc(body: impl FnOnce() + Send) {
    Child::new().procs(1).debug("asyncpreemptoff=1").run(|| runtime::run(body));
}

/// Two tasks that wake each other indefinitely, each calling `work` per message.
fn start_ping_pong(work: impl Fn() + Clone + Send + 'static) {
    let ((ping, pinged), (pong, ponged)) = (chan::bounded(1), chan::bounded(1));
    ping.send(()).unwrap();
    for (inbox, outbox, work) in [(pinged, pong, work.clone()), (ponged, ping, work)] {
        go(move || {
            for () in inbox {
                work();
                outbox.send(()).unwrap();
            }
        });
    }
}

fn spawn_chain() {
    go(spawn_chain);
}

/// A queued task, one from an external thread, a timer and a socket all make progress beside `load`.
fn assert_no_starvation_beside(load: impl FnOnce()) {
    let queued = Flag::default();
    go({
        let queued = queued.clone();
        move || queued.set()
    });
    load();
    while !queued.is_set() {
        yield_now();
    }
    let (tx, rx) = chan::bounded(0);
    std::thread::spawn(move || go(move || tx.send(1).unwrap()));
    assert_eq!(rx.recv(), Ok(1));
    tick_and_echo(20);
}

#[test]
fn ping_pong_pair_starves_no_task() {
    run_with_one_proc(|| assert_no_starvation_beside(|| start_ping_pong(|| ())));
}

#[test]
fn ping_pong_pair_with_system_calls_starves_no_task() {
    run_with_one_proc(|| {
        assert_no_starvation_beside(|| start_ping_pong(|| _ = runtime::blocking(std::os::unix::process::parent_id)))
    });
}

#[test]
fn due_timer_waits_for_few_messages_of_each_pair() {
    /// A full local queue of chains that get 32 switches each, and three maintenance intervals of 512 switches.
    const MAX_LATE_MESSAGE_COUNT: u64 = 64 * 32 + 3 * 512;
    static DEADLINE_NANOS: AtomicU64 = AtomicU64::new(u64::MAX);
    static LATE_MESSAGE_COUNT: AtomicU64 = AtomicU64::new(0);
    run_with_one_proc(|| {
        let start = Instant::now();
        for _ in 0..if tasks_migrate() { 100 } else { 2 } {
            start_ping_pong(move || {
                let is_late = start.elapsed().as_nanos() as u64 > DEADLINE_NANOS.load(SeqCst);
                LATE_MESSAGE_COUNT.fetch_add(u64::from(is_late), SeqCst);
            });
        }
        let mut counts = [(); 21].map(|()| {
            DEADLINE_NANOS.store((start.elapsed() + MILLISECOND).as_nanos() as u64, SeqCst);
            time::sleep(MILLISECOND);
            LATE_MESSAGE_COUNT.swap(0, SeqCst)
        });
        counts.sort();
        // A batch from the global queue may displace the sleeper.
        assert!(counts[counts.len() / 2] <= MAX_LATE_MESSAGE_COUNT, "messages after each deadline: {counts:?}");
    });
}

#[test]
fn spawn_chain_starves_no_task() {
    run_with_one_proc(|| assert_no_starvation_beside(spawn_chain));
}

#[test]
fn spawn_and_join_loop_starves_no_task() {
    run_with_one_proc(|| {
        assert_no_starvation_beside(|| {
            go(|| {
                loop {
                    spawn(|| ()).join().unwrap()
                }
            })
        })
    });
}

#[test]
fn yield_loops_starve_no_task() {
    run_with_one_proc(|| {
        assert_no_starvation_beside(|| {
            (0..40).for_each(|_| {
                go(|| {
                    loop {
                        yield_now()
                    }
                })
            })
        })
    });
}

#[test]
fn loop_of_calls_that_never_wait_starves_no_task() {
    run_with_one_proc(|| {
        let (tx, rx) = chan::bounded(1);
        assert_no_starvation_beside(|| {
            go(move || {
                loop {
                    tx.send(()).and(Ok(rx.recv())).unwrap().unwrap()
                }
            })
        });
        assert!(runtime::metrics().preemptions > 0);
    });
}

#[test]
fn run_next_chains_share_time_and_not_switches() {
    run_with_one_proc(|| {
        // The light pair's work exceeds the cost of its switches, also in an unoptimized build.
        let done = [1000, 10].map(|units: u64| {
            let done = Arc::new(AtomicU64::new(0));
            let counter = done.clone();
            start_ping_pong(move || (0..units * 100).for_each(|_| _ = counter.fetch_add(1, SeqCst)));
            done
        });
        // If time slices were counted in switches, the heavy pair would do a hundred times as much.
        while done.iter().all(|done| done.load(SeqCst) < 20_000_000) {
            time::sleep(10 * MILLISECOND);
        }
        let [heavy, light] = done.map(|done| done.load(SeqCst));
        assert!(!crate::tasks_migrate() || (heavy < 20 * light && light < 20 * heavy), "{heavy} against {light}");
        assert!(heavy > 0 && light > 0);
    });
}

#[test]
fn reader_that_must_wait_parks_without_a_turn_of_the_queue() {
    const JOB_COUNT: u64 = 48;
    static RUN_COUNT: AtomicU64 = AtomicU64::new(0);
    static IS_REPLY_DUE: AtomicBool = AtomicBool::new(false);
    run_with_one_proc(|| {
        let (mut reader, writer) = UnixStream::pair().unwrap();
        let writer = Arc::new(writer);
        for _ in 0..if tasks_migrate() { JOB_COUNT } else { 1 } {
            let writer = writer.clone();
            go(move || {
                loop {
                    if IS_REPLY_DUE.swap(false, SeqCst) {
                        (&*writer).write_all(&[0]).unwrap();
                    }
                    compute_for(MILLISECOND / 2);
                    RUN_COUNT.fetch_add(1, SeqCst);
                    yield_now();
                }
            });
        }
        let mut counts = [(); 9].map(|()| {
            // Meanwhile the monitor sees the jobs wait.
            compute_for(3 * MILLISECOND);
            RUN_COUNT.store(0, SeqCst);
            IS_REPLY_DUE.store(true, SeqCst);
            reader.read_exact(&mut [0]).unwrap();
            RUN_COUNT.load(SeqCst)
        });
        counts.sort();
        assert!(counts[counts.len() / 2] < JOB_COUNT / 2, "jobs during each read: {counts:?}");
    });
}
