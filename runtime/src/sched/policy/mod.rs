//! The scheduler's decisions, as functions of their inputs. Nothing here reads a clock, a thread or a static, and the
//! constants are in `tuning.rs`.

pub(crate) mod backpressure;
pub(crate) mod contention;
pub(crate) mod maintenance;
pub(crate) mod monitor;
pub(crate) mod steal_throttle;
pub(crate) mod turn;
pub(crate) mod worker_status;
