//! `virtual_time`, without `park_blocking_calls!`.

#![cfg(target_env = "gnu")]

use crate::{Report, go_named, wait_forever};
use runtime::context::Context;
use runtime::net::{TcpListener, TcpStream, UnixStream};
use runtime::process::CommandExt;
use runtime::sync::{Condvar, Mutex, Semaphore, WaitGroup};
use runtime::{chan, select, time};
use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[runtime::test(virtual_time, timeout = "20s", leak_check)]
fn every_timeout_takes_exactly_its_duration() {
    let (sender, receiver) = chan::bounded::<()>(0);
    let (mutex, held_mutex, group) = (Mutex::new(()), Mutex::new(()), WaitGroup::new());
    let _guard = held_mutex.lock();
    group.add(1);
    let (stream, _peer) = UnixStream::pair().unwrap();
    let read = || (&stream).read(&mut [0]).unwrap_err().kind();
    let waits: [&dyn Fn(); 18] = [
        &|| time::sleep(HOUR),
        &|| time::sleep_until(Instant::now() + HOUR),
        &|| assert_eq!(Ok(Instant::now() + HOUR), time::after(HOUR).recv()),
        &|| assert!(receiver.recv_timeout(HOUR).is_err()),
        &|| assert!(sender.send_deadline((), Instant::now() + HOUR).is_err()),
        &|| select! { recv(receiver) -> _ => unreachable!(), default(HOUR) => {} },
        &|| select! { recv(receiver) -> _ => unreachable!(), recv(time::after(HOUR)) -> _ => {} },
        &|| assert!(Context::background().with_timeout(HOUR).done().recv().is_err()),
        &|| assert!(held_mutex.try_lock_for(HOUR).is_none()),
        &|| assert!(Condvar::new().wait_for(&mut mutex.lock(), HOUR).timed_out()),
        &|| assert!(Semaphore::new(0).acquire_timeout(HOUR).is_none()),
        &|| assert!(!group.wait_timeout(HOUR)),
        &|| runtime::block_on(time::sleep_async(HOUR)),
        &|| runtime::spawn_async(async { time::sleep_async(HOUR).await }).join().unwrap(),
        &|| {
            let sender = sender.clone();
            time::after_func(HOUR, move || sender.send(()).unwrap());
            receiver.recv().unwrap();
        },
        &|| {
            stream.set_read_deadline(Some(Instant::now() + HOUR)).unwrap();
            assert_eq!(read(), ErrorKind::TimedOut);
        },
        &|| {
            stream.set_read_deadline(Some(Instant::now() + HOUR)).unwrap();
            assert!(runtime::block_on(stream.read_async(&mut [0])).is_err());
        },
        &|| {
            stream.set_write_deadline(Some(Instant::now() + HOUR)).unwrap();
            assert!((&stream).write_all(&vec![0; 4 << 20]).is_err());
        },
    ];
    for (index, wait) in waits.into_iter().enumerate() {
        let (instant, system_time) = (Instant::now(), SystemTime::now());
        wait();
        assert_eq!((instant.elapsed(), system_time.elapsed().unwrap()), (HOUR, HOUR), "wait {index}");
    }
}

#[runtime::test(virtual_time, timeout = "60s", leak_check)]
fn tasks_wake_in_order_of_their_deadlines() {
    let ((sender, receiver), start) = (chan::unbounded(), Instant::now());
    for hours in (0..200).map(|index| index * 77 % 200) {
        let sender = sender.clone();
        runtime::go(move || {
            time::sleep(hours * HOUR);
            sender.send((hours, start.elapsed())).unwrap();
        });
    }
    drop(sender);
    assert!(receiver.into_iter().eq((0..200).map(|hours| (hours, hours * HOUR))));
}

#[runtime::test(virtual_time, timeout = "60s")]
fn ticker_misses_no_tick_and_unread_one_is_not_run() {
    let (start, unread) = (Instant::now(), time::Ticker::new(Duration::from_nanos(1)));
    let ticker = time::Ticker::new(60 * SECOND);
    assert!(ticker.iter().take(1440).eq((1..=1440).map(|minutes| start + minutes * 60 * SECOND)));
    assert_eq!(unread.try_iter().count(), 1);
}

#[runtime::test(virtual_time, timeout = "20s")]
fn clock_stands_still_while_task_computes_or_blocks() {
    let has_slept = Arc::new(AtomicBool::new(false));
    let (start, sleeper_flag) = (Instant::now(), has_slept.clone());
    runtime::go(move || {
        time::sleep(Duration::from_nanos(1));
        sleeper_flag.store(true, SeqCst);
    });
    thread::sleep(Duration::from_millis(30));
    let cpu_time = support::cpu_time();
    while support::cpu_time() < cpu_time + Duration::from_millis(30) {}
    assert_eq!((has_slept.load(SeqCst), start.elapsed()), (false, Duration::ZERO));
}

#[runtime::test(virtual_time, timeout = "20s")]
fn due_timer_fires_while_task_is_busy() {
    let (sender, receiver) = std::sync::mpsc::channel();
    time::after_func(Duration::ZERO, move || sender.send(()).unwrap());
    receiver.recv().unwrap();
}

#[runtime::test(virtual_time, timeout = "20s")]
fn pinned_task_follows_clock() {
    let (_lock, start) = (runtime::lock_os_thread(), Instant::now());
    time::sleep(HOUR);
    assert_eq!(start.elapsed(), HOUR);
}

#[runtime::test(virtual_time, timeout = "60s")]
fn clock_stands_still_while_loopback_data_is_in_flight() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    runtime::go(move || {
        let (mut server, mut request) = (listener.accept().unwrap().0, [0; 2]);
        while server.read_exact(&mut request).is_ok() {
            server.write_all(&request).unwrap();
        }
    });
    let start = Instant::now();
    client.set_deadline(Some(start + SECOND)).unwrap();
    for index in 0..503 {
        // From here on, Nagle's algorithm withholds the second byte until a delayed acknowledgement.
        client.set_nodelay(index < 500).unwrap();
        (&client).write_all(b"a").unwrap();
        (&client).write_all(b"b").unwrap();
        (&client).read_exact(&mut [0; 2]).unwrap();
    }
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[runtime::test(virtual_time, timeout = "20s")]
fn clock_waits_for_thread_which_stays_in_real_time() {
    let ((sender, receiver), start) = (chan::bounded(0), Instant::now());
    time::sleep(HOUR);
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(20));
        sender.send(Instant::now()).unwrap();
        // Longer than a stalled test is given.
        thread::sleep(Duration::from_millis(700));
        sender.send(Instant::now()).unwrap();
    });
    assert!(receiver.recv_timeout(SECOND).unwrap() < start + HOUR);
    assert!(receiver.recv().is_ok());
}

#[runtime::test(virtual_time, timeout = "20s")]
fn clock_waits_for_each_child_process_but_not_indefinitely() {
    let run = |seconds: &str| {
        let context = Context::background().with_timeout(HOUR);
        std::process::Command::new("sleep").arg(seconds).output_context(&context).map_err(|error| error.kind())
    };
    let start = Instant::now();
    assert_eq!(run("3600"), Err(ErrorKind::TimedOut));
    assert!(run("0.02").unwrap().status.success());
    assert_eq!(start.elapsed(), HOUR);
}

mod scenarios {
    use super::*;
    use std::sync::{LazyLock, OnceLock};

    static SHARED_LOCK: Mutex<()> = Mutex::new(());
    static IS_LOCK_HELD: OnceLock<()> = OnceLock::new();
    static TICKS: LazyLock<(chan::Sender<()>, chan::Receiver<()>)> = LazyLock::new(|| chan::bounded(0));

    #[runtime::test(virtual_time)]
    #[ignore = "a scenario"]
    fn deadlock() {
        go_named("partner", wait_forever);
        time::sleep(HOUR);
        wait_forever();
    }

    #[runtime::test(virtual_time)]
    #[ignore = "a scenario"]
    fn lock_cycle() {
        let mutex = Mutex::new(());
        let _guards = (mutex.lock(), mutex.lock());
    }

    #[runtime::test(virtual_time, leak_check)]
    #[ignore = "a scenario"]
    fn leaked_sleeper() {
        go_named("sleeper", || time::sleep(HOUR));
    }

    #[runtime::test(virtual_time, timeout = "200ms")]
    #[ignore = "a scenario"]
    fn endless_ticks() {
        for _ in time::tick(SECOND) {}
    }

    #[runtime::test(virtual_time)]
    #[ignore = "a scenario"]
    fn waits_for_lock_of_other_test() {
        IS_LOCK_HELD.wait();
        drop(SHARED_LOCK.lock());
    }

    #[test]
    #[ignore = "a scenario"]
    fn holds_lock() {
        let _guard = SHARED_LOCK.lock();
        IS_LOCK_HELD.set(()).unwrap();
        thread::sleep(Duration::from_millis(800));
    }

    /// Its task also keeps the process from ever being idle.
    #[runtime::test(virtual_time)]
    #[ignore = "a scenario"]
    fn leaves_ticking_task() {
        time::sleep(HOUR);
        runtime::go(|| time::tick(Duration::from_millis(10)).iter().for_each(|_| _ = TICKS.0.try_send(())));
    }

    #[runtime::test(timeout = "20s")]
    #[ignore = "a scenario"]
    fn stays_in_real_time() {
        let start = Instant::now();
        assert_eq!(TICKS.1.iter().take(5).count(), 5);
        assert!((Duration::from_millis(30)..20 * SECOND).contains(&start.elapsed()));
    }
}

#[test]
fn failures_in_virtual_time_affect_no_other_test() {
    let report = Report::collect("virtual_time::scenarios", &[]);
    let output = report.assert_failed("deadlock", &["is deadlocked", "2 tasks", "partner"]);
    assert!(!output.contains("sleeper"), "{output}");
    report.assert_failed("lock_cycle", &["is deadlocked", "mutex"]);
    report.assert_failed("leaked_sleeper", &["leaked 1 task", "sleeper"]);
    report.assert_failed("endless_ticks", &["timed out after 200ms"]);
    for name in ["waits_for_lock_of_other_test", "leaves_ticking_task", "stays_in_real_time"] {
        report.assert_passed(name);
    }
}

#[runtime::test(virtual_time, timeout = "1 min")]
#[ignore = "a scenario"]
fn signal_scenario() {
    let signals = runtime::signal::notify(&[libc::SIGUSR1]).unwrap();
    for _ in 0..300 {
        time::sleep(HOUR);
        nix::sys::signal::kill(nix::unistd::getpid(), nix::sys::signal::SIGUSR1).unwrap();
        assert_eq!(signals.recv_timeout(SECOND), Ok(libc::SIGUSR1));
    }
    let mut child = std::process::Command::new("sh").args(["-c", "sleep 0.7; kill -USR1 $PPID"]).spawn().unwrap();
    assert_eq!(signals.recv(), Ok(libc::SIGUSR1));
    child.wait().unwrap();
}

#[test]
fn clock_waits_for_delivery_of_signal() {
    for thread_option in ["--test-threads=1", "--test-threads=2"] {
        Report::collect("virtual_time::signal_scenario", &[thread_option]).assert_passed("signal_scenario");
    }
}

#[runtime::test(virtual_time, timeout = "20s")]
fn shared_timer_goes_to_its_first_waiter() {
    let waits: [fn(&chan::Receiver<Instant>) -> bool; 3] = [
        |timer| select! { recv(timer) -> _ => true, default(3 * HOUR) => false },
        |timer| select! { recv(std::convert::identity(timer)) -> _ => true, default(3 * HOUR) => false },
        |timer| select! { recv(chan::Receiver::clone(timer)) -> _ => true, default(3 * HOUR) => false },
    ];
    for wait in waits {
        let timer = time::after(2 * HOUR);
        runtime::scope(|scope| {
            scope.spawn(|| {
                time::sleep(HOUR);
                assert!(timer.recv_timeout(2 * HOUR).is_err());
            });
            assert!(wait(&timer));
        });
    }
}
