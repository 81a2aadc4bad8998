//! The handshake of `fiber/stack/resume`. A modification that is concurrent with a run is a data race.

use super::*;
use crate::fiber::stack::SharedStack;
use crate::harness::threads::{prepare, race};
use crate::sys::membarrier::heavy_fence;

pub(super) fn stack_is_modified_only_between_runs() {
    for membarrier in [Membarrier::Available, Membarrier::Unavailable] {
        check(2, move || {
            MEMBARRIER.set(membarrier);
            let stack = prepare(SharedStack::new);
            let mark_and_modify = || {
                stack.mark_cold();
                assert!(heavy_fence());
                stack.try_modify()
            };
            race(|| (0..2).for_each(|_| stack.run_fiber()), mark_and_modify);
            assert!(mark_and_modify(), "a saved stack was not modified");
        });
    }
}
