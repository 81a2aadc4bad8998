//! The `select!` macro. `gmp-runtime-macros` splits the cases and arranges the calls into `chan::__select`.

/// Waits until one of several channel operations can proceed, performs it, and evaluates to that case's body.
///
/// | Case | Chosen when | `result` |
/// |---|---|---|
/// | `recv(receiver) -> result => body` | a value is there, or the channel is closed | `Result<T, RecvError>` |
/// | `send(sender, value) -> result => body` | the value can be taken, or the channel is closed | `Result<(), SendError<T>>` |
/// | `default => body` | no other case is ready | |
/// | `default(timeout) => body` | no other case becomes ready within that `Duration` | |
///
/// Cases are separated by commas, which are optional after a block. Of several ready cases, one is chosen at random. A
/// `select!` without cases waits indefinitely.
///
/// As in `crossbeam-channel`, channels and the timeout are evaluated once, in order, before the wait, and **the value of
/// a `send` is consumed only if that case is chosen**. So a value that is not sent is not lost, and can be used in another
/// case. The channels are no longer borrowed when the body runs, so it may replace or drop them.
///
/// | The value of a `send` | Behavior |
/// |---|---|
/// | A local variable (its name must not begin in upper case), a literal, `()` or `None` | As [`Sender::send`](crate::chan::Sender::send): it keeps its order among waiting senders, and no receiver waits for the sending task to run. The variable is borrowed during the wait. |
/// | Any other expression, or a reference that is coerced to another type | Evaluated after the case is chosen. A buffer slot or a receiver waits meanwhile, even one with a timeout, and later values may enter the buffer first. |
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// use runtime::{chan, select};
///
/// let (numbers, inbox) = chan::bounded(0);
/// runtime::go(move || (1..=3).for_each(|number| numbers.send(number).unwrap()));
///
/// let mut sum = 0;
/// loop {
///     select! {
///         recv(inbox) -> number => match number {
///             Ok(number) => sum += number,
///             Err(_) => break,
///         },
///         default(Duration::from_secs(60)) => panic!("the sender is stuck"),
///     }
/// }
/// assert_eq!(sum, 6);
/// ```
///
/// A malformed case is a compile error that names the cause. Here a `send` lacks its value, there are two `default`
/// cases, and a timeout is not a `Duration`:
///
/// ```compile_fail
/// let (tx, _rx) = runtime::chan::bounded::<()>(1);
/// runtime::select! { send(tx) -> _ => {} }
/// ```
///
/// ```compile_fail
/// runtime::select! { default => {} default => {} }
/// ```
///
/// ```compile_fail,E0308
/// runtime::select! { default(5) => {} }
/// ```
#[macro_export]
macro_rules! select {
    ($($cases:tt)*) => {
        $crate::chan::__select::expand! { $crate false $($cases)* }
    };
}

/// Like [`select!`], but of several ready cases it chooses the first.
#[macro_export]
macro_rules! select_biased {
    ($($cases:tt)*) => {
        $crate::chan::__select::expand! { $crate true $($cases)* }
    };
}

/// Passes a `send` case's value to its arm before the wait.
///
/// A variable is moved only in its own case's branch, so the arm gets a bitwise copy. No user code runs between here and
/// that branch, where `finish` forgets the variable if the copy was sent. The borrow checker accepts that move only if
/// nothing but the other arms still borrows the variable, and `run` accounts for those.
///
/// With method syntax, a trait in the caller's scope could intercept a call. So `offer` is called by its path, and
/// `get_kind` returns a type that such a trait cannot construct.
#[doc(hidden)]
#[macro_export]
macro_rules! __select_offer {
    ($arm:ident literal $value:expr) => {
        $crate::chan::__select::SendArm::offer(&mut $arm, $value)
    };
    ($arm:ident variable $value:expr) => {
        let variable = &$value;
        let coercion = $crate::chan::__select::SendArm::get_coercion(&$arm, variable);
        if let $crate::chan::__select::CoercionKind::Builtin = coercion.get_kind() {
            // SAFETY: if the copy is sent, the variable is only moved into `finish`, which forgets it. Otherwise the
            // copy is forgotten.
            let copy = unsafe { ::core::ptr::read(variable) };
            $crate::chan::__select::SendArm::offer(&mut $arm, copy);
        }
    };
}

/// The result of the chosen case. A malformed `send` has been reported by `__select_operand`.
#[doc(hidden)]
#[macro_export]
macro_rules! __select_result {
    ($arm:ident send $sender:expr, $value:expr $(,)?) => {
        $arm.finish($value)
    };
    ($arm:ident $($other:tt)*) => {
        $arm.finish()
    };
}

/// Evaluates the channel or the timeout of one case. As a `macro_rules!`, it has the compiler's own parser to tell them apart.
///
/// A channel is a `match` scrutinee so that it gets its type before it is coerced, which `if a { &b } else { &c }` needs.
/// Its temporaries last to the end of the `select!`; those of a timeout, such as a lock's guard, do not.
#[doc(hidden)]
#[macro_export]
macro_rules! __select_operand {
    (recv $($function:ident)::+ ($($arguments:tt)*) $(,)?) => {
        match &$($function)::+($($arguments)*) {
            receiver => $crate::chan::__select::RecvArm::from_temporary(receiver, receiver),
        }
    };
    (recv $receiver:expr $(,)?) => {
        match &$receiver {
            receiver => $crate::chan::__select::RecvArm::new(receiver),
        }
    };
    (send $sender:expr, $value:expr $(,)?) => {
        match &$sender {
            sender => $crate::chan::__select::SendArm::new(sender),
        }
    };
    (default) => {
        $crate::chan::__select::Wait::Never
    };
    (default $timeout:expr $(,)?) => {{
        let timeout: ::core::time::Duration = $timeout;
        $crate::chan::__select::Wait::after(timeout)
    }};
    (recv $($other:tt)*) => {
        ::core::compile_error!("`recv` takes one argument: `recv(receiver)`")
    };
    (send $($other:tt)*) => {
        ::core::compile_error!("`send` takes two arguments: `send(sender, value)`")
    };
    (default $($other:tt)*) => {
        ::core::compile_error!("`default` takes at most one argument: `default(timeout)`")
    };
}
