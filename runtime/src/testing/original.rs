//! Calling a libc function whose symbol the test binary replaces.

/// Defines `call_original`, which calls libc's function `$name`. `$static_alias` is its other name in `libc.a`.
macro_rules! define_original {
    ($name:ident($($parameter:ident: $type:ty),*) -> $result:ty = $static_alias:literal) => {
        /// # Safety
        /// As for the libc function.
        unsafe fn call_original($($parameter: $type),*) -> $result {
            #[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
            unsafe extern "C" {
                #[link_name = $static_alias]
                fn original($($parameter: $type),*) -> $result;
            }
            #[cfg(not(target_env = "gnu"))]
            use libc::$name as original;
            #[cfg(all(not(target_feature = "crt-static"), target_env = "gnu"))]
            let original = {
                static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
                let address = crate::interpose::get_original(&ADDRESS, concat!(stringify!($name), "\0"));
                // SAFETY: the address is that of a function with this signature.
                unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(address) }
            };
            // SAFETY: the arguments are valid for the libc function.
            unsafe { original($($parameter),*) }
        }
    };
}
pub(super) use define_original;
