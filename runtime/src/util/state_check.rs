//! A state machine that exists only in builds with debug assertions, to check every transition.

use crate::sys::process;
use crossbeam_utils::atomic::AtomicCell;
use std::fmt::Debug;

/// A one-byte state with its transition table.
pub(crate) trait State: Copy + Debug + Eq + Default {
    fn can_become(self, next: Self) -> bool;
}

pub(crate) struct StateCheck<S>([AtomicCell<S>; cfg!(debug_assertions) as usize]);

impl<S: State> Default for StateCheck<S> {
    fn default() -> Self {
        StateCheck(std::array::from_fn(|_| AtomicCell::default()))
    }
}

impl<S: State> StateCheck<S> {
    /// Aborts unless the current state can become `next`. A panic could be caught by the running task.
    #[inline]
    pub(crate) fn set(&self, next: S) {
        self.set_unless(&[], next);
    }

    /// As [`StateCheck::set`], but keeps a state in `later_states`, which another thread may have set already.
    #[inline]
    pub(crate) fn set_unless(&self, later_states: &[S], next: S) {
        for state in &self.0 {
            if let Ok(previous) = state.fetch_update(|state| (!later_states.contains(&state)).then_some(next))
                && !previous.can_become(next)
            {
                process::fatal(format_args!(
                    "{} cannot change from {previous:?} to {next:?}",
                    std::any::type_name::<S>()
                ));
            }
        }
    }
}
