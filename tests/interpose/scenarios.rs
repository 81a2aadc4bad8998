//! Programs for the deadlock check, which a test harness's threads would disable. The argument selects one.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Barrier, Condvar, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

runtime::park_blocking_calls!();

/// Longer than the deadlock check takes.
const DELAY: Duration = Duration::from_secs(3);

fn lock_in_opposite_orders() {
    let (locks, barrier) = ([Mutex::new(()), Mutex::new(())], Barrier::new(2));
    let lock_both = |first: usize| {
        let _guard = locks[first].lock();
        barrier.wait();
        drop(locks[1 - first].lock());
    };
    runtime::scope(|scope| {
        scope.spawn(|| lock_both(0));
        lock_both(1);
    });
}

/// `notify_one` changes the word under the waiters that it leaves parked.
fn wait_for_second_notification() {
    static TOKEN_COUNT: Mutex<usize> = Mutex::new(0);
    static CONDVAR: Condvar = Condvar::new();
    let take_token = || *CONDVAR.wait_while(TOKEN_COUNT.lock().unwrap(), |count| *count == 0).unwrap() -= 1;
    let tasks = [runtime::spawn(take_token), runtime::spawn(take_token)];
    thread::sleep(Duration::from_millis(50));
    *TOKEN_COUNT.lock().unwrap() += 1;
    CONDVAR.notify_one();
    tasks.into_iter().for_each(|task| task.join().unwrap());
}

fn wait_for_signal_handler() {
    static MAIN_TASK: OnceLock<thread::Thread> = OnceLock::new();
    extern "C" fn unpark_main_task(_signal: libc::c_int) {
        MAIN_TASK.wait().unpark();
    }
    MAIN_TASK.set(thread::current()).unwrap();
    // SAFETY: the handler only makes a futex call.
    unsafe {
        libc::signal(libc::SIGALRM, unpark_main_task as *const () as usize);
        libc::alarm(DELAY.as_secs() as u32);
    }
    thread::park();
}

/// The periodic sweep skips a word that has had a wake through the hook, so only the deadlock check can find this one.
fn wait_for_raw_wake() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the word is static, and there is no timeout.
    let call = |command: libc::c_int, value: u32| unsafe {
        libc::syscall(libc::SYS_futex, &WORD, command | libc::FUTEX_PRIVATE_FLAG, value, 0_usize)
    };
    let tasks = [(); 2].map(|()| runtime::spawn(move || call(libc::FUTEX_WAIT, 0)));
    while runtime::metrics().waiting < tasks.len() {
        runtime::yield_now();
    }
    call(libc::FUTEX_WAKE, 1);
    WORD.store(1, SeqCst);
    tasks.into_iter().for_each(|task| _ = task.join().unwrap());
}

fn create_sleep_command() -> Command {
    let mut command = Command::new("sleep");
    command.arg(DELAY.as_secs().to_string());
    command
}

#[runtime::main]
fn main() {
    let (sender, receiver) = mpsc::channel::<()>();
    match std::env::args().nth(1).expect("a scenario name").as_str() {
        "lock order" => lock_in_opposite_orders(),
        "condvar" => wait_for_second_notification(),
        "mpsc" => _ = receiver.recv(),
        "timeout" => _ = receiver.recv_timeout(DELAY),
        "thread" => {
            thread::spawn(move || (thread::sleep(DELAY), sender.send(())));
            receiver.recv().unwrap();
        }
        "signal handler" => wait_for_signal_handler(),
        "raw wake" => wait_for_raw_wake(),
        "child" => _ = create_sleep_command().status().unwrap(),
        "pipe" => _ = create_sleep_command().stderr(Stdio::inherit()).output().unwrap(),
        // With two pipes, std polls.
        "poll" => _ = create_sleep_command().output().unwrap(),
        name => panic!("there is no scenario {name:?}"),
    }
}
