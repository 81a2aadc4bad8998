//! What the hot paths record for diagnostics. Recording neither allocates nor locks, so any code may do it.

mod latency;
pub(crate) mod trace_buffer;

pub(crate) use latency::{DELAY_BUCKETS, DelayHistogram, Sampler, get_coarse_time, publish_time};
