//! With the C library's allocator, or with one that is preloaded.

use runtime::compat::OsThreadAlloc;
use std::alloc::System;

#[global_allocator]
static ALLOCATOR: OsThreadAlloc<System> = OsThreadAlloc(System);

fn main() {
    builds::main();
}
