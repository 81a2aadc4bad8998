//! The asynchronous methods of every type whose field `descriptor` is a [`Descriptor`](super::Descriptor).

/// A future that waits until the descriptor is ready in one direction, and its `poll_*` method.
macro_rules! readiness_methods {
    (Read) => {
        $crate::io::readiness_methods!(Read, "read, receive or accept", readable, poll_readable);
    };
    (Write) => {
        $crate::io::readiness_methods!(Write, "write or send", writable, poll_writable);
    };
    ($direction:ident, $verbs:literal, $future:ident, $poll:ident) => {
        #[doc = concat!("Waits, in [async code](crate::net#async-code), until a call can ", $verbs, " without waiting.")]
        ///
        /// That includes the end of the stream and a pending error. It reports the kernel's present state and consumes
        /// nothing, so only another user of the descriptor, or a write larger than the free space, can make that call wait.
        ///
        /// # Errors
        /// One that [ends a wait](crate::net#ending-a-wait).
        pub fn $future(&self) -> impl Future<Output = std::io::Result<()>> {
            $crate::io::AsyncCall::create_future(move |state, context| {
                self.descriptor.poll_ready(state, context, $crate::io::Direction::$direction)
            })
        }

        #[doc = concat!("[`", stringify!($future), "`](Self::", stringify!($future), ") as a [poll method](crate::net#async-code).")]
        pub fn $poll(&self, context: &mut std::task::Context<'_>) -> std::task::Poll<std::io::Result<()>> {
            self.descriptor.poll_ready($crate::io::CallState::Shared, context, $crate::io::Direction::$direction)
        }
    };
}

/// For each call, a future and a `poll_*` method, on a private method that takes a [`CallState`](super::CallState) first.
macro_rules! async_methods {
    ($($(#[$doc:meta])* fn $future:ident, $poll:ident($($argument:ident: $type:ty),*) -> $output:ty = $inner:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// It is for [async code](crate::net#async-code), and is cancel-safe.
        ///
        /// # Errors
        /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
        pub fn $future(&self, $($argument: $type),*) -> impl Future<Output = std::io::Result<$output>> {
            $crate::io::AsyncCall::create_future(move |state, context| self.$inner(state, context, $($argument),*))
        }

        #[doc = concat!("[`", stringify!($future), "`](Self::", stringify!($future), ") as a [poll method](crate::net#async-code).")]
        pub fn $poll(
            &self,
            context: &mut std::task::Context<'_>,
            $($argument: $type),*
        ) -> std::task::Poll<std::io::Result<$output>> {
            self.$inner($crate::io::CallState::Shared, context, $($argument),*)
        }
    )*};
}

/// The methods of a byte stream that has the private methods `poll_read_call`, `poll_write_call` and
/// `poll_write_vectored_call`.
macro_rules! async_stream_methods {
    () => {
        $crate::io::readiness_methods!(Read);
        $crate::io::readiness_methods!(Write);

        $crate::io::async_methods! {
            /// Reads into `buffer`, and returns the number of bytes, which is 0 at the end of the stream.
            fn read_async, poll_read(buffer: &mut [u8]) -> usize = poll_read_initialized_call;
            /// Reads into `buffer`, and returns the number of bytes at its start that are now initialized. The others are
            /// unchanged.
            fn read_uninit_async, poll_read_uninit(buffer: &mut [std::mem::MaybeUninit<u8>]) -> usize = poll_read_call;
            /// Writes as much of `bytes` as fits, and returns that count. Unlike `write`, it waits only if nothing fits.
            fn write_async, poll_write(bytes: &[u8]) -> usize = poll_write_call;
            /// As [`write_async`](Self::write_async), from several buffers.
            fn write_vectored_async, poll_write_vectored(buffers: &[std::io::IoSlice<'_>]) -> usize
                = poll_write_vectored_call;
        }

        /// Repeats [`write_async`](Self::write_async) until all of `bytes` is written. Other writes may come in between, and
        /// if the future is dropped, an unknown part has been written.
        ///
        /// # Errors
        /// As for `write_async`, or [`WriteZero`](std::io::ErrorKind::WriteZero).
        pub async fn write_all_async(&self, mut bytes: &[u8]) -> std::io::Result<()> {
            while !bytes.is_empty() {
                match self.write_async(bytes).await? {
                    0 => return Err(std::io::ErrorKind::WriteZero.into()),
                    byte_count => bytes = &bytes[byte_count..],
                }
            }
            Ok(())
        }

        #[inline]
        fn poll_read_initialized_call(
            &self,
            state: $crate::io::CallState<'_>,
            context: &mut std::task::Context<'_>,
            buffer: &mut [u8],
        ) -> std::task::Poll<std::io::Result<usize>> {
            // SAFETY: only the kernel writes to the buffer, and it writes initialized bytes.
            self.poll_read_call(state, context, unsafe { $crate::sys::fd::as_uninit(buffer) })
        }
    };
}

pub(crate) use {async_methods, async_stream_methods, readiness_methods};
