//! Channels with Go's behaviour and `crossbeam-channel`'s signatures.
//!
//! Values, and the tasks that wait to send or receive them, are served in FIFO order. Both ends can be
//! cloned, and work from tasks and other threads alike. A channel closes when either end calls `close`, or when all
//! senders or all receivers are gone.
//!
//! ```
//! let (tx, rx) = runtime::chan::bounded(0);
//! runtime::go(move || (1..=3).for_each(|number| tx.send(number).unwrap()));
//! assert_eq!(rx.iter().sum::<i32>(), 6);
//! ```

// Each module uses only those above it.
mod errors;
mod schedule;
mod state;
mod wait;

mod channel;

mod handle;
mod transfer;

mod receiver;
mod sender;

mod futures;
mod select;
mod timer;

use channel::CloseMode;
use handle::Handle;

pub use self::select::{Select, SelectedOperation};
pub use errors::{
    ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError, SendTimeoutError, TryReadyError,
    TryRecvError, TrySelectError, TrySendError,
};
pub use futures::{RecvFuture, SendFuture};
pub use receiver::{IntoIter, Iter, Receiver, TryIter};
pub(crate) use schedule::Schedule;
pub use sender::Sender;
pub(crate) use timer::start_timer;
pub use timer::{after, at, tick};

#[doc(inline)]
pub use crate::{select, select_biased};

/// What `select!` expands to.
#[doc(hidden)]
pub mod __select {
    pub use super::select::{Case, CoercionKind, RecvArm, SendArm, run};
    pub use super::wait::Wait;
    pub use gmp_runtime_macros::select as expand;

    /// `drop`, without the lints on what need not be dropped.
    #[inline(always)]
    pub fn discard<T>(_arm: T) {}
}

/// A channel that buffers up to `capacity` values. With 0, a send waits for a receiver, like Go's unbuffered channel.
///
/// The buffer grows as it is used, so a large capacity costs nothing by itself.
#[inline]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = Handle::new_pair(capacity, CloseMode::EitherEnd);
    (Sender(sender), Receiver(receiver))
}

/// A channel whose sends never wait.
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    bounded(state::UNBOUNDED)
}

/// A receiver that never gets a value and never closes. In a `select!` it disables a case, like Go's nil channel.
///
/// It allocates nothing, and all such receivers are the [`same_channel`](Receiver::same_channel).
pub const fn never<T>() -> Receiver<T> {
    Receiver(Handle::NEVER)
}

/// Like [`bounded`], but closing the receiver does nothing: for channels that only the runtime sends on.
pub(crate) fn bounded_unclosable<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = Handle::new_pair(capacity, CloseMode::SenderOnly);
    (Sender(sender), Receiver(receiver))
}

/// The methods and traits that senders and receivers share.
macro_rules! impl_endpoint {
    ($end:ident) => {
        impl<T> $end<T> {
            /// The number of buffered values.
            pub fn len(&self) -> usize {
                self.inspect(|state| state.len())
            }

            /// Whether no value is buffered. Always true of an unbuffered channel.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Whether the buffer is full. Always true of an unbuffered channel.
            pub fn is_full(&self) -> bool {
                self.inspect(|state| state.len() == state.capacity)
            }

            /// The size of the buffer, or `None` if it is unbounded.
            pub fn capacity(&self) -> Option<usize> {
                Some(self.inspect(|state| state.capacity)).filter(|&capacity| capacity != super::state::UNBOUNDED)
            }

            /// Whether the channel is closed. It may still hold values.
            pub fn is_closed(&self) -> bool {
                self.inspect(|state| state.closed)
            }

            /// Whether both belong to one channel.
            pub fn same_channel(&self, other: &Self) -> bool {
                self.0.as_non_null() == other.0.as_non_null()
            }

            fn inspect<R>(&self, f: impl FnOnce(&super::state::State<T>) -> R) -> R {
                match self.0.get_channel() {
                    Some(channel) => channel.inspect(f),
                    None => f(&super::state::State::new(0)),
                }
            }
        }

        impl<T> Clone for $end<T> {
            #[inline]
            fn clone(&self) -> Self {
                $end(self.0.clone())
            }
        }

        impl<T> std::fmt::Debug for $end<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($end)).finish_non_exhaustive()
            }
        }
    };
}
use impl_endpoint;
