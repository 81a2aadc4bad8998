use super::*;
use serde_json::Value;
use std::collections::HashMap;
use support::{Child, Output};

/// Checks that the file is whole, and that no two slices on a track overlap.
fn record_trace(child: Child, body: impl FnOnce()) -> (Vec<Value>, Output) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "what an earlier run left ".repeat(10_000)).unwrap();
    let output = child.env("RUNTIME_TRACE", file.path()).output(body);
    let trace = serde_json::from_slice::<Value>(&std::fs::read(&file).unwrap());
    let Value::Array(events) = trace.unwrap_or_else(|error| panic!("{error}: {output}"))["traceEvents"].take() else {
        panic!("no events");
    };
    let (nanos, mut ends) = (|micros: &Value| (micros.as_f64().unwrap() * 1000.0).round() as u64, HashMap::new());
    for slice in events.iter().filter(|event| event["ph"] == "X") {
        let previous_end = ends.insert(slice["tid"].as_u64(), nanos(&slice["ts"]) + nanos(&slice["dur"]));
        assert!(previous_end <= Some(nanos(&slice["ts"])), "{slice} overlaps");
    }
    (events, output)
}

fn find_events<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["name"] == name).collect()
}

#[test]
fn trace_has_tracks_slices_and_instants() {
    const SPECIAL_NAME: &str = "\"},{\\ \n\t\0 é 🦀 </script>";
    let (events, output) = record_trace(Child::new().procs(2), || {
        runtime::run(|| {
            spawn_named(SPECIAL_NAME, || (0..3).for_each(|_| runtime::time::sleep(MILLISECOND))).join().unwrap();
            while runtime::metrics().steals == 0 {
                let task = runtime::spawn(|| ());
                while !task.is_finished() {}
            }
            (0..3).for_each(|_| drop((spawn_named("cpu-bound", spin_forever), spawn_named("blocker", block_forever))));
            poll_until(runtime::metrics, |now| now.handoffs > 0 && now.preemptions > 3);
            runtime::set_max_procs(3);
        });
    });
    assert!(output.returned && output.stderr.is_empty(), "{output}");
    let tracks = find_events(&events, "thread_name").into_iter().map(|track| &track["args"]["name"]);
    assert!(tracks.eq(["P0", "P1", "P2"]));
    assert!(find_events(&events, SPECIAL_NAME).len() >= 4);
    for name in ["main", "cpu-bound", "blocker", "steal", "hand-off", "preemption"] {
        assert!(!find_events(&events, name).is_empty(), "no {name}");
    }
    assert_eq!(find_events(&events, "resize")[0]["args"], serde_json::json!({"from": 2, "to": 3}));
}

#[test]
fn trace_is_complete_when_task_calls_exit() {
    let (events, output) = record_trace(Child::new().procs(2), || {
        runtime::run(|| {
            (0..1000).for_each(|_| spawn_named("job", || ()).join().unwrap());
            std::process::exit(7);
        })
    });
    assert_eq!(output.status.code(), Some(7), "{output}");
    let jobs: std::collections::HashSet<_> =
        find_events(&events, "job").iter().map(|job| &job["args"]["task"]).collect();
    assert_eq!(jobs.len(), 1000);
}

#[test]
fn slow_trace_file_drops_events_without_blocking() {
    let directory = tempfile::tempdir().unwrap();
    let pipe = directory.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let output = Child::new().procs(1).env("RUNTIME_TRACE", &pipe).output(|| {
        let pipe = std::env::var("RUNTIME_TRACE").unwrap();
        let reader = std::thread::spawn(|| std::fs::File::open(pipe).unwrap());
        runtime::run(|| (0..200_000).for_each(|_| runtime::go(|| ())));
        poll_until(runtime::metrics, |now| now.tasks == 0);
        runtime::go(|| (0..u64::MAX).for_each(|_| runtime::time::sleep(MILLISECOND)));
        let mut lines = std::io::BufRead::lines(std::io::BufReader::new(reader.join().unwrap()));
        assert!(lines.any(|line| line.unwrap().contains("events lost")));
        std::thread::spawn(|| lines.count());
    });
    assert!(output.returned && output.stderr.is_empty(), "{output}");
}

#[test]
fn unwritable_trace_file_produces_one_warning() {
    let (directory, taken) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    taken.as_file().lock().unwrap();
    let missing = directory.path().join("missing/trace.json");
    let cases = [(&*missing, "No such file"), ("/dev/full".as_ref(), "No space"), (taken.path(), "another process")];
    for (path, cause) in cases {
        let output = Child::new().env("RUNTIME_TRACE", path).output(|| assert_eq!(runtime::run(|| 7), 7));
        assert!(output.returned && output.stderr.lines().count() == 1, "{output}");
        assert!(output.stderr.contains("RUNTIME_TRACE") && output.stderr.contains(cause), "{output}");
    }
}
