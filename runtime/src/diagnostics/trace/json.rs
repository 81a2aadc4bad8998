//! Chrome's trace format: one process, in which each P is a thread.

use crate::sys::clock::{MICROSECOND, Nanos};
use crate::task::TaskMetaSnapshot;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::ops::Range;

/// Writes one event to a line.
pub(super) struct Writer<W>(W);

impl<W: Write> Writer<W> {
    pub(super) fn new(mut out: W) -> io::Result<Writer<W>> {
        writeln!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        write!(out, r#"{{"ph":"M","pid":1,"tid":0,"name":"process_name","args":{{"name":"scheduler"}}}}"#)?;
        Ok(Writer(out))
    }

    pub(super) fn write_track(&mut self, proc: usize) -> io::Result<()> {
        self.begin_event('M', proc)?;
        write!(self.0, r#""name":"thread_name","args":{{"name":"P{proc}"}}}}"#)
    }

    /// Named after the task or else its spawn site, so that tasks of a kind share a colour.
    pub(super) fn write_slice(
        &mut self,
        proc: usize,
        span: Range<Nanos>,
        task: &TaskMetaSnapshot,
        worker: usize,
    ) -> io::Result<()> {
        self.begin_event('X', proc)?;
        let (start, length) = (format_micros(span.start), format_micros(span.end - span.start));
        write!(self.0, r#""ts":{start},"dur":{length},"args":{{"task":{},"worker":{worker}"#, task.id)?;
        let site = format_args!("{}:{}", escape_json(task.site.file()), task.site.line());
        match &task.name {
            Some(name) => write!(self.0, r#","site":"{site}"}},"name":"{}"}}"#, escape_json(name)),
            None => write!(self.0, r#"}},"name":"{site}"}}"#),
        }
    }

    pub(super) fn write_instant(
        &mut self,
        proc: usize,
        at: Nanos,
        name: &str,
        arguments: &[(&str, u64)],
    ) -> io::Result<()> {
        self.begin_event('i', proc)?;
        write!(self.0, r#""s":"t","ts":{},"name":"{name}","args":{{"#, format_micros(at))?;
        for (index, (key, value)) in arguments.iter().enumerate() {
            write!(self.0, r#"{}"{key}":{value}"#, if index == 0 { "" } else { "," })?;
        }
        self.0.write_all(b"}}")
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.0.write_all(b"\n]}\n")?;
        self.flush()
    }

    /// The `tid` is offset, because viewers reserve 0 and treat `tid == pid` as the main thread.
    fn begin_event(&mut self, phase: char, proc: usize) -> io::Result<()> {
        write!(self.0, ",\n{{\"ph\":\"{phase}\",\"pid\":1,\"tid\":{},", proc + FIRST_TID)
    }
}

const FIRST_TID: usize = 100;

fn format_micros(nanos: Nanos) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", nanos / MICROSECOND, nanos % MICROSECOND))
}

/// The contents of a JSON string, without its quotes.
fn escape_json(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        let needs_escape = |byte: u8| matches!(byte, ..b' ' | b'"' | b'\\');
        let mut rest = text;
        while let Some(index) = rest.bytes().position(needs_escape) {
            write!(f, "{}\\u{:04x}", &rest[..index], rest.as_bytes()[index])?;
            rest = &rest[index + 1..];
        }
        f.write_str(rest)
    })
}
