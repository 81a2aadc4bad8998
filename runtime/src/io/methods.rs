//! The public methods of every type whose field `descriptor` is a [`Descriptor`](super::Descriptor).

macro_rules! deadline_methods {
    () => {
        /// Sets the time from which calls fail with [`TimedOut`](std::io::ErrorKind::TimedOut), like Go's
        /// `SetDeadline`. `None` clears it.
        ///
        /// It applies to calls that are waiting already, and to later ones even if they would not have to wait. Once it is
        /// moved or cleared, calls work again.
        ///
        /// # Errors
        /// If `self` is closed.
        pub fn set_deadline(&self, deadline: Option<std::time::Instant>) -> std::io::Result<()> {
            self.set_read_deadline(deadline)?;
            self.set_write_deadline(deadline)
        }

        /// As [`set_deadline`](Self::set_deadline), only for calls that read, receive or accept.
        ///
        /// # Errors
        /// If `self` is closed.
        pub fn set_read_deadline(&self, deadline: Option<std::time::Instant>) -> std::io::Result<()> {
            self.descriptor.io_state().map(|io_state| io_state.set_deadline($crate::io::Direction::Read, deadline))
        }

        /// As [`set_deadline`](Self::set_deadline), only for calls that write or send.
        ///
        /// # Errors
        /// If `self` is closed.
        pub fn set_write_deadline(&self, deadline: Option<std::time::Instant>) -> std::io::Result<()> {
            self.descriptor.io_state().map(|io_state| io_state.set_deadline($crate::io::Direction::Write, deadline))
        }

        /// Until the guard is dropped, cancelling `context` makes waiting and later calls fail with its
        /// [error](crate::context::Error), whose kind is `TimedOut` if its deadline passed.
        ///
        /// Deadlines are left as they are, and calls work again afterwards. Several contexts may apply at once.
        /// Like a deadline, it applies to a socket's clones too.
        pub fn cancel_on(&self, context: &$crate::context::Context) -> $crate::io::CancelGuard {
            self.descriptor.cancel_on(context)
        }
    };
}

macro_rules! timeout_methods {
    () => {
        $crate::io::timeout_methods!(Read, "read", set_read_timeout, read_timeout);
        $crate::io::timeout_methods!(Write, "write", set_write_timeout, write_timeout);
    };
    ($direction:ident, $verb:literal, $set:ident, $get:ident) => {
        #[doc = concat!("Limits how long each later ", $verb, " waits. `None` removes the limit.")]
        ///
        /// As with std, a call that times out fails with [`WouldBlock`](std::io::ErrorKind::WouldBlock).
        ///
        /// # Errors
        /// If `self` is closed, or `timeout` is zero.
        pub fn $set(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
            self.descriptor.io_state()?.set_timeout($crate::io::Direction::$direction, timeout)
        }

        #[doc = concat!("Returns what [`", stringify!($set), "`](Self::", stringify!($set), ") has set.")]
        ///
        /// # Errors
        /// If `self` is closed.
        pub fn $get(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self.descriptor.io_state()?.timeout($crate::io::Direction::$direction))
        }
    };
}

macro_rules! impl_fd_traits {
    ($name:ident $(<$value:ident>)?) => {
        /// The number stays allocated until `self` is dropped, even if it is closed before. Once closed, `self` returns a
        /// placeholder on which reads return 0 and other calls fail.
        impl$(<$value: std::os::fd::AsFd>)? std::os::fd::AsFd for $name$(<$value>)? {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.descriptor.as_fd()
            }
        }

        /// The number is valid until `self` is closed or dropped.
        impl$(<$value: std::os::fd::AsFd>)? std::os::fd::AsRawFd for $name$(<$value>)? {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.descriptor.as_raw_fd()
            }
        }
    };
}

pub(crate) use {deadline_methods, impl_fd_traits, timeout_methods};
