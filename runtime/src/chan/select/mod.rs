//! Waiting for one of several channel operations.

// Each module uses only those above it.
mod case;
mod coercion;

mod algorithm;
mod arms;

mod operation;

mod dynamic;
mod macros;

pub use algorithm::run;
pub use arms::{RecvArm, SendArm};
pub use case::Case;
pub use coercion::CoercionKind;
pub use dynamic::{Select, SelectedOperation};
