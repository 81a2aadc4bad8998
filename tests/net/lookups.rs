//! Name lookups, against a mock resolver that sends no query.

use crate::*;
use runtime::context::Context;
use runtime::net::ToSocketAddrs;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MOCK_HOST: &str = "mock.invalid";

/// Lookups of [`MOCK_HOST`] block their thread while this is write-locked.
static RESOLVER_LOCK: RwLock<()> = RwLock::new(());
static LOOKUP_COUNT: AtomicUsize = AtomicUsize::new(0);

type GetAddrInfo = unsafe extern "C" fn(*const c_char, *const c_char, *const c_void, *mut c_void) -> c_int;

/// Replaces libc's function in this program. It resolves [`MOCK_HOST`] to 127.0.0.1, and passes other names on.
#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    mut node: *const c_char,
    service: *const c_char,
    hints: *const c_void,
    result: *mut c_void,
) -> c_int {
    // SAFETY: a `node` that is not null is a C string.
    if !node.is_null() && unsafe { CStr::from_ptr(node) }.to_bytes() == MOCK_HOST.as_bytes() {
        LOOKUP_COUNT.fetch_add(1, Relaxed);
        drop(RESOLVER_LOCK.read());
        node = c"127.0.0.1".as_ptr();
    }
    // SAFETY: glibc defines the symbol with this signature, and gets the caller's arguments or another C string.
    unsafe {
        let original =
            std::mem::transmute::<*mut c_void, GetAddrInfo>(libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr()));
        original(node, service, hints, result)
    }
}

#[track_caller]
fn assert_connect_times_out(addresses: impl ToSocketAddrs) {
    let context = Context::background().with_timeout(SHORT_DELAY);
    assert_eq!(get_error_kind(TcpStream::connect_context(addresses, &context)), ErrorKind::TimedOut);
}

#[test]
fn context_ends_the_lookup_of_each_text_form() {
    run_on_thread_and_task(|| {
        let listener = bind_listener();
        let port = listener.local_addr().unwrap().port();
        let (resolver_guard, text) = (RESOLVER_LOCK.write().unwrap(), format!("{MOCK_HOST}:{port}"));
        assert_connect_times_out(text.as_str());
        assert_connect_times_out(&text);
        assert_connect_times_out(text.clone());
        assert_connect_times_out((MOCK_HOST, port));
        assert_connect_times_out((MOCK_HOST.to_owned(), port));
        drop(resolver_guard);
        let context = Context::background().with_timeout(HOUR);
        assert_transfers_data(TcpStream::connect_context(text, &context).unwrap(), listener.accept().unwrap().0);
        assert_transfers_data(
            TcpStream::connect_context((MOCK_HOST, port), &context).unwrap(),
            listener.accept().unwrap().0,
        );
    });
}

#[test]
fn lookups_are_limited_to_500_including_abandoned_ones() {
    support::run_with_proc_counts(&[4], || {
        let (listener, resolver_guard) = (bind_listener(), RESOLVER_LOCK.write().unwrap());
        let (address, context) = (listener.local_addr().unwrap(), Context::background().with_cancel());
        let abandoned = Vec::from_iter((0..100).map(|_| {
            let context = context.clone();
            runtime::spawn(move || TcpStream::connect_context((MOCK_HOST, address.port()), &context))
        }));
        support::wait_until("100 lookups run", || LOOKUP_COUNT.load(Relaxed) == 100);
        context.cancel();
        abandoned.into_iter().for_each(|client| assert_eq!(get_error_kind(client.join().unwrap()), ErrorKind::Other));

        let binders = Vec::from_iter((0..450).map(|_| runtime::spawn(|| TcpListener::bind((MOCK_HOST, 0)).map(drop))));
        support::wait_until("500 lookups run", || LOOKUP_COUNT.load(Relaxed) >= 500);
        assert_connect_times_out((MOCK_HOST, address.port()));
        TcpStream::connect(address.to_string()).unwrap();
        assert_eq!(LOOKUP_COUNT.load(Relaxed), 500);

        drop(resolver_guard);
        binders.into_iter().for_each(|binder| binder.join().unwrap().unwrap());
        assert_eq!(LOOKUP_COUNT.load(Relaxed), 550);
    });
}
