//! Resolving a [`ToSocketAddrs`] value.
//!
//! That trait is neither `Send` nor `'static`, so an arbitrary implementation can run only on the calling task. std's own
//! implementations are recognized by type: a numeric address needs no lookup, and a name can be copied to another task.

use super::lookup_pool::{run_cancellable_lookup, run_lookup};
use crate::context::Context;
use std::any::TypeId;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6, ToSocketAddrs};
use std::ptr;

/// Returns the first address that `addresses` resolves to, and the rest. `context` does not interrupt a running lookup.
pub(super) fn resolve<A: ToSocketAddrs>(addresses: &A, context: &Context) -> io::Result<(SocketAddr, A::Iter)> {
    let resolved = if needs_lookup(addresses) {
        run_lookup(context, || addresses.to_socket_addrs())?
    } else {
        addresses.to_socket_addrs()
    };
    split_first(resolved?)
}

/// Returns all that `addresses` resolves to: at least one address.
pub(super) fn resolve_all<A: ToSocketAddrs>(addresses: &A, context: &Context) -> io::Result<Vec<SocketAddr>> {
    resolve(addresses, context).map(join_first)
}

/// As [`resolve_all`], but it abandons the lookup of a name given as text when `context` is done.
pub(super) fn resolve_cancellable<A: ToSocketAddrs>(addresses: &A, context: &Context) -> io::Result<Vec<SocketAddr>> {
    let Some(text) = AddressText::from_value(addresses).filter(|text| !text.is_numeric()) else {
        return resolve_all(addresses, context);
    };
    let (host, port) = (text.host.to_owned(), text.port);
    let lookup = move || match port {
        Some(port) => (host, port).to_socket_addrs(),
        None => host.to_socket_addrs(),
    };
    split_first(run_cancellable_lookup(context, lookup)??).map(join_first)
}

/// Returns the first success of `attempt`, or its last error.
pub(super) fn try_each_address<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let (first, rest) = resolve(&addresses, &Context::background())?;
    let mut result = attempt(first);
    for address in rest {
        if result.is_ok() {
            break;
        }
        result = attempt(address);
    }
    result
}

fn split_first<I: Iterator<Item = SocketAddr>>(mut addresses: I) -> io::Result<(SocketAddr, I)> {
    match addresses.next() {
        Some(first) => Ok((first, addresses)),
        None => Err(io::Error::new(ErrorKind::InvalidInput, "could not resolve to any addresses")),
    }
}

fn join_first((first, rest): (SocketAddr, impl Iterator<Item = SocketAddr>)) -> Vec<SocketAddr> {
    std::iter::once(first).chain(rest).collect()
}

/// Whether `to_socket_addrs` may call the resolver. An unknown implementation may.
fn needs_lookup<A>(addresses: &A) -> bool {
    macro_rules! is_any_of {
        ($($type:ty),*) => { $(count_references::<$type, &A>().is_some())||* };
    }
    let is_numeric = is_any_of!(SocketAddr, SocketAddrV4, SocketAddrV6, [SocketAddr])
        || is_any_of!((IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16))
        || AddressText::from_value(addresses).is_some_and(|text| text.is_numeric());
    !is_numeric
}

/// An address in one of std's text forms.
#[derive(Debug, PartialEq)]
struct AddressText<'a> {
    /// Includes the port if `port` is `None`.
    host: &'a str,
    port: Option<u16>,
}

impl<'a> AddressText<'a> {
    fn from_value<A>(addresses: &'a A) -> Option<AddressText<'a>> {
        // SAFETY: no target has interior mutability, and the one lifetime, that of the `&str`, is shortened to `'a`.
        let (as_str, as_string, as_str_pair, as_string_pair) = unsafe {
            (
                downcast::<str, A>(addresses),
                downcast::<String, A>(addresses),
                downcast::<(&str, u16), A>(addresses).copied(),
                downcast::<(String, u16), A>(addresses),
            )
        };
        if let Some(host) = as_str.or(as_string.map(String::as_str)) {
            return Some(AddressText { host, port: None });
        }
        let (host, port) = as_str_pair.or(as_string_pair.map(|(host, port)| (host.as_str(), *port)))?;
        Some(AddressText { host, port: Some(port) })
    }

    fn is_numeric(&self) -> bool {
        if self.port.is_some() { self.host.parse::<IpAddr>().is_ok() } else { self.host.parse::<SocketAddr>().is_ok() }
    }
}

/// Returns how many shared references, from 1 to 4, `R` puts before a `T`. Lifetimes are ignored.
fn count_references<T: ?Sized + 'static, R>() -> Option<usize> {
    let candidates = [TypeId::of::<&T>(), TypeId::of::<&&T>(), TypeId::of::<&&&T>(), TypeId::of::<&&&&T>()];
    candidates.iter().position(|&candidate| candidate == typeid::of::<R>()).map(|index| index + 1)
}

/// Returns the `T` that `value` is or refers to.
///
/// # Safety
/// The `'static` lifetimes within `T` stand for unknown ones. The caller only reads through them, and only while `value`
/// is borrowed.
unsafe fn downcast<T: ?Sized + 'static, A>(value: &A) -> Option<&T> {
    let reference_count = count_references::<T, &A>()?;
    let mut pointer = ptr::from_ref(&value).cast::<()>();
    for _ in 1..reference_count {
        // SAFETY: by the type id, `pointer` addresses a reference to a reference, which is a thin pointer.
        pointer = unsafe { pointer.cast::<*const ()>().read() };
    }
    // SAFETY: by the type id, `pointer` now addresses a `&T` whose target outlives the borrow of `value`.
    Some(unsafe { pointer.cast::<&T>().read() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_forms_are_recognized_behind_references() {
        macro_rules! assert_text {
            ($value:expr, $port:expr) => {
                let expected = Some(AddressText { host: "name", port: $port });
                assert_eq!(AddressText::from_value(&$value), expected);
                assert_eq!(AddressText::from_value(&&$value), expected);
                assert_eq!(AddressText::from_value(&&&$value), expected);
            };
        }
        let host = String::from("name");
        assert_text!(host.as_str(), None);
        assert_text!(host, None);
        assert_text!((host.as_str(), 80u16), Some(80));
        assert_text!((host.clone(), 80u16), Some(80));
        assert_eq!(AddressText::from_value(&Vec::from(host)), None);
    }

    #[test]
    fn numeric_addresses_need_no_lookup() {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 80));
        assert!(!needs_lookup(&address) && !needs_lookup(&&address) && !needs_lookup(&&[address][..]));
        assert!(!needs_lookup(&(address.ip(), 80u16)) && !needs_lookup(&"[::1]:80") && !needs_lookup(&("::1", 80u16)));
        assert!(needs_lookup(&"name:80") && needs_lookup(&("name", 80u16)) && needs_lookup(&Some(address)));
    }
}
