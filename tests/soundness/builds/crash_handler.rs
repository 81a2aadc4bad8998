//! With `crash-handler`, which interposes `pthread_create`.

use crash_handler as _;

fn main() {
    builds::check_allocation_across_migration();
}
