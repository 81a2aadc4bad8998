//! Makes `cargo test` compile the Rust code in the README, and run what ends by itself.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}
