//! `park_blocking_calls!` with the C library's `malloc`, or with a preloaded one.

#![forbid(unsafe_code)]

runtime::park_blocking_calls!();

fn main() {
    builds::parked_calls::check_all();
}
