//! The runtime inside a library that a C program loads, with a large thread-local, and with mimalloc unwrapped.

use std::cell::RefCell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

thread_local!(static LARGE: RefCell<[u8; 300 << 10]> = const { RefCell::new([7; 300 << 10]) });

#[unsafe(no_mangle)]
extern "C" fn check() {
    runtime::run(|| {
        LARGE.with_borrow_mut(|large| {
            large.fill(8);
            builds::check_allocation_across_migration();
            assert!(runtime::spawn(|| LARGE.with_borrow(|large| large == &[7; 300 << 10])).join().unwrap());
        });
    });
    builds::grow_with_stacker();
}
