//! How a process ends.

use crate::{Flag, MILLISECOND};
use runtime::{chan, go, time};
use std::io::Read;
use support::Child;

#[test]
fn main_returns_while_tasks_are_blocked_or_spinning() {
    for procs in [1, 3] {
        let output = Child::new().procs(procs).output(|| {
            let ((mut reader, writer), (tx, rx)) = (std::io::pipe().unwrap(), chan::bounded::<()>(0));
            std::mem::forget((writer, tx));
            runtime::run(|| {
                go(move || _ = reader.read(&mut [0]));
                go(move || _ = rx.recv());
                go(|| time::sleep(3_600_000 * MILLISECOND));
                (0..4).for_each(|_| go(|| Flag::default().spin()));
                time::sleep(30 * MILLISECOND);
                print!("unflushed output");
            });
            // What returning from `main` does.
            std::process::exit(0);
        });
        assert!(output.status.success() && output.stdout.ends_with("unflushed output"), "{output:?}");
    }
}

#[test]
fn detached_panic_ends_the_process_while_main_prints() {
    for procs in [1, 2, 5] {
        let output = Child::new().procs(procs).output(|| {
            runtime::run(|| {
                go(|| panic!("intentional"));
                loop {
                    print!(".");
                    (0..1000).for_each(|_| std::hint::spin_loop());
                }
            })
        });
        assert_eq!(output.status.code(), Some(101), "{}", output.stderr);
        assert!(output.stderr.contains("intentional"), "{}", output.stderr);
        assert!(output.stderr.contains(&format!("spawned at {}:", file!())), "{}", output.stderr);
    }
}
