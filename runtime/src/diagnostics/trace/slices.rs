//! From events, sorted by time, to a slice for each interval in which a task had a P.

use super::json::Writer;
use crate::sched::trace_buffer::Event;
use crate::sys::clock::Nanos;
use crate::task::TaskMetaSnapshot;
use std::io::{self, Write};

pub(super) struct Slicer<W> {
    out: Writer<W>,
    tracks: Vec<Track>,
    /// By worker.
    tasks: Vec<Option<RunningTask>>,
}

#[derive(Default)]
struct Track {
    /// The worker whose task has the P, and since when.
    open: Option<(usize, Nanos)>,
    /// Nothing is written before this, so slices never overlap.
    last_event_at: Nanos,
}

struct RunningTask {
    task: TaskMetaSnapshot,
    /// The only P on which the worker may have a slice open.
    proc: usize,
}

impl<W: Write> Slicer<W> {
    pub(super) fn new(out: Writer<W>) -> Slicer<W> {
        Slicer { out, tracks: Vec::new(), tasks: Vec::new() }
    }

    pub(super) fn add_event(&mut self, at: Nanos, proc: usize, event: Event) -> io::Result<()> {
        self.add_tracks(proc + 1)?;
        let at = at.max(self.tracks[proc].last_event_at);
        match event {
            Event::TaskRun { worker, task } => {
                self.take_task(worker, at)?;
                self.open_slice(proc, worker, task, at)?;
            }
            Event::ProcAcquire { worker } => match self.take_task(worker, at)? {
                Some(task) => self.open_slice(proc, worker, task, at)?,
                None => self.close_slice(proc, at)?,
            },
            Event::TaskStop { worker } => _ = self.take_task(worker, at)?,
            Event::ProcRelease => self.close_slice(proc, at)?,
            Event::Steal { victim, tasks } => {
                self.out.write_instant(proc, at, "steal", &[("from P", victim as u64), ("tasks", tasks as u64)])?;
            }
            Event::HandOff => self.out.write_instant(proc, at, "hand-off", &[])?,
            Event::Preemption => self.out.write_instant(proc, at, "preemption", &[])?,
            Event::Resize { from, to } => {
                self.add_tracks(to)?;
                if from > 0 {
                    self.out.write_instant(proc, at, "resize", &[("from", from as u64), ("to", to as u64)])?;
                }
            }
            Event::Lost(events) => {
                // What ran in the gap is not known, and nor is what its worker runs now.
                let Track { open, last_event_at } = self.tracks[proc];
                if let Some((worker, _)) = open {
                    self.take_task(worker, last_event_at)?;
                }
                self.out.write_instant(proc, at, "events lost", &[("events", events)])?;
            }
        }
        self.tracks[proc].last_event_at = at;
        Ok(())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub(super) fn finish(mut self, now: Nanos) -> io::Result<()> {
        (0..self.tracks.len()).try_for_each(|proc| self.close_slice(proc, now))?;
        self.out.finish()
    }

    fn add_tracks(&mut self, count: usize) -> io::Result<()> {
        while self.tracks.len() < count {
            self.out.write_track(self.tracks.len())?;
            self.tracks.push(Track::default());
        }
        Ok(())
    }

    fn open_slice(&mut self, proc: usize, worker: usize, task: TaskMetaSnapshot, at: Nanos) -> io::Result<()> {
        self.close_slice(proc, at)?;
        self.tasks.resize_with(self.tasks.len().max(worker + 1), || None);
        self.tasks[worker] = Some(RunningTask { task, proc });
        self.tracks[proc].open = Some((worker, at));
        Ok(())
    }

    fn close_slice(&mut self, proc: usize, at: Nanos) -> io::Result<()> {
        let track = &mut self.tracks[proc];
        let Some((worker, since)) = track.open.take() else { return Ok(()) };
        track.last_event_at = track.last_event_at.max(at);
        let Some(RunningTask { task, .. }) = &self.tasks[worker] else { return Ok(()) };
        self.out.write_slice(proc, since..track.last_event_at, task, worker)
    }

    /// Ends the worker's slice, if it has one, and removes and returns its task.
    fn take_task(&mut self, worker: usize, at: Nanos) -> io::Result<Option<TaskMetaSnapshot>> {
        let Some(&Some(RunningTask { proc, .. })) = self.tasks.get(worker) else { return Ok(None) };
        if self.tracks[proc].open.is_some_and(|(owner, _)| owner == worker) {
            self.close_slice(proc, at)?;
        }
        Ok(self.tasks[worker].take().map(|running| running.task))
    }
}
