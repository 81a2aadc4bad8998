//! The CPU limit that a model has chosen.

use crate::harness::StaticCell;

pub(crate) const MAX_PROCS: usize = 64;

/// With more Ps than CPUs, locks do not spin, which would only repeat their first attempt.
pub(crate) static CPU_LIMIT: StaticCell<CpuLimit> = StaticCell::new(CpuLimit { affinity: 1, procs: 1 });

#[derive(Clone, Copy)]
pub(crate) struct CpuLimit {
    pub(crate) affinity: usize,
    pub(crate) procs: usize,
}

impl CpuLimit {
    pub(crate) fn with_affinity(self, affinity: usize) -> CpuLimit {
        CpuLimit { affinity, ..self }
    }
}

pub(crate) enum QuotaPolicy {
    Ignore,
    RoundDown,
    Pace,
}

pub(crate) fn read(_policy: QuotaPolicy) -> CpuLimit {
    CPU_LIMIT.get()
}
