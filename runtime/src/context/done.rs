//! The channels of [`Context::done`](super::Context::done): one at first, and one for each P once many callers share that.
//!
//! Each is created under the lock of the context's node, which keeps its sender. The error is set under that lock too. So a
//! channel that precedes the error is visible to the cancellation, and to every caller that has read the error. The error is
//! visible to every caller that selects a later channel, and that caller must close it.

use super::tree::Node;
use crate::chan::{self, Receiver};
use crate::sched::Shards;
use std::sync::{Arc, OnceLock};

type LazyChannel = OnceLock<Receiver<()>>;

/// Each method takes the same node, that of the context.
pub(super) struct DoneChannels {
    first: LazyChannel,
    /// They replace `first`, so that Ps share neither a reference count nor a lock.
    shards: Shards<LazyChannel>,
}

impl DoneChannels {
    pub(super) const fn new() -> DoneChannels {
        DoneChannels { first: OnceLock::new(), shards: Shards::new() }
    }

    /// The channel of the caller's P.
    #[inline]
    pub(super) fn select(&self, node: &Node) -> &Receiver<()> {
        let shard = self.shards.select();
        let channel = shard.unwrap_or(&self.first);
        let Some(receiver) = channel.get() else { return create_channel(channel, node) };
        if shard.is_none() && receiver.has_clones() {
            self.record_overlap(node);
        }
        receiver
    }

    /// For a context whose error is set. Its cancellation may not have closed the channels yet.
    #[cold]
    pub(super) fn close_all(&self) {
        self.iterate_receivers().for_each(Receiver::close_as_sender);
    }

    /// For a context that is dropped. Makes the receivers that outlive it own `node`, unless that is cancelled.
    #[inline]
    pub(super) fn attach_node(&self, node: &Arc<Node>) {
        for receiver in self.iterate_receivers() {
            if receiver.has_clones() && node.error().is_none() {
                receiver.attach(Box::new(node.clone()));
            }
        }
    }

    fn record_overlap(&self, node: &Node) {
        if self.shards.record_overlap() {
            // The lock serializes the calls.
            node.with_done_senders(|_| self.shards.create(OnceLock::new));
        }
    }

    #[inline]
    fn iterate_receivers(&self) -> impl Iterator<Item = &Receiver<()>> {
        self.shards.as_slice().iter().chain([&self.first]).filter_map(OnceLock::get)
    }
}

#[cold]
fn create_channel<'a>(channel: &'a LazyChannel, node: &Node) -> &'a Receiver<()> {
    node.with_done_senders(|senders| {
        channel.get_or_init(|| {
            let (sender, receiver) = chan::bounded_unclosable(0);
            senders.push(sender);
            receiver
        })
    })
}
