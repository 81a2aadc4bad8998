//! Patterns that are unsound on green threads that share their OS thread's thread-locals.

use crate::{migrate, owns_tls, run_in_tasks};
use rand::Rng;
use runtime::chan;
use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::{panic, thread};
use support::{Child, run_with_proc_counts};

#[test]
fn thread_rng_held_across_migration_gives_no_duplicates() {
    run_with_proc_counts(&[1, 4], || {
        let values = run_in_tasks(32, |_| {
            let (mut generator, mut values) = (rand::rng(), Vec::new());
            for _ in 0..8 {
                for _ in 0..100 {
                    values.push(generator.next_u64());
                    runtime::yield_now();
                }
                migrate();
            }
            values
        });
        assert_eq!(values.concat().into_iter().collect::<HashSet<u64>>().len(), 32 * 8 * 100);
    });
}

#[test]
fn thread_local_rc_and_borrow_are_private_to_the_task() {
    thread_local!(static LOCAL: Rc<RefCell<usize>> = Rc::default());

    run_with_proc_counts(&[1, 4], || {
        let yields = if owns_tls() { 12_500 } else { 500 };
        run_in_tasks(8, move |_| {
            LOCAL.with(|local| {
                let (clone, mut borrowed) = (local.clone(), local.borrow_mut());
                *borrowed = 0;
                for iteration in 0..yields {
                    if iteration % 500 == 0 {
                        migrate()
                    } else {
                        runtime::yield_now()
                    }
                    assert!(LOCAL.with(|local| Rc::ptr_eq(local, &clone)));
                    assert_eq!((*borrowed, Rc::strong_count(&clone)), (iteration, 2));
                    *borrowed += 1;
                }
            });
        });
    });
}

#[test]
fn stdout_lock_stays_with_its_task() {
    for procs in [1, 4] {
        let output = Child::new().procs(procs).output(|| {
            run_in_tasks(8, |index| {
                let mut held = io::stdout().lock();
                for _ in 0..4 {
                    write!(held, "{index}").unwrap();
                    migrate();
                    print!("{index}");
                }
                writeln!(held).unwrap();
            });
        });
        let mut lines: Vec<&str> = output.stdout.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, (0..8).map(|index| index.to_string().repeat(8)).collect::<Vec<_>>(), "{output}");
    }
}

#[test]
fn errno_and_thread_id_stay_with_their_task() {
    run_with_proc_counts(&[1, 4], || {
        run_in_tasks(8, |index| {
            let id = thread::current().id();
            for round in 0..20 {
                let own = 1000 * (index as i32 + 1) + round;
                // SAFETY: the location is the caller's.
                unsafe { *libc::__errno_location() = own };
                migrate();
                assert_eq!((io::Error::last_os_error().raw_os_error(), thread::current().id()), (Some(own), id));
            }
        });
    });
}

#[test]
fn unwind_that_parks_is_invisible_to_other_tasks() {
    struct OnDrop<F: FnMut()>(F);

    impl<F: FnMut()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0();
        }
    }

    run_with_proc_counts(&[1], || {
        let ((is_unwinding, unwinding), (resume, resumed)) = (chan::bounded(0), chan::bounded(0));
        let lock = Arc::new(Mutex::new(()));
        let (has_locked, locked) = chan::bounded(0);
        let lock_holder = runtime::spawn({
            let lock = lock.clone();
            move || {
                let held = lock.lock().unwrap();
                has_locked.send(()).unwrap();
                unwinding.recv().unwrap();
                assert!(!thread::panicking());
                drop(held);
                panic::panic_any("second");
            }
        });
        let first = runtime::spawn(move || {
            locked.recv().unwrap();
            let _parks = OnDrop(|| {
                is_unwinding.send(()).unwrap();
                resumed.recv().unwrap();
                migrate();
                assert!(thread::panicking());
            });
            panic::panic_any("first");
        });
        assert_eq!(lock_holder.join().unwrap_err().downcast_ref(), Some(&"second"));
        resume.send(()).unwrap();
        assert_eq!(first.join().unwrap_err().downcast_ref(), Some(&"first"));
        assert!(!lock.is_poisoned());
        assert_eq!(run_in_tasks(8, |_| thread::panicking()), [false; 8]);
    });
}

#[test]
fn rounding_mode_stays_with_its_task() {
    /// `FE_TOWARDZERO`.
    const TRUNCATE: libc::c_int = if cfg!(target_arch = "x86_64") { 0xc00 } else { 0xc0_0000 };

    #[link(name = "m")]
    unsafe extern "C" {
        safe fn fegetround() -> libc::c_int;
        fn fesetround(mode: libc::c_int) -> libc::c_int;
    }

    run_with_proc_counts(&[1], || {
        // SAFETY: no floating-point arithmetic is done until the mode is restored.
        runtime::run(|| unsafe {
            fesetround(TRUNCATE);
            assert_eq!(runtime::spawn(|| fegetround()).join().unwrap(), 0);
            migrate();
            assert_eq!(fegetround(), TRUNCATE);
            fesetround(0);
        });
    });
}
