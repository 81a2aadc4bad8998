//! A trace as text, without the runtime's own frames.

use super::resolve::Frame;
use crate::fiber::Trace;
use std::collections::HashMap;
use std::fmt::Write;

/// std, and the crate that the runtime's locks are built with.
const LIBRARY_FILES: [&str; 3] = ["/rustc/", "/rustlib/", "/lock_api-"];
const LIBRARY_NAMES: [&str; 5] = ["std::", "core::", "alloc::", "__rust", "lock_api::"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Runtime,
    /// One of [`LIBRARY_NAMES`], or the system's libraries.
    Library,
    Program,
}

pub(super) struct TraceFormatter<'a> {
    frames: &'a HashMap<usize, Vec<Frame>>,
    /// The directory of the runtime's sources, as the debug information has it.
    source_root: &'a str,
}

/// An address whose source location is in this file.
#[inline(never)]
pub(super) fn get_marker_address() -> usize {
    (get_marker_address as *const ()).addr()
}

impl<'a> TraceFormatter<'a> {
    pub(super) fn new(frames: &'a HashMap<usize, Vec<Frame>>) -> TraceFormatter<'a> {
        // `file!()` may start with any prefix, so keep one component for each module below the crate's root.
        let depth = module_path!().matches("::").count();
        let root_length = file!().rmatch_indices('/').nth(depth - 1).map_or(0, |(separator, _)| separator + 1);
        let (compiled_root, relative_path) = file!().split_at(root_length);
        let find_source_root = || {
            let location = frames.get(&get_marker_address())?.last()?.location.as_deref()?;
            Some(location.split_once(relative_path)?.0)
        };
        // The runtime may have no debug information of its own, while its code that is inlined in the program does.
        TraceFormatter { frames, source_root: find_source_root().unwrap_or(compiled_root) }
    }

    /// Keeps the program's own calls, those between them, and those that it is in. If those lead into the runtime, it keeps
    /// only the outermost.
    pub(super) fn format(&self, trace: &Trace) -> String {
        let frames = Vec::from_iter(trace.addresses.iter().filter_map(|address| self.frames.get(address)).flatten());
        let mut origins = Vec::from_iter(frames.iter().map(|frame| self.classify(frame)));
        // Without debug information, code that is inlined into the task's entry point has no frame of its own.
        if !origins.contains(&Origin::Program)
            && let Some(entry) = frames.iter().rposition(|frame| frame.function.contains("runtime::spawn::"))
        {
            origins[entry] = Origin::Program;
        }
        let innermost = origins.iter().position(|&origin| origin == Origin::Program).unwrap_or(0);
        let first = if origins[..innermost].contains(&Origin::Runtime) { innermost - 1 } else { 0 };
        let end = origins.iter().rposition(|&origin| origin == Origin::Program).map_or(frames.len(), |last| last + 1);
        let mut text = String::new();
        for Frame { function, location, library } in &frames[first..end] {
            _ = match (location, library) {
                (Some(location), _) => writeln!(text, "{function} at {}", shorten_path(location)),
                (None, Some(library)) => writeln!(text, "{function} in {library}"),
                (None, None) => writeln!(text, "{function}"),
            };
        }
        if trace.is_truncated && !text.is_empty() {
            text.push_str("(the unwind tables do not lead to the callers)\n");
        } else if trace.is_inferred && !text.is_empty() {
            text.push_str("(inferred from the stack's contents: the innermost calls may be missing or wrong)\n");
        }
        text
    }

    fn classify(&self, frame: &Frame) -> Origin {
        // Inlined functions may have no path in their names, so prefer the source location.
        let (is_runtime, is_library) = match &frame.location {
            Some(location) => {
                // A relative root may follow any directory.
                let is_runtime = location
                    .split_once(self.source_root)
                    .is_some_and(|(prefix, _)| prefix.is_empty() || prefix.ends_with('/'));
                (is_runtime, LIBRARY_FILES.iter().any(|part| location.contains(part)))
            }
            None => {
                let name = frame.function.trim_start_matches('<');
                (name.starts_with("runtime::"), LIBRARY_NAMES.iter().any(|start| name.starts_with(start)))
            }
        };
        if is_runtime {
            Origin::Runtime
        } else if is_library || frame.is_in_system_library() {
            Origin::Library
        } else {
            Origin::Program
        }
    }
}

/// A file of a dependency or of std is named from its crate on.
fn shorten_path(location: &str) -> &str {
    let strip_through_directory = |cache: &str| Some(location.split_once(cache)?.1.split_once('/')?.1);
    ["/registry/src/", "/git/checkouts/", "/rustc/"].into_iter().find_map(strip_through_directory).unwrap_or(location)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The marker has no location, and the runtime's inlined calls have no path in their names.
    #[test]
    fn runtime_frames_are_trimmed_if_only_the_program_has_line_tables() {
        let root = file!().strip_suffix("diagnostics/symbolize/format.rs").unwrap();
        for directory in ["", "./", "/checkout/"] {
            let calls = [
                ("runtime::park::park_task", None),
                ("wait_for_value", Some(format!("{directory}{root}chan/transfer.rs:1"))),
                ("recv", Some(format!("{directory}{root}chan/receiver.rs:2"))),
                // The program's directory only ends with the name of the runtime's.
                ("read_job", Some(format!("{directory}my-{root}main.rs:3"))),
                ("run_task", Some(format!("{directory}{root}spawn/entry.rs:4"))),
                ("runtime::fiber::fiber_main", None),
            ];
            let trace = Trace { addresses: Vec::from_iter(0..calls.len()), ..Trace::default() };
            let frames =
                calls.map(|(function, location)| vec![Frame { function: function.into(), location, library: None }]);
            let frames = HashMap::from_iter(frames.into_iter().enumerate());
            assert_eq!(
                TraceFormatter::new(&frames).format(&trace),
                format!("recv at {directory}{root}chan/receiver.rs:2\nread_job at {directory}my-{root}main.rs:3\n")
            );
        }
    }
}
