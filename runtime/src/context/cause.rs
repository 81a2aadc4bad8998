//! The error that a context was cancelled with.

use crate::{sched, spawn};
use std::error::Error;
use std::sync::Arc;

pub(super) type SharedError = Arc<dyn Error + Send + Sync>;

/// Holds a user's value in the tree, whose nodes a timer callback may drop.
pub(super) struct Cause(Option<SharedError>);

impl Cause {
    pub(super) fn new(error: SharedError) -> Arc<Cause> {
        Arc::new(Cause(Some(error)))
    }

    pub(super) fn get_error(&self) -> Option<SharedError> {
        self.0.clone()
    }
}

impl Drop for Cause {
    fn drop(&mut self) {
        // The error's destructor may wait or panic, which runtime code must not.
        if sched::is_caller_in_runtime() {
            let error = self.0.take();
            spawn::go(move || drop(error));
        }
    }
}
