//! With mimalloc, wrapped.

use mimalloc::MiMalloc;
use runtime::compat::OsThreadAlloc;

#[global_allocator]
static ALLOCATOR: OsThreadAlloc<MiMalloc> = OsThreadAlloc(MiMalloc);

fn main() {
    builds::main();
}
