//! The contexts that interrupt a descriptor's calls. Drop one only outside a critical section: it may hold user values.

use crate::context::Context;
use std::collections::BTreeMap;

/// Each operation takes logarithmic time. An id is never reused, because a cancel hook may run after its entry's removal.
#[derive(Default)]
pub(super) struct CancelList {
    last_id: u64,
    pending: BTreeMap<u64, Context>,
    cancelled: BTreeMap<u64, Context>,
}

impl CancelList {
    /// Returns the new entry's id.
    pub(super) fn insert(&mut self, context: Context) -> u64 {
        self.last_id += 1;
        self.pending.insert(self.last_id, context);
        self.last_id
    }

    /// Does nothing if the entry has been removed.
    pub(super) fn mark_cancelled(&mut self, id: u64) {
        if let Some(context) = self.pending.remove(&id) {
            self.cancelled.insert(id, context);
        }
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Context> {
        if let Some(context) = self.pending.remove(&id) { Some(context) } else { self.cancelled.remove(&id) }
    }

    /// Returns the earliest inserted of the cancelled contexts.
    pub(super) fn get_first_cancelled(&self) -> Option<&Context> {
        self.cancelled.values().next()
    }
}
