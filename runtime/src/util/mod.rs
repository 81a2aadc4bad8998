//! Data structures and low-level synchronization that know nothing of tasks.

pub(crate) mod adaptive_spin;
pub(crate) mod append_only_table;
pub(crate) mod backoff;
pub(crate) mod bit_set;
pub(crate) mod late_init;
pub(crate) mod paged_slab;
pub(crate) mod parker;
pub(crate) mod prefetch;
pub(crate) mod random;
pub(crate) mod shrink;
pub(crate) mod spin_lock;
pub(crate) mod state_check;
