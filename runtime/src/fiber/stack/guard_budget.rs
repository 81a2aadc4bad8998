//! Sizes the table of [`mprotect` guards](super::guard) by the mappings that the rest of the process uses.
//!
//! Counting them takes up to 50 ms, so it is done when the number of stacks has doubled or the address space has changed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::guard;
use crate::sys::clock::{self, Nanos, SECOND};
use crate::sys::memory;
use crate::sys::mutex::Mutex;

/// The mappings that the application can always create.
const APPLICATION_MAPPING_COUNT: usize = 5000;
/// For the mappings that are created between two counts.
const MARGIN_MAPPING_COUNT: usize = 1000;
/// This many guards are allowed without counting.
const MIN_BUDGET: usize = 64;
/// `mprotect` adds mappings without changing the size of the address space.
const MAX_COUNT_INTERVAL: Nanos = 30 * SECOND;

/// The fibers without a permanent guard.
static STACK_COUNT: AtomicUsize = AtomicUsize::new(0);
/// [`add_stack`] counts mappings only above this number of stacks.
static COUNTED_STACK_COUNT: AtomicUsize = AtomicUsize::new(0);

pub(super) fn add_stack() {
    let stack_count = STACK_COUNT.fetch_add(1, Relaxed) + 1;
    if stack_count < MIN_BUDGET || !stack_count.is_power_of_two() {
        return;
    }
    let counted_stack_count = COUNTED_STACK_COUNT.fetch_max(stack_count, Relaxed);
    if stack_count > counted_stack_count && stack_count <= guard::get_budget() {
        update_budget();
    }
}

pub(super) fn remove_stack() {
    STACK_COUNT.fetch_sub(1, Relaxed);
}

/// Follows the application's use of mappings. Call this once a second, on a thread that may block.
pub(super) fn refresh() {
    /// The process's page count and the time, at the last count.
    static LAST_COUNT: Mutex<(usize, Nanos)> = Mutex::new((0, 0));

    let stack_count = STACK_COUNT.load(Relaxed);
    COUNTED_STACK_COUNT.fetch_min(2 * stack_count, Relaxed);
    if stack_count < MIN_BUDGET {
        return;
    }
    let Some(page_count) = memory::read_virtual_page_count() else { return };
    let (last_page_count, counted_at) = &mut *LAST_COUNT.lock();
    // A new mapping has at least one page.
    let may_exceed_margin = page_count.abs_diff(*last_page_count) >= MARGIN_MAPPING_COUNT / 2;
    if may_exceed_margin || clock::has_passed(*counted_at + MAX_COUNT_INTERVAL) {
        (*last_page_count, *counted_at) = (page_count, clock::now());
        update_budget();
    }
}

/// Without `/proc` the budget stays as it is.
fn update_budget() {
    let earlier_guard_count = guard::count_installed();
    let Some(mapping_count) = memory::count_mappings() else { return };
    let guard_count = guard::count_installed().min(earlier_guard_count);
    let other_count = mapping_count.saturating_sub(guard::MAPPINGS_PER_GUARD * guard_count);
    let unavailable_count = other_count + APPLICATION_MAPPING_COUNT + MARGIN_MAPPING_COUNT;
    let available_count = memory::read_mapping_limit().saturating_sub(unavailable_count);
    guard::set_budget((available_count / guard::MAPPINGS_PER_GUARD).max(MIN_BUDGET));
}
