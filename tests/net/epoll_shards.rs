//! Descriptors are spread over the Ps' epoll shards, and migrate between them.

use crate::{OVER_BUFFER_BYTES, SHORT_DELAY, connect_pair, generate_pattern};
use nix::sys::resource::{Resource, setrlimit};
use runtime::JoinHandle;
use runtime::net::TcpStream;
use std::io::{self, Read, Write};
use std::sync::Arc;

/// The descriptors that each of this process's epoll shards has registered. Empty shards are omitted.
fn list_descriptors_by_shard() -> Vec<Vec<u32>> {
    let read_registered = |entry: io::Result<std::fs::DirEntry>| {
        let info = std::fs::read_to_string(entry.unwrap().path()).ok()?;
        let number = |line: &str| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok();
        Some(Vec::from_iter(info.lines().filter_map(number))).filter(|shard| !shard.is_empty())
    };
    let mut shards = Vec::from_iter(std::fs::read_dir("/proc/self/fdinfo").unwrap().filter_map(read_registered));
    // Each shard is open twice.
    shards.sort();
    shards.dedup();
    shards
}

/// A connection whose other end sends everything back.
fn connect_to_echo_task() -> TcpStream {
    let (client, server) = connect_pair();
    runtime::go(move || _ = io::copy(&mut &server, &mut &server));
    client
}

fn spawn_round_trips(mut stream: TcpStream, round_count: u32) -> JoinHandle<TcpStream> {
    runtime::spawn(move || {
        for round in 0..round_count {
            let mut reply = [0; 4];
            stream.write_all(&round.to_ne_bytes()).unwrap();
            stream.read_exact(&mut reply).unwrap();
            assert_eq!(u32::from_ne_bytes(reply), round);
        }
        stream
    })
}

fn run_round_trips(streams: Vec<TcpStream>, round_count: u32) -> Vec<TcpStream> {
    let tasks = Vec::from_iter(streams.into_iter().map(|stream| spawn_round_trips(stream, round_count)));
    tasks.into_iter().map(|task| task.join().unwrap()).collect()
}

#[test]
fn descriptors_are_in_one_shard_each_and_follow_the_proc_count() {
    support::run_with_proc_counts(&[4], || {
        runtime::run(|| {
            let mut streams = Vec::from_iter((0..32).map(|_| connect_to_echo_task()));
            for procs in [4, 1, 3] {
                runtime::set_max_procs(procs);
                let mut is_balanced = || {
                    streams = run_round_trips(std::mem::take(&mut streams), 50);
                    let shards = list_descriptors_by_shard();
                    let mut all = shards.concat();
                    all.sort_unstable();
                    // A server's end may be half way through a migration.
                    shards.len() == procs && all.len() == 2 * streams.len() && all.is_sorted_by(|a, b| a < b)
                };
                support::wait_until("the descriptors have migrated", &mut is_balanced);
            }
            drop(streams);
            support::wait_until("no shard has a descriptor", || list_descriptors_by_shard().is_empty());
        });
    });
}

#[test]
fn migration_and_proc_count_changes_lose_no_event() {
    support::run_with_proc_counts(&[4], || {
        runtime::run(|| {
            runtime::go(|| {
                for procs in [1, 4, 2, 6, 3].into_iter().cycle() {
                    runtime::set_max_procs(procs);
                    runtime::time::sleep(SHORT_DELAY);
                }
            });
            // Here a reader and a writer wait for one descriptor at once.
            let bulk_stream = Arc::new(connect_to_echo_task());
            let writer = bulk_stream.clone();
            runtime::go(move || {
                generate_pattern(OVER_BUFFER_BYTES).chunks(9000).for_each(|chunk| (&*writer).write_all(chunk).unwrap())
            });
            let rest = runtime::spawn(|| run_round_trips((0..24).map(|_| connect_to_echo_task()).collect(), 500));
            let mut returned = vec![0; OVER_BUFFER_BYTES];
            (&*bulk_stream).read_exact(&mut returned).unwrap();
            assert!(returned == generate_pattern(OVER_BUFFER_BYTES));
            rest.join().unwrap();
        });
    });
}

#[test]
fn idle_proc_polls_epoll_shards_of_cpu_bound_procs() {
    support::Child::new().procs(4).debug("asyncpreemptoff=1").run(|| {
        runtime::run(|| {
            let streams = run_round_trips((0..32).map(|_| connect_to_echo_task()).collect(), 20);
            assert!(list_descriptors_by_shard().len() > 1);
            for _ in 0..3 {
                runtime::go(|| {
                    loop {
                        std::hint::spin_loop()
                    }
                });
            }
            runtime::time::sleep(SHORT_DELAY);
            run_round_trips(streams, 20);
        });
    });
}

#[test]
fn clones_share_one_registration() {
    support::run_with_proc_counts(&[1], || {
        let listener = crate::bind_listener();
        for _ in 0..4 {
            let clone = listener.try_clone().unwrap();
            crate::spawn_until_blocked(move || clone.accept());
        }
        support::wait_until("the listener is registered", || !list_descriptors_by_shard().is_empty());
        assert_eq!(list_descriptors_by_shard().concat().len(), 1);
    });
}

#[test]
fn many_procs_start_and_serve_under_a_low_descriptor_limit() {
    support::run_with_proc_counts(&[16], || {
        setrlimit(Resource::RLIMIT_NOFILE, 24, 24).unwrap();
        runtime::run(|| run_round_trips((0..4).map(|_| connect_to_echo_task()).collect(), 20));
    });
}
