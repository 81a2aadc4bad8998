//! `RUNTIME_DEBUG=schedtrace=MS`: Go's line about the scheduler, at intervals.

use crate::sched::{self, SchedulerStats};
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::process;
use std::time::Duration;

pub(super) fn start(interval: Duration) {
    let print_lines = move || {
        loop {
            process::write_stderr(&format_line(&sched::collect_stats()));
            crate::sys::syscall::sleep_thread(interval);
        }
    };
    if let Err(error) = sched::spawn_service_thread(c"runtime-sched", print_lines) {
        process::warn(format_args!("ignoring schedtrace: cannot start its thread: {error}"));
    }
}

fn format_line(stats: &SchedulerStats) -> String {
    let SchedulerStats { idle_procs, searching_threads, idle_threads, global_queue, tasks, steals, handoffs, .. } =
        stats;
    let queues: String = stats.local_queues.iter().map(|length| format!(" {length}")).collect();
    format!(
        "SCHED {}ms: gomaxprocs={} idleprocs={idle_procs} threads={} spinningthreads={searching_threads} \
         needspinning={} idlethreads={idle_threads} runqueue={global_queue} [{queues} ] tasks={tasks} steals={steals} \
         handoffs={handoffs} preemptions={}\n",
        clock::now() / MILLISECOND,
        stats.local_queues.len(),
        stats.threads,
        u8::from(stats.needs_thread),
        stats.preemptions,
    )
}
