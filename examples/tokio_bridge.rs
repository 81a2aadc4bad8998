//! Tasks that call a library written for tokio, and async code that talks to tasks.
//!
//! `cargo run --example tokio_bridge --features tokio`

use runtime::{block_on, chan};
use std::error::Error;

/// Represents any library that needs tokio's timers or sockets.
mod library {
    pub async fn get_price(item: &str) -> usize {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        25 * item.len()
    }
}

#[runtime::main]
fn main() -> Result<(), Box<dyn Error>> {
    // One thread is enough to drive tokio's timers and sockets.
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (prices, price_receiver) = chan::bounded(0);

    // A task enters tokio's context and waits for the call, which may borrow. The context is a thread-local, and a
    // task's thread-locals are its own, so the guard can be held while the task parks.
    for item in ["tea", "rice", "noodles"] {
        let (handle, prices) = (tokio.handle().clone(), prices.clone());
        runtime::go(move || {
            let _context = handle.enter();
            let price = block_on(library::get_price(item));
            prices.send((item, price)).expect("the consumer is listening");
        });
    }
    drop(prices);

    // A tokio task uses the same channel, without blocking its thread.
    let consumer = tokio.spawn(async move {
        let mut total = 0;
        while let Ok((item, price)) = price_receiver.recv_async().await {
            println!("{item}: {price}");
            total += price;
        }
        total
    });
    println!("total: {}", block_on(consumer)?);
    Ok(())
}
