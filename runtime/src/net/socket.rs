//! What all six kinds of socket have in common. Each wraps std's, in non-blocking mode.

use crate::io::{Descriptor, Direction};
use crate::sys::fd;
use socket2::SockRef;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// Wraps a socket that the runtime has just created in blocking mode.
pub(super) fn wrap_socket<T: AsFd>(socket: T) -> io::Result<Descriptor<T>> {
    fd::replace_nonblocking(socket.as_fd(), true)?;
    Ok(Descriptor::from_socket(socket))
}

/// Wraps the user's socket, and keeps its timeouts.
pub(super) fn import_socket<T: AsFd>(socket: T) -> io::Result<Descriptor<T>> {
    let descriptor = Descriptor::from_socket(socket);
    import_settings(&descriptor)?;
    Ok(descriptor)
}

/// As [`import_socket`], for the conversions that cannot fail. If `socket` is not a socket, each call reports that.
pub(super) fn import_socket_unchecked<T: AsFd>(socket: T) -> Descriptor<T> {
    let descriptor = Descriptor::from_socket(socket);
    _ = import_settings(&descriptor);
    descriptor
}

fn import_settings<T: AsFd>(descriptor: &Descriptor<T>) -> io::Result<()> {
    let socket = descriptor.get()?;
    let (io_state, options) = (socket.io_state(), SockRef::from(&*socket));
    io_state.mark_fd_escaped();
    io_state.set_timeout(Direction::Read, options.read_timeout()?)?;
    io_state.set_timeout(Direction::Write, options.write_timeout()?)?;
    options.set_nonblocking(true)
}

/// Returns the socket, with the mode and the timeouts that its user chose.
pub(super) fn export_socket<T: AsFd>(descriptor: Descriptor<T>) -> io::Result<T> {
    {
        let socket = descriptor.get()?;
        let (io_state, options) = (socket.io_state(), SockRef::from(&*socket));
        // These fail only on a descriptor that was not a socket when it was imported.
        _ = options.set_read_timeout(io_state.timeout(Direction::Read));
        _ = options.set_write_timeout(io_state.timeout(Direction::Write));
        _ = options.set_nonblocking(io_state.is_nonblocking());
    }
    descriptor.into_inner()
}

pub(super) fn into_fd<T: AsFd + Into<OwnedFd>>(descriptor: Descriptor<T>) -> OwnedFd {
    let open_placeholder = |_| {
        fd::get_placeholder_fd()
            .try_clone_to_owned()
            .expect("cannot duplicate the placeholder descriptor for a closed socket")
    };
    export_socket(descriptor).map_or_else(open_placeholder, T::into)
}

/// The methods and traits of every socket.
macro_rules! impl_socket {
    ($name:ident, $std:ty) => {
        impl $name {
            #[doc = concat!("Puts a [`", stringify!($std), "`] on the netpoller. It keeps its timeouts.")]
            ///
            /// Calls wait whatever mode it was in. The descriptor, and so any duplicate, becomes non-blocking.
            ///
            /// # Errors
            /// If the descriptor is not a socket, or its mode cannot be set. It is then closed.
            pub fn from_std(socket: $std) -> std::io::Result<$name> {
                Ok($name { descriptor: $crate::net::socket::import_socket(socket)? })
            }

            /// Turns this into std's socket, with the same timeouts and mode. Deadlines are lost.
            ///
            /// The mode is also that of any clone, whose calls may then block their thread.
            ///
            /// # Errors
            /// If `self` is closed.
            pub fn into_std(self) -> std::io::Result<$std> {
                $crate::net::socket::export_socket(self.descriptor)
            }

            /// Returns another descriptor for the same socket. The two share all settings, but each is closed by itself.
            ///
            /// # Errors
            /// If `self` is closed, or the process is out of descriptors.
            pub fn try_clone(&self) -> std::io::Result<$name> {
                Ok($name { descriptor: self.descriptor.try_clone(<$std>::try_clone)? })
            }

            /// Makes calls fail with [`WouldBlock`](std::io::ErrorKind::WouldBlock) rather than wait.
            ///
            /// # Errors
            /// If `self` is closed.
            pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
                self.descriptor.io_state().map(|io_state| io_state.set_nonblocking(nonblocking))
            }

            /// Closes the descriptor now, like Go's `Close`.
            ///
            /// Waiting and later calls fail with an error that [`is_closed`](crate::io::is_closed), a second `close`
            /// too. By the time this returns, they have returned and the descriptor is released.
            ///
            /// # Errors
            /// If `self` is already closed.
            pub fn close(&self) -> std::io::Result<()> {
                self.descriptor.close().map(|()| self.descriptor.wait_until_released())
            }

            $crate::io::deadline_methods!();
            $crate::net::socket::forward_methods!($std: fn take_error() -> Option<std::io::Error>;);
        }

        $crate::io::impl_fd_traits!($name);

        impl From<$std> for $name {
            fn from(socket: $std) -> $name {
                $name { descriptor: $crate::net::socket::import_socket_unchecked(socket) }
            }
        }

        impl From<std::os::fd::OwnedFd> for $name {
            fn from(fd: std::os::fd::OwnedFd) -> $name {
                <$std>::from(fd).into()
            }
        }

        /// As `into_std`. A closed socket gives a placeholder on which reads return 0 and other calls fail.
        impl From<$name> for std::os::fd::OwnedFd {
            fn from(socket: $name) -> std::os::fd::OwnedFd {
                $crate::net::socket::into_fd(socket.descriptor)
            }
        }

        impl std::os::fd::FromRawFd for $name {
            unsafe fn from_raw_fd(fd: std::os::fd::RawFd) -> $name {
                // SAFETY: this function's contract is std's: `fd` is open, and the caller owns it.
                unsafe { <$std>::from_raw_fd(fd) }.into()
            }
        }

        impl std::os::fd::IntoRawFd for $name {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                std::os::fd::OwnedFd::from(self).into_raw_fd()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.descriptor.get() {
                    Ok(socket) => socket.fmt(f),
                    Err(_) => f.write_str(concat!(stringify!($name), "(closed)")),
                }
            }
        }
    };
}

/// Methods that call std's: at once, or when the socket is ready in the given direction.
macro_rules! forward_methods {
    ($std:ty: $(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`", stringify!($std), "::", stringify!($method), "`].")]
        ///
        /// # Errors
        /// The system call's error, or if `self` is closed.
        pub fn $method(&self, $($argument: $type),*) -> std::io::Result<$output> {
            self.descriptor.get()?.$method($($argument),*)
        }
    )*};
    ($std:ty, $direction:ident: $(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`", stringify!($std), "::", stringify!($method), "`].")]
        ///
        /// # Errors
        /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
        pub fn $method(&self, $($argument: $type),*) -> std::io::Result<$output> {
            self.descriptor.get()?.retry($crate::io::Direction::$direction, |socket| socket.$method($($argument),*))
        }
    )*};
}

/// Receiving and sending for a datagram socket.
macro_rules! datagram_methods {
    () => {
        $crate::io::readiness_methods!(Read);
        $crate::io::readiness_methods!(Write);

        $crate::io::async_methods! {
            /// As [`recv`](Self::recv).
            fn recv_async, poll_recv(buffer: &mut [u8]) -> usize = poll_recv_call;
            /// As [`recv_from`](Self::recv_from).
            fn recv_from_async, poll_recv_from(buffer: &mut [u8]) -> (usize, SocketAddr) = poll_recv_from_call;
            /// As [`send`](Self::send).
            fn send_async, poll_send(bytes: &[u8]) -> usize = poll_send_call;
        }

        fn poll_recv_call(
            &self,
            state: $crate::io::CallState<'_>,
            context: &mut std::task::Context<'_>,
            buffer: &mut [u8],
        ) -> std::task::Poll<std::io::Result<usize>> {
            self.descriptor.poll_with(state, context, $crate::io::Direction::Read, |socket| {
                $crate::sys::socket::recv(socket.as_fd(), buffer)
            })
        }

        fn poll_recv_from_call(
            &self,
            state: $crate::io::CallState<'_>,
            context: &mut std::task::Context<'_>,
            buffer: &mut [u8],
        ) -> std::task::Poll<std::io::Result<(usize, SocketAddr)>> {
            self.descriptor.poll_with(state, context, $crate::io::Direction::Read, |socket| socket.recv_from(buffer))
        }

        fn poll_send_call(
            &self,
            state: $crate::io::CallState<'_>,
            context: &mut std::task::Context<'_>,
            bytes: &[u8],
        ) -> std::task::Poll<std::io::Result<usize>> {
            self.descriptor.poll_with(state, context, $crate::io::Direction::Write, |socket| {
                $crate::sys::socket::send(socket.as_fd(), bytes)
            })
        }

        /// Waits for a datagram from the connected peer. What does not fit in `buffer` is discarded.
        ///
        /// # Errors
        /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
        pub fn recv(&self, buffer: &mut [u8]) -> std::io::Result<usize> {
            let socket = self.descriptor.get()?;
            socket.retry($crate::io::Direction::Read, |socket| $crate::sys::socket::recv(socket.as_fd(), buffer))
        }

        /// Sends one datagram to the connected peer.
        ///
        /// # Errors
        /// The system call's error, or one that [ends a wait](crate::net#ending-a-wait).
        pub fn send(&self, bytes: &[u8]) -> std::io::Result<usize> {
            let socket = self.descriptor.get()?;
            socket.retry($crate::io::Direction::Write, |socket| $crate::sys::socket::send(socket.as_fd(), bytes))
        }
    };
}

/// `incoming` and its iterator, and the asynchronous methods of a listener that has the private method `try_accept`.
macro_rules! impl_incoming {
    ($listener:ident, $stream:ident) => {
        impl $listener {
            /// The results of [`accept`](Self::accept), without the addresses. It ends once the listener is closed.
            pub fn incoming(&self) -> Incoming<'_> {
                Incoming(self)
            }

            $crate::io::readiness_methods!(Read);

            $crate::io::async_methods! {
                /// As [`accept`](Self::accept).
                fn accept_async, poll_accept() -> ($stream, SocketAddr) = poll_accept_call;
            }

            fn poll_accept_call(
                &self,
                state: $crate::io::CallState<'_>,
                context: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<($stream, SocketAddr)>> {
                self.descriptor.poll_call(state, context, $crate::io::Direction::Read, |fd, _| Self::try_accept(fd))
            }
        }

        #[doc = concat!("The iterator that [`", stringify!($listener), "::incoming`] returns.")]
        #[derive(Debug)]
        #[must_use = "iterators are lazy and do nothing unless consumed"]
        pub struct Incoming<'a>(&'a $listener);

        impl Iterator for Incoming<'_> {
            type Item = std::io::Result<$stream>;

            fn next(&mut self) -> Option<std::io::Result<$stream>> {
                match self.0.accept() {
                    Err(error) if $crate::io::is_closed(&error) => None,
                    result => Some(result.map(|(stream, _)| stream)),
                }
            }
        }

        impl std::iter::FusedIterator for Incoming<'_> {}
    };
}

pub(super) use {datagram_methods, forward_methods, impl_incoming, impl_socket};
