//! The shipped utilities, except the two that loom cannot run.

#[allow(unused, reason = "some are replaced")]
#[path = "../../../runtime/src/util/mod.rs"]
mod shipped;

pub(crate) use shipped::*;

/// Two spin loops that only yielded could alternate without end.
pub(crate) mod backoff {
    use crate::harness::memory;

    pub(crate) struct Backoff {
        has_paused: bool,
    }

    impl Backoff {
        pub(crate) fn new() -> Backoff {
            Backoff { has_paused: false }
        }

        /// The first pause returns at once, so that one whole iteration shows which atomics the loop reads.
        pub(crate) fn pause(&mut self) {
            if std::mem::replace(&mut self.has_paused, true) {
                memory::wait_for_spin_reads();
            }
            memory::clear_spin_reads();
        }
    }
}

/// Executions must be deterministic.
pub(crate) mod random {
    use crate::harness::StaticCell;

    static GENERATOR_COUNT: StaticCell<usize> = StaticCell::new(0);

    pub(crate) struct Random(std::cell::Cell<usize>);

    impl Random {
        pub(crate) fn new() -> Random {
            Random(GENERATOR_COUNT.replace(GENERATOR_COUNT.get() + 1).into())
        }

        pub(crate) fn below(&self, limit: usize) -> usize {
            self.0.replace(self.0.get() + 1) % limit.max(1)
        }
    }
}
