//! The task that holds the lock that another waits for.

use super::*;
use runtime::dump;
use runtime::sync::{Mutex, OnceLock, RwLock};

/// Returns the task's id once it is parked.
fn spawn_parked(name: &str, body: impl FnOnce() + Send + 'static) -> u64 {
    let id = spawn_named(name, body).id();
    poll_until(dump, |dump| find_group(dump, name).is_some_and(|group| group.wait_reason().is_some()));
    id
}

fn find_holder(name: &str) -> Option<u64> {
    let dump = poll_until(dump, |dump| find_group(dump, name).is_some_and(|group| group.wait_reason().is_some()));
    let group = find_group(&dump, name).unwrap();
    group.lock_holder(group.tasks().find(|(task, _)| task.name() == Some(name)).unwrap().0)
}

fn hold_forever<G>(_guard: G) {
    wait_forever();
}

#[test]
fn waiters_name_holder_of_each_kind_of_lock() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static RWLOCK: RwLock<()> = RwLock::new(());
    static ONCE: OnceLock<()> = OnceLock::new();
    for settings in ["", "owntls=0"] {
        support::Child::new().debug(settings).run(|| {
            let holder =
                spawn_parked("holder", || hold_forever((MUTEX.lock(), RWLOCK.write(), ONCE.get_or_init(wait_forever))));
            let waits: [(&str, fn()); _] = [
                ("mutex", || drop(MUTEX.lock())),
                ("writer", || drop(RWLOCK.write())),
                ("reader", || drop(RWLOCK.read())),
                ("once", || *ONCE.get_or_init(|| ())),
            ];
            for (name, wait) in waits {
                spawn_parked(name, wait);
                assert_eq!(find_holder(name), Some(holder), "{name}");
            }
            assert_eq!(find_holder("holder"), None);
            let text = poll_until(dump, |dump| !dump.groups().is_empty()).to_string();
            assert_eq!(text.matches(&format!(" locked by task {holder}\n")).count(), waits.len(), "{text}");
        });
    }
}

#[test]
fn holder_changes_with_handoff_and_is_never_a_thread_or_a_waiting_writer() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static RWLOCK: RwLock<()> = RwLock::new(());
    support::run_in_child_process(|| {
        runtime::run(|| drop(MUTEX.lock()));
        let guard = MUTEX.lock();
        let first = spawn_parked("first", || hold_forever(MUTEX.lock()));
        spawn_parked("second", || drop(MUTEX.lock()));
        assert_eq!([find_holder("first"), find_holder("second")], [None; 2]);
        runtime::sync::MutexGuard::unlock_fair(guard);
        assert_eq!([find_holder("first"), find_holder("second")], [None, Some(first)]);

        spawn_parked("holder", || hold_forever(RWLOCK.read()));
        spawn_parked("writer", || drop(RWLOCK.write()));
        spawn_parked("reader", || drop(RWLOCK.read()));
        assert_eq!([find_holder("writer"), find_holder("reader")], [None; 2]);
    });
}

#[test]
fn holder_is_not_the_next_task_on_its_fiber() {
    static MUTEX: Mutex<()> = Mutex::new(());
    support::Child::new().procs(1).run(|| {
        let locker = runtime::spawn(|| std::mem::forget(MUTEX.lock()));
        let id = locker.id();
        locker.join().unwrap();
        spawn_parked("waiter", || drop(MUTEX.lock()));
        assert_eq!(find_holder("waiter"), Some(id));
    });
}
