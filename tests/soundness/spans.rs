//! `tracing` spans belong to tasks.

use crate::{ParkedTasks, is_os_thread, lock_high_memory_tests, migrate, owns_tls, run_in_tasks, scale_task_count};
use runtime::compat::ManySpans;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::{fmt, io, panic, thread};
use support::{Child, run_in_child_process, run_with_proc_counts};
use tracing::{Level, Subscriber, debug, debug_span, info, info_span, subscriber};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::{Layer, filter::LevelFilter, prelude::*, registry, registry::LookupSpan};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self, events: FmtSpan) -> impl Layer<S> + use<S> {
        let log = self.clone();
        let layer =
            tracing_subscriber::fmt::layer().with_ansi(false).without_time().with_level(false).with_target(false);
        layer.with_span_events(events).with_writer(move || log.clone())
    }

    fn lines(&self) -> Vec<String> {
        str::from_utf8(&self.0.lock().unwrap()).unwrap().lines().map(|line| line.trim().to_owned()).collect()
    }

    /// Each of `count` tasks has logged each of `lines`, with its number for `#`, and nothing else.
    #[track_caller]
    fn assert_has(&self, count: usize, lines: &[&str]) {
        let for_task = |task: usize| lines.iter().map(move |line| line.replace('#', &task.to_string()));
        let (mut logged, mut expected) = (self.lines(), (0..count).flat_map(for_task).collect::<Vec<_>>());
        logged.sort_unstable();
        expected.sort_unstable();
        assert_eq!(logged.iter().zip(&expected).find(|(logged, expected)| logged != expected), None);
        assert_eq!(logged.len(), expected.len());
    }
}

fn log_in_spans(task: usize, wait: &dyn Fn()) {
    let _outer = info_span!("outer", task).entered();
    wait();
    info_span!("inner", task).in_scope(|| info!(task));
}

const IN_SPANS: &str = "outer{task=#}:inner{task=#}: task=#";
const IN_SPANS_WITH_CLOSE: [&str; 3] = [IN_SPANS, "outer{task=#}:inner{task=#}: close", "outer{task=#}: close"];

#[test]
fn spans_move_with_their_task() {
    run_with_proc_counts(&[1, 4], || {
        let log = Log::default();
        subscriber::set_global_default(registry().with(log.layer(FmtSpan::NONE))).unwrap();
        run_in_tasks(32, |task| log_in_spans(task, &migrate));
        log.assert_has(32, &[IN_SPANS]);
    });
}

#[test]
fn many_spans_serves_fifty_thousand_tasks() {
    let _lock = lock_high_memory_tests();
    Child::new().procs(2).run(|| {
        let log = Log::default();
        subscriber::set_global_default(ManySpans(registry().with(log.layer(FmtSpan::CLOSE)))).unwrap();
        ParkedTasks::spawn(scale_task_count(50_000), log_in_spans).release();
        log.assert_has(scale_task_count(50_000), &IN_SPANS_WITH_CLOSE);
    });
}

#[test]
fn scoped_subscriber_closes_parents_after_their_children() {
    run_in_child_process(|| {
        let log = Log::default();
        let wrapped = ManySpans(registry().with(log.layer(FmtSpan::CLOSE)));
        runtime::run(|| {
            subscriber::with_default(wrapped, || {
                let child = info_span!("parent").in_scope(|| [info_span!("child"), info_span!(parent: None, "root")]);
                migrate();
                drop(child);
            });
        });
        assert_eq!(log.lines(), ["parent:child: close", "parent: close", "root: close"]);
    });
}

#[test]
fn fields_arrive_intact_and_are_formatted_by_the_task() {
    struct Formatter;

    impl fmt::Debug for Formatter {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{}", !owns_tls() || !is_os_thread())
        }
    }

    fn log_fields() {
        let error: Box<dyn std::error::Error> = "broken".parse::<u8>().unwrap_err().into();
        let (text, bytes, later) = ("a b", &[1_u8, 2][..], tracing::field::Empty);
        let span = info_span!("all", a = -1, b = 2_u128, c = 0.5, text, later, bytes, error, by_task = ?Formatter);
        span.record("later", true).in_scope(|| info!("done"));
    }

    run_in_child_process(|| {
        let (plain, wrapped) = (Log::default(), Log::default());
        runtime::run(|| subscriber::with_default(registry().with(plain.layer(FmtSpan::NONE)), log_fields));
        runtime::run(|| subscriber::with_default(ManySpans(registry().with(wrapped.layer(FmtSpan::NONE))), log_fields));
        assert!(plain.lines().concat().contains("by_task=true"));
        assert_eq!(wrapped.lines(), plain.lines());
    });
}

#[test]
fn per_layer_filters_keep_their_results() {
    run_in_child_process(|| {
        let (info_log, debug_log) = (Log::default(), Log::default());
        let layers = registry()
            .with(info_log.layer(FmtSpan::NONE).with_filter(LevelFilter::from(Level::INFO)))
            .with(debug_log.layer(FmtSpan::NONE).with_filter(LevelFilter::from(Level::DEBUG)));
        subscriber::set_global_default(ManySpans(layers)).unwrap();
        runtime::run(|| {
            let _detail = debug_span!("detail").entered();
            info!("first");
            let _main = info_span!("main").entered();
            debug!("second");
            info!("third");
        });
        assert_eq!(info_log.lines(), ["first", "main: third"]);
        assert_eq!(debug_log.lines(), ["detail: first", "detail:main: second", "detail:main: third"]);
    });
}

#[test]
fn many_spans_serves_more_os_threads_than_the_registry_has_shards() {
    const THREAD_COUNT: usize = 4200;

    let _lock = lock_high_memory_tests();
    Child::new().procs(2).run(|| {
        let log = Log::default();
        subscriber::set_global_default(ManySpans(registry().with(log.layer(FmtSpan::CLOSE)))).unwrap();
        let (barrier, (arrival_sender, arrivals)) = (Barrier::new(THREAD_COUNT + 1), mpsc::channel());
        thread::scope(|scope| {
            for index in 0..THREAD_COUNT {
                let (barrier, arrival_sender) = (&barrier, arrival_sender.clone());
                let body = move || {
                    let result = panic::catch_unwind(|| log_in_spans(index, &|| ()));
                    arrival_sender.send(result.is_ok()).unwrap();
                    barrier.wait();
                };
                thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, body).unwrap();
            }
            let panic_count = arrivals.iter().take(THREAD_COUNT).filter(|is_ok| !is_ok).count();
            // The workers start only now, so they are beyond the limit too.
            let results = panic::catch_unwind(|| run_in_tasks(8, |index| log_in_spans(THREAD_COUNT + index, &migrate)));
            barrier.wait();
            assert_eq!((panic_count, results.is_ok()), (0, true));
        });
        log.assert_has(THREAD_COUNT + 8, &IN_SPANS_WITH_CLOSE);
    });
}
