//! `park_blocking_calls!` in a library that a C program loads.

runtime::park_blocking_calls!();

#[unsafe(no_mangle)]
extern "C" fn check() {
    builds::parked_calls::check_sleeps();
    let fallbacks = runtime::fallbacks();
    assert!(fallbacks.iter().any(|line| line.starts_with("futex waits block")), "{fallbacks:?}");
    let barrier = std::sync::Barrier::new(10);
    runtime::scope(|scope| (0..10).for_each(|_| _ = scope.spawn(|| barrier.wait())));
}
