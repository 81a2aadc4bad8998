use crate::*;
use runtime::chan::{self, RecvTimeoutError, TryRecvError};
use runtime::select;
use runtime::time::{Ticker, Timer, after, after_func, after_func_reusable, at, sleep, tick};

fn wait_for_value(receiver: &chan::Receiver<Instant>) {
    while receiver.is_empty() {
        sleep(MILLISECOND / 10);
    }
}

#[test]
fn timers_never_fire_early() {
    run_on_thread_and_task(|| {
        let waits: [fn(Duration) -> Instant; 6] = [
            |delay| (sleep(delay), Instant::now()).1,
            |delay| after(delay).recv().unwrap(),
            |delay| at(Instant::now() + delay).recv().unwrap(),
            |delay| Timer::new(delay).recv().unwrap(),
            |delay| tick(delay).recv().unwrap(),
            |delay| {
                let (sender, receiver) = chan::bounded(0);
                after_func(delay, move || sender.send(Instant::now()).unwrap());
                receiver.recv().unwrap()
            },
        ];
        for delay in [1, 50, 50, 50, 300, 1100].map(Duration::from_micros) {
            for wait in waits {
                let start = Instant::now();
                assert!(wait(delay) >= start + delay && start.elapsed() >= delay);
            }
        }
    });
}

#[test]
fn zero_is_ready_at_once_and_overflow_saturates() {
    run_on_thread_and_task(|| {
        assert!(after(Duration::ZERO).try_recv().is_ok() && Timer::new(Duration::ZERO).try_recv().is_ok());
        let (timer, ticker) = (Timer::new(Duration::MAX), Ticker::new(Duration::MAX));
        for receiver in [&after(Duration::MAX), &tick(Duration::ZERO), timer.receiver(), ticker.receiver()] {
            assert_eq!(receiver.recv_timeout(MILLISECOND), Err(RecvTimeoutError::Timeout));
        }
        assert!(timer.stop());
        assert!(panic_message(|| Ticker::new(Duration::ZERO)).contains("period"));
        assert!(panic_message(|| ticker.reset(Duration::ZERO)).contains("period"));
    });
}

#[test]
fn receivers_outlive_their_timers_and_never_close() {
    run_on_thread_and_task(|| {
        let detached = Timer::new(MILLISECOND).receiver().clone();
        for receiver in [detached, after(MILLISECOND), after(Duration::ZERO)] {
            receiver.close();
            receiver.recv().unwrap();
            assert_eq!(receiver.recv_timeout(MILLISECOND), Err(RecvTimeoutError::Timeout));
        }
    });
}

#[test]
fn stop_and_reset_return_whether_a_value_was_pending() {
    run_on_thread_and_task(|| {
        let timer = Timer::new(HOUR);
        assert_eq!(
            (timer.stop(), timer.stop(), timer.reset(HOUR), timer.reset(MILLISECOND)),
            (true, false, false, true)
        );
        wait_for_value(&timer);
        assert_eq!((timer.stop(), timer.try_recv()), (true, Err(TryRecvError::Empty)));
        timer.reset(MILLISECOND);
        wait_for_value(&timer);
        assert_eq!((timer.reset(HOUR), timer.try_recv()), (true, Err(TryRecvError::Empty)));
        timer.reset(MILLISECOND);
        select! { recv(timer) -> fired => assert!(fired.is_ok()) }
        assert!(!timer.stop());
    });
}

#[test]
fn firing_that_races_with_stop_or_reset_leaves_nothing_stale() {
    support::run_with_proc_counts(&[1, 4], || {
        run_concurrently(4, |_| {
            let (timer, ticker) = (Timer::new(HOUR), Ticker::new(HOUR));
            for round in 0..1000 {
                let delay = Duration::from_micros(round % 50 + 1);
                assert!(timer.is_empty() && ticker.is_empty());
                timer.reset(delay);
                ticker.reset(delay);
                sleep(Duration::from_micros(25));
                assert!(if round % 2 == 0 { timer.stop() } else { timer.reset(HOUR) });
                ticker.stop();
            }
        });
    });
}

#[test]
fn postponed_timer_wakes_its_receiver_at_the_last_deadline() {
    run_on_thread_and_task(|| {
        let timer = Timer::new(20 * MILLISECOND);
        // A receiver that has waited leaves an entry in the heap.
        _ = timer.recv_timeout(MILLISECOND);
        for delay in [30 * MILLISECOND, 40 * MILLISECOND] {
            let deadline = Instant::now() + delay;
            timer.reset(delay);
            assert!(timer.recv().unwrap() >= deadline && Instant::now() >= deadline);
        }
    });
}

#[test]
fn timer_moved_earlier_wakes_its_receiver() {
    run_on_thread_and_task(|| {
        let timer = Timer::new(HOUR);
        for delay in [Duration::ZERO, Duration::from_nanos(1), MILLISECOND] {
            timer.reset(HOUR);
            runtime::scope(|scope| {
                scope.spawn(|| timer.recv().unwrap());
                sleep(MILLISECOND);
                assert!(timer.reset(delay));
            });
        }
    });
}

#[test]
fn ticker_holds_one_tick_and_drops_the_rest() {
    run_on_thread_and_task(|| {
        let ticker = Ticker::new(MILLISECOND);
        wait_for_value(&ticker);
        let first_tick_seen_at = Instant::now();
        sleep(10 * MILLISECOND);
        let resumed = Instant::now();
        assert!(ticker.recv().unwrap() <= first_tick_seen_at);
        assert!(ticker.recv().unwrap() >= resumed - MILLISECOND);
        ticker.stop();
        assert_eq!(ticker.recv_timeout(3 * MILLISECOND), Err(RecvTimeoutError::Timeout));
        let start = Instant::now();
        ticker.reset(2 * MILLISECOND);
        assert!((&ticker).into_iter().nth(2).unwrap() >= start + 6 * MILLISECOND);
    });
}

#[test]
fn selects_with_unexpired_timers_leak_no_memory() {
    run_with_one_proc(|| {
        let (sender, ready) = chan::bounded::<()>(0);
        sender.close();
        assert_memory_is_flat(1_000_000, || {
            select! {
                recv(ready) -> _ => {}
                recv(after(HOUR)) -> _ => panic!("an hour has passed"),
            }
        });
    });
}

#[test]
fn dropped_timers_and_tickers_leak_no_memory() {
    run_with_one_proc(|| {
        assert_memory_is_flat(50_000, || {
            drop((Timer::new(HOUR), Ticker::new(HOUR), tick(HOUR), after(Duration::ZERO)));
            assert!(after_func(HOUR, || ()).stop());
        });
    });
}

#[test]
fn after_func_runs_once_unless_it_is_reusable() {
    run_on_thread_and_task(|| {
        let (sender, calls) = chan::bounded(0);
        let again = sender.clone();
        let once = after_func(HOUR, move || sender.send("once").unwrap());
        assert_eq!((once.stop(), once.reset(MILLISECOND), calls.recv()), (true, false, Ok("once")));
        assert_eq!((once.reset(Duration::ZERO), once.stop()), (false, false));

        let reusable = after_func_reusable(Duration::ZERO, move || again.send("again").unwrap());
        assert_eq!((calls.recv(), reusable.reset(MILLISECOND)), (Ok("again"), false));
        drop(reusable);
        assert_eq!(calls.iter().collect::<Vec<_>>(), ["again"]);
    });
}

#[test]
fn after_func_closure_is_dropped_outside_the_scheduler() {
    support::run_with_proc_counts(&[1, 4], || {
        let (sender, drops) = chan::unbounded();
        run_concurrently(4, |_| {
            for round in 0..200 {
                let sender = sender.clone();
                // Waiting for a task would hang on the scheduler's stack, at 1 P.
                let captured = OnDrop(move || sender.send(runtime::spawn(|| 1).join().unwrap()).unwrap());
                let timer = after_func_reusable(Duration::from_micros(round % 40), move || _ = [&captured]);
                sleep(Duration::from_micros(20));
                if round % 3 != 0 {
                    timer.stop();
                }
            }
        });
        drop(sender);
        assert_eq!(drops.iter().sum::<i32>(), 800);
    });
}

#[test]
fn after_func_runs_despite_a_ping_pong_pair() {
    run_with_one_proc(|| {
        let (sender, receiver) = chan::bounded(0);
        let closer = sender.clone();
        after_func(MILLISECOND, move || closer.close());
        runtime::go(move || receiver.iter().for_each(drop));
        while sender.send(()).is_ok() {}
    });
}

#[test]
fn after_func_panic_reports_the_spawn_site() {
    let output = support::Child::new().output(|| {
        after_func(MILLISECOND, || panic!("boom"));
        sleep(HOUR);
    });
    assert_eq!(output.status.code(), Some(101), "{output}");
    assert!(output.stderr.contains(&format!("spawned at {}:{}", file!(), line!() - 4)), "{output}");
}

#[test]
fn overdue_timer_is_ready_for_every_operation() {
    run_on_thread_and_task(|| {
        let checks: [fn(&chan::Receiver<Instant>) -> bool; 4] = [
            |timeout| timeout.try_recv().is_ok(),
            |timeout| timeout.len() == 1,
            |timeout| select! { recv(timeout) -> _ => true, default => false },
            |timeout| {
                let mut select = chan::Select::new();
                select.recv(timeout);
                select.try_ready().is_ok()
            },
        ];
        let constructors: [fn(Duration) -> chan::Receiver<Instant>; 4] =
            [after, tick, |delay| Timer::new(delay).receiver().clone(), |delay| Ticker::new(delay).receiver().clone()];
        for is_ready in checks.repeat(10) {
            for start_timer in constructors {
                let (timer, deadline) = (start_timer(MILLISECOND / 50), Instant::now() + MILLISECOND / 50);
                while Instant::now() < deadline {}
                assert!(is_ready(&timer) && !is_ready(&start_timer(HOUR)));
            }
        }
    });
}

#[test]
fn timer_ends_every_kind_of_wait_with_one_value() {
    run_on_thread_and_task(|| {
        let waits: [fn(&chan::Receiver<Instant>) -> Instant; 6] = [
            |timeout| timeout.recv_timeout(HOUR).unwrap(),
            |timeout| runtime::block_on(timeout.recv_async()).unwrap(),
            |timeout| select! { recv(after(HOUR)) -> _ => panic!("early"), recv(timeout) -> time => time.unwrap() },
            |timeout| select! { recv(timeout) -> time => time.unwrap(), default(HOUR) => panic!("early") },
            |timeout| {
                let mut select = chan::Select::new();
                select.recv(timeout);
                select.select().recv(timeout).unwrap()
            },
            |timeout| {
                let mut select = chan::Select::new();
                select.recv(timeout);
                select.ready();
                timeout.try_recv().unwrap()
            },
        ];
        for wait in waits {
            let (due, timeout) = (Instant::now() + 2 * MILLISECOND, after(2 * MILLISECOND));
            assert!(wait(&timeout) >= due && Instant::now() >= due);
            assert_eq!(timeout.recv_timeout(MILLISECOND), Err(RecvTimeoutError::Timeout));

            let (timer, ticker) = (Timer::new(HOUR), Ticker::new(MILLISECOND));
            runtime::scope(|scope| {
                scope.spawn(|| wait(&timer));
                assert!(wait(&ticker) < wait(&ticker));
                assert!(timer.reset(MILLISECOND));
            });
        }
        assert_times_out(MILLISECOND, |limit| after(HOUR).recv_timeout(limit).is_ok());

        let (timeout, success_count) = (after(2 * MILLISECOND), runtime::sync::Mutex::new(0));
        run_concurrently(8, |_| {
            timeout.recv_timeout(10 * MILLISECOND).into_iter().for_each(|_| *success_count.lock() += 1)
        });
        assert_eq!(success_count.into_inner(), 1);
    });
}

#[test]
fn dropping_a_future_frees_its_timeout() {
    run_with_one_proc(|| {
        assert_memory_is_flat(50_000, || {
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            assert!(std::pin::pin!(after(HOUR).recv_async()).poll(&mut context).is_pending());
        });
    });
}

#[test]
fn unread_tickers_use_no_cpu() {
    run_with_one_proc(|| {
        let tickers = Vec::from_iter((0..10_000).map(|_| Ticker::new(MILLISECOND)));
        // These have been in a timer heap.
        tickers.iter().take(10).for_each(|ticker| assert_eq!(ticker.iter().take(2).count(), 2));
        let initial_cpu_time = support::cpu_time();
        sleep(300 * MILLISECOND);
        let cpu_time = support::cpu_time() - initial_cpu_time;
        assert!(cpu_time < 30 * MILLISECOND, "{cpu_time:?} of CPU time in 300 ms");
        assert!(tickers.iter().all(|ticker| ticker.try_recv().is_ok()));
    });
}

#[test]
fn earlier_of_timer_and_timeout_wins() {
    run_on_thread_and_task(|| {
        let (short_delay, long_delay) = (MILLISECOND / 10, MILLISECOND / 10 + Duration::from_nanos(1));
        for _ in 0..50 {
            assert!(after(short_delay).recv_timeout(long_delay).is_ok());
            assert!(select! { recv(after(short_delay)) -> _ => true, default(long_delay) => false });
        }
    });
}

#[test]
fn temporary_timer_ends_a_select_with_its_deadline() {
    run_on_thread_and_task(|| {
        let (_sender, idle) = chan::bounded::<()>(0);
        let due = Instant::now() + MILLISECOND;
        assert_eq!(select! { recv(idle) -> _ => panic!("idle"), recv(chan::at(due)) -> time => time }, Ok(due));
        assert!(Instant::now() >= due);
        assert!(select! { recv(tick(MILLISECOND)) -> time => time.is_ok() });
        assert!(select! { recv(chan::tick(Duration::ZERO)) -> _ => true, default => false });
        assert!(select! { recv(after(HOUR)) -> _ => false, default(MILLISECOND) => true });
        assert!(select! { recv(after(Duration::MAX)) -> _ => false, default(MILLISECOND) => true });
    });
}

#[test]
fn expired_temporary_timer_wins_over_a_later_message() {
    run_with_one_proc(|| {
        for _ in 0..20 {
            let (sender, messages) = chan::bounded(1);
            let due = Instant::now() + 20 * MILLISECOND;
            // Its timer is due just after that of the select, and both expire before either task runs.
            runtime::go(move || {
                runtime::time::sleep_until(due + Duration::from_nanos(1));
                _ = sender.send(());
            });
            assert!(select! { recv(messages) -> _ => false, recv(chan::at(due)) -> _ => true });
        }
    });
}

#[test]
fn temporary_timer_outlasts_a_sender_that_panics() {
    run_with_one_proc(|| {
        let (sender, messages) = chan::bounded::<()>(0);
        let other = sender.clone();
        let create_value = || std::panic::resume_unwind(Box::new(()));
        let task = runtime::spawn(move || select! { send(other, create_value()) -> _ => {} });
        select! { recv(messages) -> _ => panic!("nothing was sent"), recv(after(50 * MILLISECOND)) -> _ => {} }
        sender.close();
        assert!(task.join().is_err());
    });
}

#[test]
fn ticker_serves_every_waiting_receiver() {
    run_on_thread_and_task(|| {
        let (ticker, ticks) = (Ticker::new(MILLISECOND / 4), runtime::sync::Mutex::new(Vec::new()));
        run_concurrently(8, |_| ticker.iter().take(3).for_each(|tick| ticks.lock().push(tick)));
        assert_eq!(std::collections::BTreeSet::from_iter(ticks.into_inner()).len(), 24);
    });
}
