//! The README's program: three tasks greet over an unbuffered channel.

use runtime::{chan, sync::WaitGroup};

#[runtime::main]
fn main() {
    let (tx, rx) = chan::bounded(0);
    let wg = WaitGroup::new();
    for name in ["Taro", "Jiro", "Saburo"] {
        let tx = tx.clone();
        wg.go(move || tx.send(format!("Hello {name}")).unwrap());
    }
    drop(tx);
    for line in rx {
        println!("{line}");
    }
    wg.wait();
}
