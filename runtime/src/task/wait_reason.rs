//! What a parked task waits for.

/// Why a task is parked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WaitReason {
    Join,
    Sleep,
    ChanSend,
    ChanReceive,
    Select,
    WaitGroup,
    Mutex,
    RwLock,
    Condvar,
    Semaphore,
    Barrier,
    Once,
    Scope,
    IoRead,
    IoWrite,
    Future,
    Futex,
    Poll,
    Child,
    /// Only in a dump: a stackless task that nothing can wake.
    LostWaker,
}

impl WaitReason {
    /// As dumps and deadlock reports show it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            WaitReason::Join => "join",
            WaitReason::Sleep => "sleep",
            WaitReason::ChanSend => "chan send",
            WaitReason::ChanReceive => "chan receive",
            WaitReason::Select => "select",
            WaitReason::WaitGroup => "wait group",
            WaitReason::Mutex => "mutex",
            WaitReason::RwLock => "rwlock",
            WaitReason::Condvar => "condvar",
            WaitReason::Semaphore => "semaphore",
            WaitReason::Barrier => "barrier",
            WaitReason::Once => "once",
            WaitReason::Scope => "scope",
            WaitReason::IoRead => "I/O read",
            WaitReason::IoWrite => "I/O write",
            WaitReason::Future => "future",
            WaitReason::Futex => "futex",
            WaitReason::Poll => "poll",
            WaitReason::Child => "child process",
            WaitReason::LostWaker => "future whose wakers are all gone",
        }
    }

    /// Whether the wait can end without another task or thread doing anything.
    pub(crate) fn can_end_by_itself(self) -> bool {
        matches!(
            self,
            WaitReason::Sleep | WaitReason::IoRead | WaitReason::IoWrite | WaitReason::Poll | WaitReason::Child
        )
    }
}
