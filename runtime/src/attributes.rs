//! The attribute macros, with their documentation.

/// Runs `main` as a task.
///
/// ```
/// #[runtime::main]
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     let text = runtime::spawn(|| "42").join().unwrap();
///     println!("{}", text.parse::<u32>()?);
///     Ok(())
/// }
/// ```
///
/// `main` takes no arguments and is not `async`. It may return any [`Termination`](std::process::Termination) type,
/// which is reported inside the task and so need not be `Send`. When it returns, the process ends without waiting for
/// other tasks.
///
/// # Options
///
/// - `max_procs = 2` sets the P count, unless `RUNTIME_MAX_PROCS` or `GOMAXPROCS` does.
/// - `crate = path` says where the runtime is. By default that is the path through which the attribute was named, so
///   `#[rt::main]` works for a dependency called `rt`; for a bare `#[main]` it is `::runtime`.
///
/// # Misuse
///
/// An `async fn`, arguments, and an unknown or invalid option are compile errors that name the cause:
///
/// ```compile_fail
/// #[runtime::main(max_procs = 0)]
/// fn main() {}
/// ```
pub use gmp_runtime_macros::main;

/// Makes a function a test that runs as a task. Use it in place of `#[test]`.
///
/// ```
/// #[runtime::test]
/// fn joins() {
///     assert_eq!(runtime::spawn(|| 7).join().unwrap(), 7);
/// }
/// ```
///
/// Return types, `#[should_panic]` and `#[ignore]` work as with `#[test]`. The tests of one binary share one runtime, and
/// with it one P count.
///
/// The test's tasks are those that descend from it. Their output is captured, and a panic that nothing joins fails this
/// test alone. A deadlock, a timeout or a leak fails it with a dump of those tasks. `docs/testing.md` in the repository has
/// the details.
///
/// # Options
///
/// - `timeout = "300ms"` fails the test after that much real time. Units range from `ns` to `days`, as in `"1.5s"` or `"2 min"`.
/// - `leak_check` fails the test if one of its tasks outlives it.
/// - `virtual_time`, with the feature `test-util`, gives its tasks a clock that moves only when all of them wait, and then
///   jumps to the next timer. Every timeout follows it, as do `Instant::now()` and `SystemTime::now()`.
/// - `max_procs` and `crate` are those of [`main`](macro@main).
///
/// ```test_harness
/// #[runtime::test(timeout = "10s", leak_check)]
/// fn worker_ends_with_its_channel() {
///     let (jobs, queue) = runtime::chan::bounded(0);
///     runtime::go(move || queue.iter().for_each(drop));
///     jobs.send(1).unwrap();
/// }
/// ```
///
/// # Misuse
///
/// An unknown or invalid option is a compile error that names the cause:
///
/// ```compile_fail
/// #[runtime::test(timeout = "300")]
/// fn joins() {}
/// ```
///
/// A task may simply block, so the function is not `async`:
///
/// ```compile_fail
/// #[runtime::test]
/// async fn joins() {}
/// ```
pub use gmp_runtime_macros::test;
