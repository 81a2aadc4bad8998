//! `park_blocking_calls!` around mimalloc.

runtime::park_blocking_calls!(allocator: mimalloc::MiMalloc = mimalloc::MiMalloc);

fn main() {
    builds::parked_calls::check_all();
}
