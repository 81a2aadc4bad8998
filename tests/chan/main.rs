//! Channels, selects, the bridge to async Rust, and the attribute macros.

mod attributes;
mod basics;
mod buffered;
mod common;
mod dynamic;
mod futures;
mod futures_on_channels;
mod model;
mod order;
mod select;
mod select_values;
mod stress;
mod with_tokio;
