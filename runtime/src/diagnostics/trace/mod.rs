//! `RUNTIME_TRACE=FILE`: a thread that turns the scheduler's events into a file while the program runs.

mod json;
mod slices;

use crate::sched::{self, trace_buffer};
use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos, SECOND};
use crate::sys::process;
use crate::util::parker::Parker;
use slices::Slicer;
use std::fs::{File, TryLockError};
use std::io::{self, BufWriter};
use std::path::Path;
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;

const DRAIN_INTERVAL: Nanos = 5 * MILLISECOND;
/// An event is kept for this long, in case an earlier one has yet to reach another P's buffer.
const REORDER_WINDOW: Nanos = MILLISECOND;
/// How long the end of the process waits for a file that accepts no more data, such as a pipe without a reader.
const TRACE_FLUSH_TIMEOUT: Nanos = 10 * SECOND;
const BUFFER_SIZE: usize = 256 << 10;

/// The process that writes the trace. A forked child inherits the exit handler, but not the thread.
static WRITER_PROCESS: OnceLock<u32> = OnceLock::new();
static STOP_PARKER: Parker = Parker::new();
static IS_DONE: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());

pub(super) fn start(path: &'static Path) {
    let report_error = move |error: io::Error| {
        trace_buffer::disable();
        process::warn(format_args!("cannot write the trace to {path:?} (RUNTIME_TRACE): {error}"));
    };
    let started = create_file(path).and_then(|file| {
        trace_buffer::enable(sched::get_proc_count());
        sched::spawn_service_thread(c"runtime-trace", move || {
            write_events(file).unwrap_or_else(report_error);
            if let Ok(mut is_done) = IS_DONE.0.lock() {
                *is_done = true;
            }
            IS_DONE.1.notify_all();
        })
    });
    if let Err(error) = started {
        return report_error(error);
    }
    WRITER_PROCESS.get_or_init(std::process::id);
    process::register_exit_handler(finish_trace);
}

/// Completes the file, if there is one.
pub(super) extern "C" fn finish_trace() {
    let _bypass = crate::sys::syscall::BypassGuard::new();
    if WRITER_PROCESS.get() == Some(&std::process::id())
        && let Ok(is_done) = IS_DONE.0.lock()
    {
        STOP_PARKER.unpark();
        drop(IS_DONE.1.wait_timeout_while(is_done, Duration::from_nanos(TRACE_FLUSH_TIMEOUT), |is_done| !*is_done));
    }
}

/// Child processes inherit the variable, and must not overwrite their parent's file.
fn create_file(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    if file.metadata()?.is_file() {
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(io::Error::other("another process is writing its trace there"));
        }
        file.set_len(0)?;
    }
    Ok(file)
}

fn write_events(file: File) -> io::Result<()> {
    let mut slicer = Slicer::new(json::Writer::new(BufWriter::with_capacity(BUFFER_SIZE, file))?);
    let (mut events, mut next_drain_at) = (Vec::new(), 0);
    loop {
        let is_last = STOP_PARKER.park_until(next_drain_at);
        if is_last {
            trace_buffer::disable();
        }
        let now = clock::now();
        next_drain_at = now + DRAIN_INTERVAL;
        trace_buffer::drain(|at, proc, event| events.push((at, proc, event)));
        events.sort_by_key(|&(at, ..)| at);
        let cutoff = if is_last { NEVER } else { now.saturating_sub(REORDER_WINDOW) };
        let ordered_count = events.partition_point(|&(at, ..)| at < cutoff);
        events.drain(..ordered_count).try_for_each(|(at, proc, event)| slicer.add_event(at, proc, event))?;
        if is_last {
            return slicer.finish(clock::now());
        }
        slicer.flush()?;
    }
}
