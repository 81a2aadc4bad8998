//! Why a task's stack is missing.

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(super) enum Obstacle {
    Timeout,
    NoSignal,
    SignalBlocked,
    NoAnswer,
    OtherStack,
    NoTables,
}

impl Obstacle {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Obstacle::Timeout => "reading it would have taken too long",
            Obstacle::NoSignal => "the task computes, and its thread has no preemption signal",
            Obstacle::SignalBlocked => "the task computes with the preemption signal blocked",
            Obstacle::NoAnswer => "the task computes in the kernel, or on a stack that it allocated",
            Obstacle::OtherStack => "the task is on a stack that it allocated",
            Obstacle::NoTables => "the unwind tables do not describe it",
        }
    }
}
