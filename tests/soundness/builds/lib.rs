//! What each of the programs checks. With LTO, a thread-local's address stays in a register across a switch.

#[path = "../force_migration.rs"]
mod force_migration;
pub mod parked_calls;

use force_migration::{run_in_tasks, migrate};
use runtime::sync::WaitGroup;
use std::cell::Cell;
use std::hint::black_box;
use std::{fs, io};

/// Allocates, migrates and frees, and checks that the blocks, a thread-local and `errno` stay the task's.
pub fn check_allocation_across_migration() {
    thread_local!(static OWN: Cell<usize> = const { Cell::new(0) });

    run_in_tasks(32, |task| {
        OWN.set(0);
        for round in 0..2000 {
            let block = black_box(vec![task as u8; 1 + (round * 37) % 2000]);
            // SAFETY: the location is the caller's.
            unsafe { *libc::__errno_location() = 1000 + task as i32 };
            runtime::yield_now();
            assert_eq!(io::Error::last_os_error().raw_os_error(), Some(1000 + task as i32));
            if round % 100 == 0 {
                migrate();
            }
            assert_eq!(OWN.replace(round + 1), round);
            assert!(block.iter().all(|&byte| byte == task as u8));
        }
    });
}

/// Recurses through four times a task's stack, and moves to another thread while on a segment of stacker's.
pub fn grow_with_stacker() {
    fn recurse(depth: usize) -> usize {
        let frame = black_box([1_u8; 1024]);
        if depth == 0 {
            migrate();
            return 0;
        }
        stacker::maybe_grow(64 << 10, 1 << 20, || recurse(depth - 1)) + usize::from(black_box(&frame)[0])
    }

    run_in_tasks(4, |_| {
        assert!(stacker::remaining_stack().is_some_and(|left| (900 << 10..1100 << 10).contains(&left)));
        assert_eq!(recurse(4096), 4096);
    });
}

/// Resident memory and page tables for each parked task that has used the allocator.
pub fn measure_bytes_per_task() -> usize {
    const TASKS: usize = 50_000;

    fn read_memory_bytes() -> usize {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let lines = status.lines().filter(|line| line.starts_with("VmRSS") || line.starts_with("VmPTE"));
        lines.map(|line| 1024 * line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()).sum()
    }

    let (before, arrived) = (read_memory_bytes(), WaitGroup::new());
    arrived.add(TASKS);
    for arrived in std::iter::repeat_n(arrived.clone(), TASKS) {
        runtime::go(move || {
            let _held = black_box(Box::new(0_u64));
            (1..8).for_each(|power| drop(black_box(vec![1_u8; 8 << power])));
            arrived.done();
            runtime::time::sleep(std::time::Duration::from_secs(3600));
        });
    }
    arrived.wait();
    (read_memory_bytes() - before) / TASKS
}

/// With the argument `panic`, a task panics. Otherwise runs the checks, and prints the bytes that a task costs.
pub fn main() {
    if std::env::args().any(|argument| argument == "panic") {
        _ = runtime::spawn(|| panic!("on purpose")).join();
        return;
    }
    check_allocation_across_migration();
    println!("{}", measure_bytes_per_task());
    grow_with_stacker();
}
