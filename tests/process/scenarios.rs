//! Programs with a real `main`, for `exit.rs`. The first argument selects one.

use nix::sys::resource::{Resource, setrlimit};
use runtime::sync::WaitGroup;
use runtime::{Builder, chan, go, time};
use std::cell::RefCell;
use std::hint::black_box;
use std::io::{BufWriter, Stdout, Write, stdout};
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::{self, ExitCode};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const TIMEOUT_SECONDS: u32 = 30;
const SHORT_DELAY: Duration = Duration::from_millis(20);

fn main() -> ExitCode {
    nix::unistd::alarm::set(TIMEOUT_SECONDS);
    // A shell ignores this signal for a background job.
    // SAFETY: the default action has no handler.
    unsafe { libc::signal(libc::SIGQUIT, libc::SIG_DFL) };
    let scenario = get_scenario();
    if scenario == "unwind after slow hook" {
        return_during_panic_hook();
        return ExitCode::SUCCESS;
    }

    if scenario == "thread-local in run" {
        runtime::run(|| write_to_thread_local(&scenario));
        return ExitCode::SUCCESS;
    }

    #[runtime::main]
    fn main() {
        let scenario = get_scenario();
        if scenario.starts_with("unwind") || scenario.starts_with("catch") {
            return_during_unwind(&scenario);
        } else if scenario.starts_with("thread-local") {
            write_to_thread_local(&scenario);
        } else {
            end_process(&scenario);
        }
    }
    main()
}

fn get_scenario() -> String {
    std::env::args().nth(1).expect("a scenario as the first argument")
}

/// Sleeps for its duration when it is dropped, and then prints.
struct SlowDrop(Duration);

impl Drop for SlowDrop {
    fn drop(&mut self) {
        time::sleep(self.0);
        print!("dropped");
    }
}

/// Returns as soon as a panicking task has dropped its sender, which is before that task's last destructor ends.
fn return_during_unwind(scenario: &str) {
    let (sender, receiver) = chan::bounded::<()>(0);
    let delay = if scenario == "unwind indefinitely" { Duration::MAX } else { SHORT_DELAY };
    let skips_hook = scenario == "unwind from resume_unwind";
    let fail = move || {
        let _slow_drop = SlowDrop(delay);
        let _sender = sender;
        if skips_hook {
            panic::resume_unwind(Box::new(()));
        }
        panic!("expected failure");
    };
    match scenario {
        "unwind with custom hook" => {
            panic::set_hook(Box::new(|_| ()));
            go(fail);
        }
        "unwind through scope" => go(|| runtime::scope(|_| fail())),
        "unwind in wait group" => WaitGroup::new().go(fail),
        "unwind in named task" => Builder::new().name("producer").go(fail).unwrap(),
        "catch in go" => go(|| _ = panic::catch_unwind(AssertUnwindSafe(fail))),
        "catch in spawn" => _ = runtime::spawn(fail),
        _ => go(fail),
    }
    receiver.recv().unwrap_err();
    if scenario == "unwind during exit call" {
        process::exit(0);
    }
}

fn return_during_panic_hook() {
    let (sender, receiver) = mpsc::channel();
    panic::set_hook(Box::new(move |_| {
        sender.send(()).unwrap();
        thread::sleep(SHORT_DELAY);
    }));
    go(|| {
        let _slow_drop = SlowDrop(SHORT_DELAY);
        panic!("expected failure");
    });
    receiver.recv().unwrap();
}

fn write_to_thread_local(scenario: &str) {
    thread_local! {
        static OUTPUT: RefCell<(SlowDrop, BufWriter<Stdout>)> = RefCell::new((SlowDrop(SHORT_DELAY), BufWriter::new(stdout())));
    }
    OUTPUT.with_borrow_mut(|(_, output)| write!(output, " and flushed").unwrap());
    match scenario {
        "thread-local and panic" => panic!("expected failure"),
        "thread-local and fork" => {
            let mut command = process::Command::new("true");
            // SAFETY: the hook does nothing. It makes std call `fork` instead of `posix_spawn`.
            unsafe { command.pre_exec(|| Ok(())) }.status().unwrap();
        }
        _ => {}
    }
}

/// Leaves text in libc's buffer and in std's, and has the runtime end the process.
fn end_process(scenario: &str) {
    // SAFETY: the format is a C string without conversions.
    unsafe { libc::printf(c"C ".as_ptr()) };
    print!("rust");
    let _stdout_lock = scenario.starts_with("locked").then(|| stdout().lock());
    match scenario.trim_start_matches("locked ") {
        "panic" => go(|| panic!("expected failure")),
        "panic beside lock holder" => {
            let _stdout_lock = stdout().lock();
            go(|| panic!("expected failure"));
            time::sleep(5 * SHORT_DELAY);
        }
        "panic with blocked handler" => {
            extern "C" fn block_indefinitely() {
                thread::sleep(Duration::MAX);
            }
            // SAFETY: the handler is a safe function.
            unsafe { libc::atexit(block_indefinitely) };
            go(|| panic!("expected failure"));
        }
        "exit in destructor" => go(|| {
            let _guard = std::mem::DropGuard::new(7, |status| process::exit(status));
            panic!("expected failure");
        }),
        "deadlock" => _ = chan::never::<()>().recv(),
        "quit" => nix::sys::signal::raise(nix::sys::signal::SIGQUIT).unwrap(),
        "overflow" => go(|| recurse(|| ())),
        "overflow in print" => go(|| recurse(|| println!())),
        "no stack" => {
            setrlimit(Resource::RLIMIT_AS, 1 << 30, 1 << 30).unwrap();
            (0..2000).for_each(|_| go(|| time::sleep(Duration::MAX)));
        }
        unknown => panic!("no scenario {unknown:?}"),
    }
    time::sleep(Duration::MAX);
}

fn recurse(step: fn()) {
    step();
    if black_box(true) {
        recurse(step);
    }
    black_box(());
}
