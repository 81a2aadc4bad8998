//! A TCP proxy with deadlines, half-close and a graceful shutdown.
//!
//! ```text
//! cargo run --release --example proxy LISTEN UPSTREAM [IDLE_SECONDS] [GRACE_SECONDS]
//! cargo run --release --example proxy 127.0.0.1:9090 127.0.0.1:8080
//! ```
//!
//! A connection ends when both sides have finished, or after `IDLE_SECONDS` (60) without traffic. On SIGTERM or Ctrl-C
//! the proxy stops accepting, and gives open connections `GRACE_SECONDS` (10). A second signal ends it at once.

use runtime::context::Context;
use runtime::net::{Shutdown, TcpListener, TcpStream};
use runtime::signal::{self, SIGINT, SIGTERM};
use runtime::sync::WaitGroup;
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

const USAGE: &str = "usage: proxy LISTEN UPSTREAM [IDLE_SECONDS] [GRACE_SECONDS]";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

struct Settings {
    listen: String,
    upstream: String,
    idle_timeout: Duration,
    grace_period: Duration,
}

#[runtime::main]
fn main() -> ExitCode {
    let outcome = parse_settings().and_then(|settings| serve(Arc::new(settings)));
    outcome.inspect_err(|error| eprintln!("proxy: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn parse_settings() -> io::Result<Settings> {
    let mut arguments = std::env::args().skip(1).map(|argument| argument.trim().to_owned());
    let [Some(listen), Some(upstream), idle_timeout, grace_period, None] = [(); 5].map(|()| arguments.next()) else {
        return Err(io::Error::other(USAGE));
    };
    let parse_seconds = |text: &str| match text.parse() {
        Ok(seconds @ 0.0..=1e9) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(io::Error::other(format!("{text:?} is not a number of seconds\n{USAGE}"))),
    };
    let idle_timeout = parse_seconds(idle_timeout.as_deref().unwrap_or("60"))?;
    Ok(Settings {
        listen,
        upstream,
        idle_timeout,
        grace_period: parse_seconds(grace_period.as_deref().unwrap_or("10"))?,
    })
}

fn serve(settings: Arc<Settings>) -> io::Result<()> {
    let signals = signal::notify(&[SIGINT, SIGTERM])?;
    let listener = Arc::new(TcpListener::bind(&settings.listen)?);
    println!("listening on {}", listener.local_addr()?);

    let (root_context, connections) = (Context::background().with_cancel(), WaitGroup::new());
    let (closing, cancelling, grace_period) = (listener.clone(), root_context.clone(), settings.grace_period);
    runtime::go(move || {
        _ = signals.recv();
        // With no subscriber left, the next signal has its default effect.
        drop(signals);
        _ = closing.close();
        println!("draining");
        runtime::time::sleep(grace_period);
        cancelling.cancel();
    });

    // Closing the listener ends this loop.
    for client in listener.incoming() {
        match client {
            Ok(client) => {
                let (settings, context) = (settings.clone(), root_context.clone());
                connections.go(move || {
                    proxy_connection(client, &settings, &context)
                        .unwrap_or_else(|error| eprintln!("connection failed: {error}"));
                });
            }
            Err(error) => {
                eprintln!("cannot accept: {error}");
                runtime::time::sleep(Duration::from_millis(100));
            }
        }
    }
    connections.wait();
    Ok(())
}

fn proxy_connection(client: TcpStream, settings: &Settings, context: &Context) -> io::Result<()> {
    let upstream = TcpStream::connect_context(&settings.upstream, &context.with_timeout(CONNECT_TIMEOUT))?;
    let _guards = [client.cancel_on(context), upstream.cancel_on(context)];
    runtime::scope(|scope| {
        let replies = scope.spawn(|| forward_direction(&upstream, &client, settings.idle_timeout));
        let requests = forward_direction(&client, &upstream, settings.idle_timeout);
        requests.and(replies.join().expect("`forward_direction` does not panic"))
    })
}

/// Copies one direction, and forwards its EOF. A failure ends the other direction too.
fn forward_direction(from: &TcpStream, to: &TcpStream, idle_timeout: Duration) -> io::Result<()> {
    match copy_until_eof(from, to, idle_timeout) {
        Err(error) if !runtime::io::is_closed(&error) => {
            _ = (from.close(), to.close());
            Err(error)
        }
        _ => Ok(()),
    }
}

fn copy_until_eof(mut from: &TcpStream, mut to: &TcpStream, idle_timeout: Duration) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        // A deadline applies to waiting calls too, so traffic in one direction keeps the other from timing out.
        let deadline = Some(Instant::now() + idle_timeout);
        from.set_deadline(deadline)?;
        to.set_deadline(deadline)?;
        match from.read(&mut buffer)? {
            0 => return to.shutdown(Shutdown::Write),
            length => to.write_all(&buffer[..length])?,
        }
    }
}
