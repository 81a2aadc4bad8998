use super::*;
use support::Child;

#[test]
fn default_panic_message_names_task() {
    let output = Child::new().output(|| assert!(spawn_named("parser", || panic!("boom")).join().is_err()));
    let expected = format!("\"parser\" (spawned at {}:{}) panicked\n", file!(), line!() - 1);
    assert!(output.returned && output.stderr.contains("boom") && output.stderr.ends_with(&expected), "{output}");
}

#[test]
fn uncaught_panic_names_task_once() {
    for has_hook in [false, true] {
        let output = Child::new().output(|| {
            if has_hook {
                std::panic::set_hook(Box::new(|_| {}));
            }
            runtime::go(|| panic!("boom"));
            block_forever();
        });
        assert_eq!((output.status.code(), output.stderr.matches("spawned at").count()), (Some(101), 1), "{output}");
    }
}

#[test]
fn application_hook_replaces_message_and_sees_current_task() {
    for is_set_first in [true, false] {
        let output = Child::new().output(|| {
            if !is_set_first {
                runtime::run(|| ());
            }
            std::panic::set_hook(Box::new(|_| eprintln!("{}", runtime::current_task().unwrap().name().unwrap())));
            assert!(spawn_named("parser", || panic!("boom")).join().is_err());
        });
        assert_eq!((output.returned, output.stderr.as_str()), (true, "parser\n"), "{output}");
    }
}
