//! `runtime::http` against real clients on loopback: curl, wrk, h2load, tungstenite, h2 and raw sockets.

mod common;

mod disconnects;
mod http2;
mod limits;
mod overload;
mod protocol;
mod resources;
mod responses;
mod services;
mod shutdown;
mod streaming;
mod tls;
mod upgrades;

runtime::park_blocking_calls!(allocator: resources::CountingAllocator = resources::CountingAllocator);
