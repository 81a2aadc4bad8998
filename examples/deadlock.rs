//! A program with a bug, to show how the runtime reports one: see `docs/diagnostics.md`.
//!
//! ```text
//! cargo run --example deadlock
//! ```

use runtime::sync::{Mutex, WaitGroup};
use std::time::Duration;

static CHECKING: Mutex<i64> = Mutex::new(100);
static SAVINGS: Mutex<i64> = Mutex::new(100);

fn transfer(from: &Mutex<i64>, to: &Mutex<i64>, amount: i64) {
    let mut from = from.lock();
    check_for_fraud();
    let mut to = to.lock();
    *from -= amount;
    *to += amount;
}

fn check_for_fraud() {
    runtime::time::sleep(Duration::from_millis(100));
}

#[runtime::main]
fn main() {
    let transfers = WaitGroup::new();
    transfers.go(|| transfer(&CHECKING, &SAVINGS, 10));
    transfers.go(|| transfer(&SAVINGS, &CHECKING, 20));
    runtime::time::sleep(Duration::from_millis(50));
    for _ in 0..3 {
        transfers.go(|| println!("balance: {}", CHECKING.lock()));
    }
    transfers.wait();
}
