//! Programs that are deadlocked, and programs that only seem so, for `deadlock.rs`.

use runtime::{chan, context::Context, io::Pollable, process::CommandExt, signal, time};
use std::cell::Cell;
use std::io::Read;
use std::thread;
use std::time::Duration;

/// Longer than two deadlock checks.
const IDLE_INTERVAL: Duration = Duration::from_millis(2300);
const TIMEOUT_SECONDS: u32 = 30;

fn main() {
    // SAFETY: the call has no preconditions.
    unsafe { libc::alarm(TIMEOUT_SECONDS) };
    let scenario = std::env::args().nth(1).expect("a scenario");
    if scenario == "thread's pipe" {
        runtime::go(wait_forever);
        return read_pipe();
    }
    runtime::run(|| match scenario.as_str() {
        "channel" => wait_forever(),
        "idle socket" => {
            let _listener = runtime::net::TcpListener::bind("127.0.0.1:0").unwrap();
            wait_forever();
        }
        "parked thread" => {
            thread::spawn(wait_forever);
            wait_forever();
        }
        "future" => runtime::spawn_async(std::future::pending()).join().unwrap(),
        "after a timer" => {
            time::sleep(IDLE_INTERVAL / 2);
            wait_forever();
        }
        "after a task" => {
            runtime::spawn(|| ()).join().unwrap();
            wait_forever();
        }
        "parked destructor" => wait_for_destructor(wait_forever),
        "destructor" => wait_for_destructor(|| ()),
        "blocked destructor" => wait_for_destructor(|| thread::sleep(IDLE_INTERVAL)),
        "destructor's pipe" => wait_for_destructor(read_pipe),
        "thread" => wait_for_thread(thread::sleep),
        "thread's deadline" => wait_for_thread(|interval| _ = chan::never::<()>().recv_timeout(interval)),
        "timer" => _ = time::after(IDLE_INTERVAL).recv().unwrap(),
        "endless sleep" => {
            exit_on_alarm();
            time::sleep(Duration::MAX);
        }
        "pipe" => read_pipe(),
        "future's child" => {
            let mut command = std::process::Command::new("sleep");
            command.arg(IDLE_INTERVAL.as_secs_f64().to_string()).status_context(&Context::background()).unwrap();
        }
        "signal" => {
            let signals = signal::notify(&[signal::SIGALRM]).unwrap();
            arm_alarm();
            signals.recv().unwrap();
        }
        "undetected" => {
            exit_on_alarm();
            wait_forever();
        }
        "blocked" => runtime::spawn(|| thread::sleep(IDLE_INTERVAL)).join().unwrap(),
        unknown => panic!("no scenario {unknown:?}"),
    });
}

#[inline(never)]
fn wait_forever() {
    let (_sender, receiver) = chan::bounded::<()>(0);
    receiver.recv().unwrap();
}

fn wait_for_thread(pause: fn(Duration)) {
    let (sender, receiver) = chan::bounded(0);
    thread::spawn(move || {
        pause(IDLE_INTERVAL);
        sender.send(())
    });
    receiver.recv().unwrap();
}

/// Waits for a sender that a finished task has left in a thread-local, which calls `pause` before it sends.
fn wait_for_destructor(pause: fn()) {
    struct SendOnDrop(fn(), chan::Sender<()>);

    impl Drop for SendOnDrop {
        fn drop(&mut self) {
            self.0();
            self.1.send(()).unwrap();
        }
    }

    thread_local!(static SEND_ON_DROP: Cell<Option<SendOnDrop>> = const { Cell::new(None) });
    let (sender, receiver) = chan::bounded(1);
    runtime::go(move || SEND_ON_DROP.set(Some(SendOnDrop(pause, sender))));
    receiver.recv().unwrap();
}

fn read_pipe() {
    let mut child = std::process::Command::new("sleep");
    let mut child =
        child.arg(IDLE_INTERVAL.as_secs_f64().to_string()).stdout(std::process::Stdio::piped()).spawn().unwrap();
    assert_eq!(Pollable::new(child.stdout.take().unwrap()).unwrap().read(&mut [0]).unwrap(), 0);
    child.wait().unwrap();
}

fn arm_alarm() {
    // SAFETY: the call has no preconditions.
    unsafe { libc::alarm(IDLE_INTERVAL.as_secs() as u32 + 1) };
}

fn exit_on_alarm() {
    extern "C" fn exit(_: libc::c_int) {
        // SAFETY: the call is safe in a handler.
        unsafe { libc::_exit(0) }
    }
    // SAFETY: `exit` is a handler.
    unsafe { libc::signal(libc::SIGALRM, exit as *const () as usize) };
    arm_alarm();
}
