//! Why a channel operation failed. "Disconnected" is `crossbeam-channel`'s word for closed.

use std::error::Error;
use std::fmt;

/// The channel is closed. Holds the value that was not sent.
#[derive(PartialEq, Eq, Clone, Copy)]
pub struct SendError<T>(pub T);

/// Why [`try_send`](super::Sender::try_send) failed. Holds the value that was not sent.
#[derive(PartialEq, Eq, Clone, Copy)]
pub enum TrySendError<T> {
    /// The buffer is full or, if there is none, no receiver is waiting.
    Full(T),
    /// The channel is closed.
    Disconnected(T),
}

/// Why [`send_timeout`](super::Sender::send_timeout) failed. Holds the value that was not sent.
#[derive(PartialEq, Eq, Clone, Copy)]
pub enum SendTimeoutError<T> {
    /// The timeout expired.
    Timeout(T),
    /// The channel is closed.
    Disconnected(T),
}

/// Why [`try_recv`](super::Receiver::try_recv) failed.
#[derive(PartialEq, Eq, Clone, Copy, Debug)]
pub enum TryRecvError {
    /// No value is buffered, and no sender is waiting.
    Empty,
    /// The channel is closed and drained.
    Disconnected,
}

/// Why [`recv_timeout`](super::Receiver::recv_timeout) failed.
#[derive(PartialEq, Eq, Clone, Copy, Debug)]
pub enum RecvTimeoutError {
    /// The timeout expired.
    Timeout,
    /// The channel is closed and drained.
    Disconnected,
}

const SEND_CLOSED: &str = "sending on a closed channel";
const RECEIVE_CLOSED: &str = "receiving on an empty and closed channel";
const NONE_READY: &str = "no operation of the select is ready";
const SELECT_TIMED_OUT: &str = "timed out waiting for an operation of the select";

impl<T> SendError<T> {
    /// The value that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SendError(..)")
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SEND_CLOSED)
    }
}

impl<T> Error for SendError<T> {}

/// Defines an error without fields.
macro_rules! define_unit_error {
    ($(#[$doc:meta])* $error:ident, $text:expr) => {
        $(#[$doc])*
        #[derive(PartialEq, Eq, Clone, Copy, Debug)]
        pub struct $error;

        impl fmt::Display for $error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str($text)
            }
        }

        impl Error for $error {}
    };
}

define_unit_error! {
    /// The channel is closed and drained.
    RecvError, RECEIVE_CLOSED
}
define_unit_error! {
    /// [`try_select`](super::Select::try_select) found no operation ready.
    TrySelectError, NONE_READY
}
define_unit_error! {
    /// [`select_timeout`](super::Select::select_timeout) timed out.
    SelectTimeoutError, SELECT_TIMED_OUT
}
define_unit_error! {
    /// [`try_ready`](super::Select::try_ready) found no operation ready.
    TryReadyError, NONE_READY
}
define_unit_error! {
    /// [`ready_timeout`](super::Select::ready_timeout) timed out.
    ReadyTimeoutError, SELECT_TIMED_OUT
}

/// The methods and traits of an error with two variants.
macro_rules! impl_two_variant_error {
    ($error:ident $(<$value:ident>)?, $other:ident, $is_other:ident, $other_text:literal, $closed_text:ident) => {
        impl$(<$value>)? $error$(<$value>)? {
            #[doc = concat!("Whether this is [`", stringify!($other), "`](Self::", stringify!($other), ").")]
            pub fn $is_other(&self) -> bool {
                matches!(self, Self::$other { .. })
            }

            /// Whether the channel is closed.
            pub fn is_disconnected(&self) -> bool {
                !self.$is_other()
            }

            $(
                /// The value that was not sent.
                pub fn into_inner(self) -> $value {
                    let (Self::$other(value) | Self::Disconnected(value)) = self;
                    value
                }
            )?
        }

        impl$(<$value>)? fmt::Display for $error$(<$value>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(if self.$is_other() { $other_text } else { $closed_text })
            }
        }

        impl$(<$value>)? Error for $error$(<$value>)? {}

        $(
            impl<$value> fmt::Debug for $error<$value> {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    write!(f, "{}(..)", if self.$is_other() { stringify!($other) } else { "Disconnected" })
                }
            }

            impl<$value> From<SendError<$value>> for $error<$value> {
                fn from(error: SendError<$value>) -> Self {
                    Self::Disconnected(error.0)
                }
            }
        )?
    };
}

impl_two_variant_error!(TrySendError<T>, Full, is_full, "sending on a full channel", SEND_CLOSED);
impl_two_variant_error!(SendTimeoutError<T>, Timeout, is_timeout, "timed out waiting to send", SEND_CLOSED);
impl_two_variant_error!(TryRecvError, Empty, is_empty, "receiving on an empty channel", RECEIVE_CLOSED);
impl_two_variant_error!(RecvTimeoutError, Timeout, is_timeout, "timed out waiting to receive", RECEIVE_CLOSED);

impl From<RecvError> for TryRecvError {
    fn from(_: RecvError) -> Self {
        Self::Disconnected
    }
}

impl From<RecvError> for RecvTimeoutError {
    fn from(_: RecvError) -> Self {
        Self::Disconnected
    }
}
