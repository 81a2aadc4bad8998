//! The HTTP examples, run as programs. All traffic stays on loopback.

#[path = "../../../tests/examples/server_process.rs"]
#[expect(dead_code, reason = "no server here prints a second line")]
mod server_process;

use runtime::chan::{self, Receiver, Sender};
use runtime::context::Context;
use runtime::http::{self, Body, Response};
use runtime::net::{TcpListener, TcpStream};
use server_process::*;
use std::io::{self, BufReader, Write};
use std::process::{Child, Stdio};
use tempfile::TempDir;

impl Server {
    fn count(&self, directory: &str) -> usize {
        std::fs::read_dir(format!("/proc/{}/{directory}", self.child.id())).unwrap().count()
    }
}

fn send_request(server: &Server, path: &str) -> TcpStream {
    let mut stream = server.connect();
    write!(stream, "GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").unwrap();
    stream
}

/// Returns the status code and the body.
fn read_response(stream: TcpStream) -> (u16, String) {
    let response = io::read_to_string(stream).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_else(|| panic!("incomplete response {response:?}"));
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

fn fetch(server: &Server, path: &str) -> (u16, String) {
    read_response(send_request(server, path))
}

/// A request that the backend holds until `reply` gets its body or is dropped.
struct BackendCall {
    context: Context,
    reply: Sender<&'static str>,
}

/// The service, with a Redis server and a backend of its own.
struct Deployment {
    service: Server,
    redis: redis::Connection,
    redis_process: Child,
    backend_calls: Receiver<BackendCall>,
    _directory: TempDir,
}

impl Deployment {
    fn start(request_timeout_ms: &str) -> Deployment {
        let directory = tempfile::tempdir().unwrap();
        let mut command = support::command("redis-server");
        command.args(["--port", "0", "--unixsocket", "socket", "--save", ""]).current_dir(&directory);
        let redis_process = command.stdout(Stdio::null()).spawn().expect("redis-server is installed");
        let redis_url = format!("redis+unix://{}/socket", directory.path().display());
        let connect = || redis::Client::open(&*redis_url).unwrap().get_connection();
        support::wait_until("redis-server has started", || connect().is_ok());

        let (listener, (calls, backend_calls)) = (TcpListener::bind("127.0.0.1:0").unwrap(), chan::unbounded());
        let backend_url = format!("http://{}", listener.local_addr().unwrap());
        let hold_request = move |request: http::Request<Body>| {
            let ((reply, replies), context) = (chan::bounded(1), request.extensions().get().cloned().unwrap());
            _ = calls.send(BackendCall { context, reply });
            Response::new(Body::from(replies.recv().unwrap_or("")))
        };
        runtime::go(move || http::Server::new(listener).serve(hold_request).unwrap());

        let mut command = support::command(env!("CARGO_BIN_EXE_service"));
        command.env("ADDRESS", "127.0.0.1:0").env("REDIS_URL", &redis_url).env("BACKEND_URL", backend_url);
        let service = Server::spawn(command.env("REQUEST_TIMEOUT_MS", request_timeout_ms));
        Deployment { service, redis: connect().unwrap(), redis_process, backend_calls, _directory: directory }
    }

    fn receive_backend_call(&self) -> BackendCall {
        self.backend_calls.recv_timeout(IO_TIMEOUT).unwrap()
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        _ = (self.redis_process.kill(), self.redis_process.wait());
    }
}

#[test]
fn service_answers_from_redis_and_backend_on_few_threads() {
    const REQUEST_COUNT: usize = 200;
    let deployment = Deployment::start("60000");
    let streams = Vec::from_iter((0..REQUEST_COUNT).map(|_| send_request(&deployment.service, "/items/7")));
    let calls = Vec::from_iter((0..REQUEST_COUNT).map(|_| deployment.receive_backend_call()));
    let thread_count = deployment.service.count("task");
    assert!(thread_count < 40, "{thread_count} threads");
    calls.into_iter().for_each(|call| call.reply.send("tea").unwrap());
    let responses = Vec::from_iter(streams.into_iter().map(read_response));
    for view_count in 1..=REQUEST_COUNT {
        assert!(responses.contains(&(200, format!("item 7, view {view_count}: tea"))), "{responses:?}");
    }

    let statuses = ["/health", "/items/tea", "/other"].map(|path| fetch(&deployment.service, path).0);
    assert_eq!(statuses, [200, 400, 404]);
    let (_, metrics) = fetch(&deployment.service, "/metrics");
    assert!(metrics.contains(&format!("item_request_seconds_count{{status=\"200\"}} {REQUEST_COUNT}\n")), "{metrics}");
    assert!(metrics.contains("runtime_threads "), "{metrics}");
}

#[test]
fn service_deadline_ends_calls_to_backend_and_redis() {
    let mut deployment = Deployment::start("1000");
    let stream = send_request(&deployment.service, "/items/1");
    let _call = deployment.receive_backend_call();
    assert_eq!(read_response(stream).0, 504);

    redis::cmd("CLIENT").arg(&["PAUSE", "60000", "WRITE"]).exec(&mut deployment.redis).unwrap();
    assert_eq!(fetch(&deployment.service, "/items/1").0, 504);
    redis::cmd("CLIENT").arg("UNPAUSE").exec(&mut deployment.redis).unwrap();
    // The pool returns the same connection, whose next reply is the cancelled command's 2.
    let stream = send_request(&deployment.service, "/items/2");
    deployment.receive_backend_call().reply.send("tea").unwrap();
    assert_eq!(read_response(stream), (200, "item 2, view 1: tea".to_owned()));
}

#[test]
fn service_passes_a_disconnect_on_to_the_backend() {
    let deployment = Deployment::start("3600000");
    let stream = send_request(&deployment.service, "/items/1");
    let call = deployment.receive_backend_call();
    drop(stream);
    support::wait_until("the backend's request is cancelled", || call.context.err().is_some());
}

#[test]
fn service_finishes_its_requests_after_sigterm() {
    let mut deployment = Deployment::start("60000");
    let stream = send_request(&deployment.service, "/items/1");
    let call = deployment.receive_backend_call();
    deployment.service.terminate();
    support::wait_until("the listener is closed", || TcpStream::connect(deployment.service.address).is_err());
    call.reply.send("tea").unwrap();
    assert_eq!(read_response(stream), (200, "item 1, view 1: tea".to_owned()));
    assert!(exit_status(&mut deployment.service.child).success());
}

#[test]
fn service_names_an_invalid_setting() {
    let output = support::command(env!("CARGO_BIN_EXE_service")).env("REQUEST_TIMEOUT_MS", "5s").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("REQUEST_TIMEOUT_MS is '5s'"), "{output:?}");
}

#[test]
fn prometheus_example_serves_metrics_and_dump() {
    let server = Server::start(env!("CARGO_BIN_EXE_prometheus"), &[]);
    let [metrics, tasks, other] = ["/metrics", "/tasks", "/"].map(|path| fetch(&server, path));
    assert_eq!([metrics.0, tasks.0, other.0], [200, 200, 404]);
    let procs = format!("runtime_procs {}\n", runtime::cpu_limit().procs.min(4));
    for line in
        [&procs, "spawned_total 2", "tasks{state=\"running\"} ", "delay_seconds_bucket{le=\"+Inf\"} ", "# EOF\n"]
    {
        assert!(metrics.1.contains(line), "{line}: {metrics:?}");
    }
    assert!(tasks.1.contains("\"main\" ["), "{tasks:?}");
}

#[test]
fn http_server_holds_ten_thousand_connections_on_few_threads() {
    const CONNECTION_COUNT: usize = 10_000;
    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n";
    if !support::has_descriptors(CONNECTION_COUNT as u64 + 1000) {
        return;
    }
    let server = Server::start(env!("CARGO_BIN_EXE_http_server"), &[]);
    let mut streams = Vec::new();
    for _ in 0..CONNECTION_COUNT {
        streams.push_mut(server.connect()).write_all(REQUEST).unwrap();
    }
    for stream in &streams {
        assert_eq!(next_line(BufReader::new(stream)), "HTTP/1.1 200 OK");
    }
    let thread_count = server.count("task");
    assert!(server.count("fd") > CONNECTION_COUNT && thread_count < 20, "{thread_count} threads");
}
