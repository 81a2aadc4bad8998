//! The libc symbols that a test binary replaces. The macro defines them, so other programs never have them.

/// Expanded once in each test.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_test_symbols {
    () => {
        #[cfg(target_env = "gnu")]
        mod __runtime_test_symbols {
            $crate::__define_symbol!(pthread_create = $crate::__private::pthread_create);
        }
    };
}

/// Expanded once in each test in virtual time. `interpose::virtual_waits` explains the last two symbols.
#[cfg(feature = "test-util")]
#[doc(hidden)]
#[macro_export]
macro_rules! __define_virtual_time_symbols {
    () => {
        #[cfg(target_env = "gnu")]
        mod __runtime_virtual_time_symbols {
            $crate::__define_symbol!(clock_gettime = $crate::__private::clock_gettime);
            $crate::__define_symbol!(syscall = $crate::__private::entry::syscall);
            $crate::__define_symbol!(clock_nanosleep = $crate::__private::entry::clock_nanosleep);
        }
    };
}

#[cfg(not(feature = "test-util"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __define_virtual_time_symbols {
    () => {
        ::core::compile_error! {
            "`virtual_time` needs the feature `test-util`: add gmp-runtime to `[dev-dependencies]` with `features = [\"test-util\"]`"
        }
    };
}
