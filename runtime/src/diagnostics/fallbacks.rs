//! The public list of active fallbacks.

use crate::fallback;
use crate::sched;

/// One line for each active fallback: its effect and, in parentheses, its cause. Empty where the kernel and the C library
/// provide every mechanism that the runtime uses.
///
/// Every fallback is as sound as the mechanism that it replaces, but is slower or holds fewer tasks, or lets one task
/// stall others. The list can grow, as when a program enters a sandbox. The lines are human-readable, and may be reworded.
///
/// ```
/// for fallback in runtime::fallbacks() {
///     eprintln!("note: {fallback}");
/// }
/// ```
pub fn fallbacks() -> Vec<String> {
    sched::start();
    fallback::describe_all()
}
