//! `#[runtime::main]` and `#[runtime::test]`.

use std::cell::Cell;
use std::error::Error;
use std::process::ExitCode;
use support::Child;

#[runtime::test]
fn test_attribute_accepts_a_result_that_is_not_send() -> Result<(), Box<dyn Error>> {
    assert_eq!(runtime::spawn(|| "42").join().unwrap().parse::<u32>()?, 42);
    Ok(())
}

#[runtime::test]
#[should_panic(expected = "on purpose")]
fn test_attribute_supports_should_panic() {
    panic!("on purpose");
}

#[test]
fn main_reports_its_error_and_fails() {
    #[runtime::main]
    fn main() -> Result<(), Box<dyn Error>> {
        Err("injected error".into())
    }
    let output = Child::new().output(|| assert_eq!(main(), ExitCode::FAILURE));
    assert!(output.returned && output.stderr.contains("injected error"), "{output}");
}

#[test]
fn main_runs_as_a_task_and_does_not_wait_for_others() {
    use runtime as renamed;
    thread_local!(static CODE: Cell<u8> = const { Cell::new(7) });
    #[renamed::main]
    fn main() -> ExitCode {
        runtime::go(|| runtime::select! {});
        ExitCode::from(CODE.get())
    }
    support::run_in_child_process(|| {
        // A task does not see its caller's thread-locals.
        CODE.set(1);
        assert_eq!(main(), ExitCode::from(7));
    });
}

#[test]
fn environment_overrides_max_procs() {
    #[runtime::main(max_procs = 3)]
    fn main() {
        print!("{}", runtime::max_procs());
    }
    let children = [
        Child::new(),
        Child::new().procs(5),
        Child::new().env("GOMAXPROCS", "1"),
        Child::new().env("GOMAXPROCS", "many"),
    ];
    let counts = children.map(|child| child.output(|| assert_eq!(main(), ExitCode::SUCCESS)).stdout);
    assert_eq!(counts, ["3", "5", "1", "3"]);
}
