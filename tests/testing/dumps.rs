//! `dump`, called from a test.

use std::time::Duration;

#[runtime::test(virtual_time, timeout = "60s")]
fn dump_has_the_callers_stack_after_the_clock_has_jumped() {
    runtime::time::sleep(Duration::from_secs(86_400));
    let id = runtime::current_task().unwrap().id();
    // On a loaded machine, a dump may omit the stack to keep its time limit.
    let has_stack = (0..30).map(|_| runtime::dump()).any(|dump| {
        dump.groups().iter().any(|group| group.tasks().any(|(task, _)| task.id() == id) && !group.stack().is_empty())
    });
    assert!(has_stack, "none of 30 dumps has the stack of task {id}");
}
