//! tower services, and axum in particular.

use crate::common::*;
use crate::upgrades::{check_websocket_echo, echo_websocket};
use axum::extract::{ConnectInfo, Path, Request, State};
use axum::routing::{get, post};
use axum::{Extension, Router};
use runtime::chan::{self, Sender};
use runtime::context::Context;
use runtime::http::{Body, Response};
use runtime::sync::Barrier;
use std::cell::Cell;
use std::future::{Ready, ready};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{self, Poll};

fn serve_router(router: Router) -> TestServer {
    TestServer::run(|server| server.serve_service(router))
}

#[test]
fn axum_routes_and_extracts() {
    async fn fail() {
        panic!("an expected panic");
    }
    let read_blocking = async |request: Request| io::read_to_string(Body::new(request.into_body())).unwrap();
    let server = serve_router(
        Router::new()
            .route("/users/{id}", get(async |Path(id): Path<u32>| format!("user {id}")))
            .route("/upper", post(async |text: String| text.to_uppercase()))
            .route("/read", post(read_blocking))
            .route("/stream", get(async || axum::body::Body::new(Body::from_writer(|writer| write!(writer, "ab")))))
            .route("/panic", get(fail)),
    );
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        for (path, options, expected) in [
            ("/users/7", &[][..], "user 7 200"),
            ("/upper", &["--data", "abc"], "ABC 200"),
            ("/read", &["--data", "abc"], "abc 200"),
            ("/stream", &[], "ab 200"),
            ("/missing", &[], " 404"),
            ("/panic", &[], " 500"),
        ] {
            let url = server.format_url(path);
            let Some(output) = run_curl(&[options, &[version, "-w", " %{http_code}", &url]].concat()) else { return };
            assert_eq!(get_stdout(output), expected, "{version} {path}");
        }
    }
    server.stop().unwrap();
}

#[test]
fn axum_handlers_block_concurrently_without_threads() {
    support::run_with_proc_counts(&[1], || {
        let wait = async |State(barrier): State<Arc<Barrier>>| _ = barrier.wait();
        let server = serve_router(Router::new().route("/", get(wait)).with_state(Arc::new(Barrier::new(200))));
        let clients = Vec::from_iter((0..200).map(|_| server.send(format_get("/"))));
        clients.into_iter().for_each(|mut client| assert_eq!(client.read_reply().status, 200));
        assert!(!support::tasks_migrate() || support::thread_count() < 40);
    });
}

/// The recipe of `docs/http.md`.
#[test]
fn axum_gets_the_peer_address_as_connect_info() {
    let router = Router::new()
        .route("/", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()))
        .layer(axum::middleware::map_request(async |Extension(peer): Extension<SocketAddr>, mut request: Request| {
            request.extensions_mut().insert(ConnectInfo(peer));
            request
        }));
    let mut client = serve_router(router).connect();
    assert_eq!(client.get("/").body, client.stream().local_addr().unwrap().to_string());
}

#[test]
fn axum_handler_upgrades_to_a_websocket() {
    let server = serve_router(Router::new().route("/ws", get(async |request: Request| echo_websocket(request))));
    check_websocket_echo(server.connect().stream());
}

#[test]
fn reset_cancels_the_context_and_drops_a_pending_future() {
    let (contexts, received) = chan::unbounded();
    let wait = async |State(contexts): State<Sender<Context>>, Extension(context): Extension<Context>| {
        contexts.send(context).unwrap();
        std::future::pending::<()>().await;
    };
    let server = serve_router(Router::new().fallback(wait).with_state(contexts));
    for request in [format_get("/"), format_post("content-length: 1") + "x"] {
        let (client, context) = (server.send(request), receive(&received));
        client.reset();
        wait_until_cancelled(&context);
    }
    server.stop().unwrap();
}

/// Ready at its second poll, and not `Sync`.
#[derive(Clone, Default)]
struct SlowService {
    poll_count: Cell<u32>,
}

impl tower_service::Service<runtime::http::Request<Body>> for SlowService {
    type Response = Response<String>;
    type Error = &'static str;
    type Future = Ready<Result<Response<String>, &'static str>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), &'static str>> {
        self.poll_count.update(|count| count + 1);
        cx.waker().wake_by_ref();
        if self.poll_count.get() < 2 { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn call(&mut self, request: runtime::http::Request<Body>) -> Self::Future {
        ready(if request.uri() == "/" { Ok(Response::new(self.poll_count.get().to_string())) } else { Err("no route") })
    }
}

#[test]
fn service_is_called_once_ready_and_its_error_gives_500() {
    let (errors, received) = chan::unbounded();
    let server = TestServer::run(|server| {
        server.on_error(move |error| errors.send(error.to_string()).unwrap()).serve_service(SlowService::default())
    });
    let mut client = server.connect();
    assert_eq!((client.get("/other").status, client.get("/").body.as_str()), (500, "2"));
    assert!(receive(&received).ends_with("no route"));
}
