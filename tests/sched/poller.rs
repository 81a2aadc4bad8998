//! The poller always has a worker.

use crate::{Flag, MILLISECOND, assert_round_trip, connect_to_echo_task, run_in_task_with_procs, tick_and_echo};
use runtime::net::TcpListener;
use runtime::{go, yield_now};
use std::io::{Read, Write};
use support::Child;

#[test]
fn poller_is_replaced_when_it_wakes_a_long_task() {
    let loads: [fn(); 2] = [|| Flag::default().spin(), || std::thread::sleep(3_600_000 * MILLISECOND)];
    for load in loads {
        Child::new().procs(4).debug("asyncpreemptoff=1").run(|| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut trigger = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (mut stream, woken) = (listener.accept().unwrap().0, Flag::default());
            let flag_clone = woken.clone();
            go(move || {
                stream.read_exact(&mut [0]).unwrap();
                flag_clone.set();
                load();
            });
            let rest = runtime::spawn(move || tick_and_echo(100));
            std::thread::sleep(20 * MILLISECOND);
            trigger.write_all(b"x").unwrap();
            support::wait_until("the socket has woken its task", || woken.is_set());
            tick_and_echo(20);
            rest.join().unwrap();
        });
    }
}

#[test]
fn sockets_are_served_while_every_proc_has_a_full_queue() {
    run_in_task_with_procs(&[1, 2], || {
        let task_count = if crate::tasks_migrate() { 300 } else { 10 };
        (0..task_count).for_each(|_| {
            go(|| {
                loop {
                    yield_now()
                }
            })
        });
        let stream = connect_to_echo_task();
        (0..100).for_each(|byte| assert_round_trip(&stream, byte));
    });
}

#[test]
fn sockets_are_served_while_timers_are_always_due() {
    support::run_with_proc_counts(&[1], || {
        let stream = connect_to_echo_task();
        crate::start_timer_overload();
        std::thread::sleep(200 * MILLISECOND);
        (0..20).for_each(|byte| assert_round_trip(&stream, byte));
    });
}
