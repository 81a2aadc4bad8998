//! Makes `cargo test` compile and run the Rust code in the manual. `http/readme.rs` does so for the README.

// Only examples use these, but a dev-dependency cannot be optional, and Cargo reports a dependency that no library uses.
#[cfg(feature = "tokio")]
use tokio as _;
#[cfg(feature = "cgroup")]
use {support as _, tempfile as _};

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../docs/from-go.md")]
mod from_go {}

#[cfg(doctest)]
#[doc = include_str!("../docs/preemption.md")]
mod preemption {}

#[cfg(doctest)]
#[doc = include_str!("../docs/experiments.md")]
mod experiments {}

#[cfg(doctest)]
#[doc = include_str!("../docs/containers.md")]
mod containers {}

#[cfg(doctest)]
#[doc = include_str!("../docs/blocking-calls.md")]
mod blocking_calls {}
