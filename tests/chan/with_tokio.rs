//! Tasks and tokio in one program.

use crate::common::*;
use runtime::chan::{self, RecvError};
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

fn start_tokio() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap()
}

/// Like a library's call, it panics outside tokio's context.
async fn double(number: u32) -> u32 {
    tokio::time::sleep(Duration::from_millis(1)).await;
    tokio::spawn(async move { 2 * number }).await.unwrap()
}

#[test]
fn tasks_call_a_tokio_library() {
    run_in_task(|| {
        let tokio = start_tokio();
        let call = |number: u32| {
            let handle = tokio.handle().clone();
            runtime::spawn(move || {
                if number.is_multiple_of(2) {
                    return runtime::block_on(handle.spawn(double(number))).unwrap();
                }
                // The context is a thread-local, which stays with the task while it parks and moves.
                let _context = handle.enter();
                runtime::block_on(double(number))
            })
        };
        let tasks = Vec::from_iter((0..40).map(call));
        assert!(tasks.into_iter().map(|task| task.join().unwrap()).eq((0..80).step_by(2)));
    });
}

#[test]
fn channels_and_handles_work_under_tokio() {
    support::run_with_proc_counts(&[1, 4], || {
        let (tokio, (requests, inbox), (outbox, replies)) = (start_tokio(), chan::bounded(0), chan::bounded(0));
        let echo = runtime::spawn(move || inbox.iter().inspect(|&value| outbox.send(value).unwrap()).count());
        let (to_tokio, from_tokio) = chan::bounded(0);
        tokio.spawn(async move {
            while let Ok(value) = from_tokio.recv_async().await {
                requests.send_async(value).await.unwrap();
            }
        });
        tokio.block_on(async {
            assert!(tokio::time::timeout(SHORT_DELAY, replies.recv_async()).await.is_err());
            for value in 0..100 {
                to_tokio.send_async(value).await.unwrap();
                assert_eq!(replies.recv_async().await, Ok(value));
            }
            to_tokio.close();
            assert_eq!((echo.await.unwrap(), replies.recv_async().await), (100, Err(RecvError)));
        });
    });
}
