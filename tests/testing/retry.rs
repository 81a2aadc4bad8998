use runtime::time::sleep;
use std::time::{Duration, Instant};

fn retry<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    for seconds in [1, 2, 4] {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(_) => sleep(Duration::from_secs(seconds)),
        }
    }
    attempt()
}

#[runtime::test(virtual_time, leak_check, timeout = "10s")]
fn retry_doubles_its_delay() {
    let (start, mut times) = (Instant::now(), Vec::new());
    let result: Result<(), _> = retry(|| {
        times.push(start.elapsed());
        Err("refused")
    });
    assert_eq!(result, Err("refused"));
    assert_eq!(times, [0, 1, 3, 7].map(Duration::from_secs));
}
