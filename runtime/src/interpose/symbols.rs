//! The list of hooked symbols, and the lookup of their originals.

use super::activation;

/// Passes the list to `$callback`. Each line is `MODULE::NAME(PARAMETERS) -> RESULT = STATIC_ORIGINAL;`.
///
/// A dynamically linked program finds the original with `dlsym`. A static one has no such lookup, so the line names it:
///
/// | `STATIC_ORIGINAL` | Meaning |
/// |---|---|
/// | `"__nanosleep"` | Another name of the function in `libc.a`. There `NAME` must be weak (`W` in `nm`). |
/// | `SYS_setns` | The system call, with the same arguments. |
/// | `{ usleep }` | A function of `static_originals`. |
#[doc(hidden)]
#[macro_export]
macro_rules! __with_interposed_symbols {
    ($callback:path) => {
        $callback! {
            sleep::nanosleep(request: *const timespec, remaining: *mut timespec) -> c_int = "__nanosleep";
            sleep::clock_nanosleep(clock: clockid_t, flags: c_int, request: *const timespec, remaining: *mut timespec) -> c_int = "__clock_nanosleep";
            sleep::usleep(microseconds: c_uint) -> c_int = { usleep };
            sleep::sleep(seconds: c_uint) -> c_uint = "__sleep";
            sleep::sched_yield() -> c_int = "__sched_yield";

            descriptors::read(fd: c_int, start: *mut c_void, length: usize) -> isize = "__libc_read";
            descriptors::write(fd: c_int, start: *const c_void, length: usize) -> isize = "__libc_write";
            descriptors::readv(fd: c_int, buffers: *const iovec, count: c_int) -> isize = "__readv";
            descriptors::writev(fd: c_int, buffers: *const iovec, count: c_int) -> isize = "__writev";
            descriptors::preadv2(fd: c_int, buffers: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize = { preadv2 };
            descriptors::preadv64v2(fd: c_int, buffers: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize = { preadv2 };
            descriptors::pwritev2(fd: c_int, buffers: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize = { pwritev2 };
            descriptors::pwritev64v2(fd: c_int, buffers: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize = { pwritev2 };
            descriptors::recv(fd: c_int, start: *mut c_void, length: usize, flags: c_int) -> isize = "__libc_recv";
            descriptors::recvfrom(fd: c_int, start: *mut c_void, length: usize, flags: c_int, address: *mut sockaddr, size: *mut socklen_t) -> isize = "__libc_recvfrom";
            descriptors::recvmsg(fd: c_int, header: *mut msghdr, flags: c_int) -> isize = "__libc_recvmsg";
            descriptors::recvmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec) -> c_int = "__recvmmsg";
            descriptors::send(fd: c_int, start: *const c_void, length: usize, flags: c_int) -> isize = "__libc_send";
            descriptors::sendto(fd: c_int, start: *const c_void, length: usize, flags: c_int, address: *const sockaddr, size: socklen_t) -> isize = "__libc_sendto";
            descriptors::sendmsg(fd: c_int, header: *const msghdr, flags: c_int) -> isize = "__libc_sendmsg";
            descriptors::sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int = "__sendmmsg";
            descriptors::accept(fd: c_int, address: *mut sockaddr, size: *mut socklen_t) -> c_int = "__libc_accept";
            descriptors::accept4(fd: c_int, address: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int = SYS_accept4;
            descriptors::connect(fd: c_int, address: *const sockaddr, size: socklen_t) -> c_int = "__libc_connect";
            descriptors::poll(requests: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int = "__poll";
            descriptors::ppoll(requests: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t) -> c_int = { ppoll };
            descriptors::select(fd_limit: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *mut timeval) -> c_int = "__select";
            descriptors::pselect(fd_limit: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *const timespec, mask: *const sigset_t) -> c_int = "__pselect";
            descriptors::epoll_wait(fd: c_int, events: *mut epoll_event, capacity: c_int, timeout: c_int) -> c_int = { epoll_wait };
            descriptors::epoll_pwait(fd: c_int, events: *mut epoll_event, capacity: c_int, timeout: c_int, mask: *const sigset_t) -> c_int = { epoll_pwait };
            descriptors::waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t = "__waitpid";
            descriptors::wait4(pid: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t = "__wait4";
            descriptors::waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int = "__waitid";
            descriptors::getaddrinfo(host: *const c_char, service: *const c_char, hints: *const addrinfo, addresses: *mut *mut addrinfo) -> c_int = { getaddrinfo };
            descriptors::__read_chk(fd: c_int, start: *mut c_void, length: usize, capacity: usize) -> isize = { read_chk };
            descriptors::__recv_chk(fd: c_int, start: *mut c_void, length: usize, capacity: usize, flags: c_int) -> isize = { recv_chk };
            descriptors::__recvfrom_chk(fd: c_int, start: *mut c_void, length: usize, capacity: usize, flags: c_int, address: *mut sockaddr, size: *mut socklen_t) -> isize = { recvfrom_chk };
            descriptors::__poll_chk(requests: *mut pollfd, count: nfds_t, timeout: c_int, size: usize) -> c_int = { poll_chk };
            descriptors::__ppoll_chk(requests: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t, size: usize) -> c_int = { ppoll_chk };
            descriptors::close(fd: c_int) -> c_int = "__close";
            descriptors::close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int = SYS_close_range;
            descriptors::dup2(old_fd: c_int, new_fd: c_int) -> c_int = "__dup2";
            descriptors::dup3(old_fd: c_int, new_fd: c_int, flags: c_int) -> c_int = "__dup3";
            descriptors::fcntl(fd: c_int, command: c_int, argument: usize) -> c_int = "__libc_fcntl64";
            descriptors::fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int = "__libc_fcntl64";
            descriptors::ioctl(fd: c_int, request: c_ulong, argument: usize) -> c_int = "__ioctl";
            descriptors::setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, size: socklen_t) -> c_int = "__setsockopt";
            descriptors::epoll_ctl(epoll_fd: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int = SYS_epoll_ctl;

            futex::syscall(number: c_long, first: usize, second: usize, third: usize, fourth: usize, fifth: usize, sixth: usize) -> c_long = { syscall };

            locks::pthread_mutex_lock(lock: *mut pthread_mutex_t) -> c_int = "__pthread_mutex_lock";
            locks::pthread_mutex_trylock(lock: *mut pthread_mutex_t) -> c_int = "__pthread_mutex_trylock";
            locks::pthread_mutex_timedlock(lock: *mut pthread_mutex_t, time: *const timespec) -> c_int = "___pthread_mutex_timedlock";
            locks::pthread_mutex_clocklock(lock: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec) -> c_int = "___pthread_mutex_clocklock";
            locks::pthread_mutex_unlock(lock: *mut pthread_mutex_t) -> c_int = "__pthread_mutex_unlock";
            locks::pthread_rwlock_rdlock(lock: *mut pthread_rwlock_t) -> c_int = "___pthread_rwlock_rdlock";
            locks::pthread_rwlock_tryrdlock(lock: *mut pthread_rwlock_t) -> c_int = "___pthread_rwlock_tryrdlock";
            locks::pthread_rwlock_timedrdlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int = "___pthread_rwlock_timedrdlock";
            locks::pthread_rwlock_clockrdlock(lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int = "___pthread_rwlock_clockrdlock";
            locks::pthread_rwlock_wrlock(lock: *mut pthread_rwlock_t) -> c_int = "___pthread_rwlock_wrlock";
            locks::pthread_rwlock_trywrlock(lock: *mut pthread_rwlock_t) -> c_int = "___pthread_rwlock_trywrlock";
            locks::pthread_rwlock_timedwrlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int = "___pthread_rwlock_timedwrlock";
            locks::pthread_rwlock_clockwrlock(lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int = "___pthread_rwlock_clockwrlock";
            locks::pthread_rwlock_unlock(lock: *mut pthread_rwlock_t) -> c_int = "___pthread_rwlock_unlock";
            locks::pthread_once(once: *mut pthread_once_t, callback: *const c_void) -> c_int = "__pthread_once";
            locks::flockfile(file: *mut FILE) -> () = "__flockfile";
            locks::ftrylockfile(file: *mut FILE) -> c_int = "__ftrylockfile";
            locks::funlockfile(file: *mut FILE) -> () = "__funlockfile";
            locks::dl_iterate_phdr(callback: *const c_void, data: *mut c_void) -> c_int = "__dl_iterate_phdr";
            locks::dlclose(library: *mut c_void) -> c_int = "__dlclose";

            thread_state::dlopen(path: *const c_char, flags: c_int) -> *mut c_void = "___dlopen";
            thread_state::dlmopen(namespace: c_long, path: *const c_char, flags: c_int) -> *mut c_void = "___dlmopen";
            thread_state::vfork() -> pid_t = "__vfork";
            thread_state::sched_setaffinity(thread: pid_t, size: usize, cpus: *const cpu_set_t) -> c_int = SYS_sched_setaffinity;
            thread_state::pthread_setaffinity_np(thread: pthread_t, size: usize, cpus: *const cpu_set_t) -> c_int = "__pthread_setaffinity_new";
            thread_state::setns(fd: c_int, kind: c_int) -> c_int = SYS_setns;
            thread_state::unshare(flags: c_int) -> c_int = SYS_unshare;
            thread_state::setfsuid(user: uid_t) -> c_int = SYS_setfsuid;
            thread_state::setfsgid(group: gid_t) -> c_int = SYS_setfsgid;
            thread_state::pthread_sigmask(how: c_int, set: *const sigset_t, old_set: *mut sigset_t) -> c_int = "__pthread_sigmask";
            thread_state::sigprocmask(how: c_int, set: *const sigset_t, old_set: *mut sigset_t) -> c_int = "__sigprocmask";

            signals::sigaction(signal: c_int, action: *const libc::sigaction, old_action: *mut libc::sigaction) -> c_int = "__sigaction";
            signals::signal(signal: c_int, handler: sighandler_t) -> sighandler_t = "__bsd_signal";
            signals::__sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t = { sysv_signal };
        }
    };
}

macro_rules! define_hooks {
    ($($module:ident::$name:ident($($parameter:ident: $type:ty),*) -> $result:ty = $static_original:tt;)*) => {
        /// The targets of the program's symbols.
        pub mod entry {
            $(
                /// # Safety
                /// As for the libc function, whose signature this has.
                #[unsafe(naked)]
                pub unsafe extern "C" fn $name() {
                    crate::interpose::entry::enter!(super::dispatch::$name)
                }
            )*
        }

        mod dispatch {
            use crate::interpose::entry::CallFrame;
            $(
                /// # Safety
                /// `frame` holds valid arguments for the libc function of this name.
                #[allow(unused_mut, unused_variables)]
                pub(super) unsafe extern "C-unwind" fn $name(frame: &mut CallFrame) -> usize {
                    frame.run_hook(
                        // SAFETY: the hook has the signature and the contract of the libc function.
                        |mut arguments| unsafe {
                            $(let $parameter = arguments.read_next();)*
                            crate::interpose::$module::$name($($parameter),*)
                        },
                        super::address::$name,
                    )
                }
            )*
        }

        /// The functions that the hooks replace.
        #[allow(dead_code)]
        pub(super) mod original {
            use libc::*;
            $(
                /// # Safety
                /// As for the libc function.
                #[inline]
                pub(in crate::interpose) unsafe fn $name($($parameter: $type),*) -> $result {
                    // Cancellation and C++ exceptions unwind through callbacks. With `panic=abort`, a call of a
                    // "C-unwind" function would turn that into an abort.
                    #[cfg(panic = "unwind")]
                    type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                    #[cfg(not(panic = "unwind"))]
                    type Function = unsafe extern "C" fn($($type),*) -> $result;
                    // SAFETY: the address is that of a function with this signature and this contract.
                    unsafe { std::mem::transmute::<usize, Function>(super::address::$name())($($parameter),*) }
                }
            )*
            // The list's type annotations must match the hook's.
            $(const _: unsafe fn($($type),*) -> Option<$result> = crate::interpose::$module::$name;)*
        }

        /// The addresses of the originals.
        mod address {
            $(
                #[inline]
                pub(super) fn $name() -> usize {
                    get_original_address!($name, $static_original)
                }
            )*
        }

        /// The constructor of a program that uses `park_blocking_calls!`.
        pub extern "C" fn initialize() {
            $(address::$name();)*
            activation::request();
        }
    };
}

#[cfg(not(target_feature = "crt-static"))]
macro_rules! get_original_address {
    ($name:ident, $static_original:tt) => {{
        static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        super::get_original(&ADDRESS, concat!(stringify!($name), "\0"))
    }};
}

/// As [`find_original`], unless `cache` has the address.
#[cfg(not(target_feature = "crt-static"))]
#[inline]
pub(crate) fn get_original(cache: &std::sync::atomic::AtomicUsize, name: &'static str) -> usize {
    match cache.load(std::sync::atomic::Ordering::Relaxed) {
        0 => find_original(cache, name),
        address => address,
    }
}

/// Stores and returns the address of the next definition of `name`, which ends with a null byte.
///
/// [`initialize`] looks up every symbol, so a hook gets here only from an earlier constructor or from the start-up of a
/// preloaded allocator. Since glibc 2.34, a successful `dlsym` neither allocates nor calls a hooked symbol.
#[cfg(not(target_feature = "crt-static"))]
#[cold]
fn find_original(cache: &std::sync::atomic::AtomicUsize, name: &'static str) -> usize {
    extern "C" fn report_missing_function() -> ! {
        crate::sys::process::fatal("the program has called a function that this C library does not define")
    }

    // SAFETY: `name` is a C string.
    let mut address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) }.cast_const().cast::<()>();
    if address.is_null() {
        // SAFETY: the call only clears the error, which is not the program's.
        unsafe { libc::dlerror() };
        address = report_missing_function as *const ();
    }
    cache.store(address.expose_provenance(), std::sync::atomic::Ordering::Relaxed);
    address.addr()
}

#[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
macro_rules! get_original_address {
    ($name:ident, $alias:literal) => {{
        unsafe extern "C" {
            #[link_name = $alias]
            fn $name();
        }
        ($name as *const ()).expose_provenance()
    }};
    ($name:ident, $number:ident) => {
        (super::static_originals::call::<{ libc::$number }> as *const ()).expose_provenance()
    };
    ($name:ident, { $function:ident }) => {
        (super::static_originals::$function as *const ()).expose_provenance()
    };
}

/// With another C library the macro defines no symbol, so no original is called.
#[cfg(all(target_feature = "crt-static", not(target_env = "gnu")))]
macro_rules! get_original_address {
    ($name:ident, $static_original:tt) => {
        0
    };
}

/// Replacements for the functions that have only one name in `libc.a`.
#[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
mod static_originals {
    use super::original;
    use crate::interpose::routing;
    pub(super) use crate::interpose::static_descriptor_calls::*;
    use libc::{c_int, c_long, c_uint, sighandler_t};
    use std::{mem, ptr};

    pub(super) unsafe extern "C" fn call<const NUMBER: c_long>(
        first: usize,
        second: usize,
        third: usize,
        fourth: usize,
        fifth: usize,
        sixth: usize,
    ) -> c_long {
        // SAFETY: the arguments are those of system call `NUMBER`, which ignores the registers that it does not use.
        unsafe { syscall(NUMBER, first, second, third, fourth, fifth, sixth) }
    }

    pub(super) unsafe extern "C" fn syscall(
        number: c_long,
        first: usize,
        second: usize,
        third: usize,
        fourth: usize,
        fifth: usize,
        sixth: usize,
    ) -> c_long {
        // SAFETY: the arguments are those of system call `number`.
        let result = unsafe { crate::sys::syscall::call(number, [first, second, third, fourth, fifth, sixth]) };
        routing::to_c_result(result.map(|value| value as c_long))
    }

    pub(super) unsafe extern "C-unwind" fn usleep(microseconds: c_uint) -> c_int {
        let request = nix::sys::time::TimeSpec::from_duration(std::time::Duration::from_micros(microseconds.into()));
        // SAFETY: `request` is valid.
        unsafe { original::nanosleep(request.as_ref(), ptr::null_mut()) }
    }

    pub(super) unsafe extern "C" fn sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
        // SAFETY: every field is an integer or an optional function pointer.
        let (mut action, mut old_action): (libc::sigaction, libc::sigaction) = unsafe { mem::zeroed() };
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_RESETHAND | libc::SA_NODEFER;
        // SAFETY: both pointers are valid, and the caller has chosen `handler` for `signal`.
        let status = unsafe { original::sigaction(signal, &action, &mut old_action) };
        if status == 0 { old_action.sa_sigaction } else { libc::SIG_ERR }
    }
}

crate::__with_interposed_symbols!(define_hooks);
