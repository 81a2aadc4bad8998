//! Values that show whether they were lost, duplicated or dropped twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Default)]
struct TokenCounts {
    sent: AtomicU8,
    received: AtomicU8,
    dropped: AtomicU8,
}

/// The history of a fixed number of tokens, each of which must be created once.
#[derive(Clone)]
pub struct DeliveryTracker(Arc<[TokenCounts]>);

pub struct Token {
    pub id: usize,
    tracker: DeliveryTracker,
}

impl DeliveryTracker {
    pub fn new(tokens: usize) -> DeliveryTracker {
        DeliveryTracker((0..tokens).map(|_| TokenCounts::default()).collect())
    }

    pub fn create_token(&self, id: usize) -> Token {
        Token { id, tracker: self.clone() }
    }

    /// Records that the runtime accepted the token, and so must deliver it.
    pub fn record_sent(&self, id: usize) {
        self.0[id].sent.fetch_add(1, Relaxed);
    }

    /// Every token must have been dropped before this call.
    #[track_caller]
    pub fn assert_exactly_once(&self) {
        for (id, entry) in self.0.iter().enumerate() {
            assert_eq!(entry.received.load(Relaxed), entry.sent.load(Relaxed), "receipts and sends of token {id}");
            assert_eq!(entry.dropped.load(Relaxed), 1, "drops of token {id}");
        }
    }
}

impl Token {
    pub fn receive(self) {
        self.tracker.0[self.id].received.fetch_add(1, Relaxed);
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.tracker.0[self.id].dropped.fetch_add(1, Relaxed);
    }
}
