//! Decides at compile time whether `select!` may pass a copy of a variable to a channel before it waits.
//!
//! The copy is coerced to the channel's message type. That is harmless, except for a deref coercion, which runs user
//! code. So the variable is offered unless it is a reference whose type differs from the message type. Method resolution
//! tries the three types below in order, through `Deref`, and calls the first `get_kind` that applies.

use std::marker::PhantomData;
use std::ops::Deref;

/// Whether a coercion can run user code.
pub enum CoercionKind {
    /// It cannot.
    Builtin,
    /// It may call `Deref::deref` or `DerefMut::deref_mut`.
    MaybeDeref,
}

/// The coercion of a `V` to a `T`.
pub struct Coercion<V, T>(SourceCoercion<V>, PhantomData<T>);

/// The coercion of a `V` to a different type.
pub struct SourceCoercion<V>(PhantomData<V>);

/// An unsizing or function pointer coercion.
pub struct OwnedCoercion;

impl<V, T> Coercion<V, T> {
    pub(super) const NEW: Self = Coercion(SourceCoercion(PhantomData), PhantomData);
}

macro_rules! impl_get_kind {
    ($([$($generics:tt)*] $coercion:ty => $kind:ident;)*) => {$(
        impl<$($generics)*> $coercion {
            /// Whether this coercion can run user code.
            #[inline(always)]
            pub fn get_kind(&self) -> CoercionKind {
                CoercionKind::$kind
            }
        }
    )*};
}

impl_get_kind! {
    [T] Coercion<T, T> => Builtin;
    [U: ?Sized] SourceCoercion<&U> => MaybeDeref;
    [U: ?Sized] SourceCoercion<&mut U> => MaybeDeref;
    [] OwnedCoercion => Builtin;
}

impl<V, T> Deref for Coercion<V, T> {
    type Target = SourceCoercion<V>;

    #[inline(always)]
    fn deref(&self) -> &SourceCoercion<V> {
        &self.0
    }
}

impl<V> Deref for SourceCoercion<V> {
    type Target = OwnedCoercion;

    #[inline(always)]
    fn deref(&self) -> &OwnedCoercion {
        &OwnedCoercion
    }
}
