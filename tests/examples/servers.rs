//! The examples, run as programs. This package builds them as its own binaries, so that Cargo keeps them fresh.

use crate::server_process::*;
use crate::*;
use nix::sys::signal::Signal;
use runtime::net::Shutdown;
use std::io::BufReader;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

impl Server {
    /// Sends `request` in pieces of `step` bytes, and returns all that comes back.
    fn exchange(&self, request: &str, step: usize) -> String {
        let mut stream = self.connect();
        request.as_bytes().chunks(step).for_each(|piece| stream.write_all(piece).unwrap());
        stream.shutdown(Shutdown::Write).unwrap();
        io::read_to_string(stream).unwrap()
    }
}

/// What a program printed, once it has succeeded.
pub fn output_of(command: &mut Command) -> String {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let status = exit_status(&mut child);
    let output = io::read_to_string(child.stdout.take().unwrap()).unwrap();
    assert!(status.success(), "{command:?}: {status}\n{output}");
    output
}

fn has_tool(name: &str) -> bool {
    Command::new(name).arg("--version").output().inspect_err(|_| support::skip(&format!("needs {name}"))).is_ok()
}

#[test]
fn tour_passes_its_own_checks() {
    for procs in ["1", "3"] {
        let output = output_of(support::command(env!("CARGO_BIN_EXE_example-tour")).env("RUNTIME_MAX_PROCS", procs));
        assert!(output.contains(&format!("1. The P count: {procs} ")) && output.contains("5. TCP"), "{output}");
    }
}

#[test]
fn kv_serves_redis_cli_and_redis_benchmark() {
    if !has_tool("redis-cli") || !has_tool("redis-benchmark") {
        return;
    }
    let server = Server::start(env!("CARGO_BIN_EXE_example-kv-server"), &[]);
    let run = |tool: &str, words: &str| {
        output_of(
            Command::new(tool)
                .args(["-h", "127.0.0.1", "-p", &server.address.port().to_string()])
                .args(words.split(' ')),
        )
    };
    for (command, reply) in
        [("set key значение", "OK"), ("GET key", "значение"), ("del key other", "1"), ("get key", "")]
    {
        assert_eq!(run("redis-cli", command).trim(), reply);
    }
    let report = run("redis-benchmark", "--csv -t ping,set,get,incr,mset -n 4000 -c 20 -P 4");
    assert_eq!(report.lines().count(), 7, "{report}");
    let counter: usize = run("redis-cli", "get counter:__rand_int__").trim().parse().unwrap();
    assert_eq!(counter, 4000);
}

#[test]
fn kv_refuses_bad_input() {
    let server = Server::start(env!("CARGO_BIN_EXE_example-kv-server"), &[]);
    assert_eq!(
        server.exchange("*3\r\n$3\r\nset\r\n$1\r\nk\r\n$3\r\na\r\n\r\n  get   k\n\r\n", 1),
        "+OK\r\n$3\r\na\r\n\r\n"
    );
    assert_eq!(server.exchange("*3\r\n$3\r\nset\r\n$1\r\nk\r\n$9\r\ncut", 1), "");
    for request in ["*-1\r\n", "*99999999999\r\n", "*1\r\n$99999999999\r\n", "*1\r\n$1\r\nab\r\n", &"x".repeat(70_000)]
    {
        assert!(server.exchange(request, usize::MAX).starts_with("-ERR Protocol error"));
    }
    let replies = server.exchange("incr k\r\nmset a b c\r\nnonsense\r\nget k\r\n", usize::MAX);
    assert!(replies.matches("-ERR").count() == 3 && replies.ends_with("$3\r\na\r\n\r\n"), "{replies}");
}

/// Sets the soft `RLIMIT_NOFILE` of `child`, and returns the previous one.
fn replace_descriptor_limit(child: &Child, soft_limit: u64) -> u64 {
    let (pid, mut previous) = (child.id() as i32, nix::libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    // SAFETY: each pointer is null or addresses a live `rlimit`.
    unsafe {
        assert_eq!(nix::libc::prlimit(pid, nix::libc::RLIMIT_NOFILE, std::ptr::null(), &mut previous), 0);
        let limit = nix::libc::rlimit { rlim_cur: soft_limit, ..previous };
        assert_eq!(nix::libc::prlimit(pid, nix::libc::RLIMIT_NOFILE, &limit, std::ptr::null_mut()), 0);
    }
    previous.rlim_cur
}

#[test]
fn servers_survive_descriptor_exhaustion() {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream_address = upstream.local_addr().unwrap().to_string();
    for (program, arguments) in [
        (env!("CARGO_BIN_EXE_example-kv-server"), &["127.0.0.1:0"][..]),
        (env!("CARGO_BIN_EXE_example-proxy"), &["127.0.0.1:0", &upstream_address, "0.05"]),
        (env!("CARGO_BIN_EXE_example-quota"), &["--serve"]),
    ] {
        let mut server = Server::spawn(support::command(program).args(arguments).stderr(Stdio::piped()));
        let errors = runtime::io::Pollable::new(server.child.stderr.take().unwrap()).unwrap();
        errors.set_read_timeout(Some(IO_TIMEOUT)).unwrap();
        let limit = replace_descriptor_limit(&server.child, 3);
        let client = server.connect();
        assert!(next_line(BufReader::new(&errors)).starts_with("cannot accept: "), "{program}");
        replace_descriptor_limit(&server.child, limit);
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(io::read_to_string(client).unwrap(), "", "{program}");
        assert_eq!(server.child.try_wait().unwrap(), None, "{program}");
    }
}

/// A proxy, and both ends of one connection through it.
fn proxied(idle_seconds: &str, grace_seconds: &str) -> (Server, TcpStream, TcpStream) {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    upstream.set_deadline(Some(Instant::now() + IO_TIMEOUT)).unwrap();
    let target = upstream.local_addr().unwrap().to_string();
    let proxy = Server::start(env!("CARGO_BIN_EXE_example-proxy"), &[&target, idle_seconds, grace_seconds]);
    let (client, server) = (proxy.connect(), upstream.accept().unwrap().0);
    server.set_read_timeout(Some(IO_TIMEOUT)).unwrap();
    (proxy, client, server)
}

fn start_draining(proxy: &mut Server) {
    proxy.terminate();
    assert_eq!(next_line(&mut proxy.output), "draining");
}

#[test]
fn proxy_finishes_its_connections_after_sigterm() {
    let (mut proxy, client, server) = proxied("3600", "3600");
    start_draining(&mut proxy);
    assert_forwards(&client, &server);
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(io::read_to_string(&server).unwrap(), "");
    assert_forwards(&server, &client);
    assert!(proxy.child.try_wait().unwrap().is_none());
    drop(server);
    assert_eq!(io::read_to_string(&client).unwrap(), "");
    assert!(exit_status(&mut proxy.child).success());
}

#[test]
fn proxy_cuts_connections_when_idle_or_out_of_grace() {
    let (_proxy, client, server) = proxied("0.05", "3600");
    assert_eq!(io::read_to_string(client.chain(server)).unwrap(), "");

    let (mut proxy, client, server) = proxied("3600", "0.05");
    start_draining(&mut proxy);
    assert_eq!(io::read_to_string(client.chain(server)).unwrap(), "");
    assert!(exit_status(&mut proxy.child).success());
}

#[test]
fn second_signal_ends_the_proxy_at_once() {
    let (mut proxy, _client, _server) = proxied("3600", "3600");
    start_draining(&mut proxy);
    proxy.terminate();
    assert_eq!(exit_status(&mut proxy.child).signal(), Some(Signal::SIGTERM as i32));
}
