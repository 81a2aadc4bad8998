//! `#[runtime::test(virtual_time)]`.

mod clock_symbol;

mod outside;

mod timeline;

mod stall;

pub use clock_symbol::clock_gettime;
pub(super) use stall::StallDetector;
pub(super) use timeline::Timeline;
