//! Unmodified client crates park their tasks. Each test runs in a child process, because it counts threads.

mod servers;

use redis::Commands;
use runtime::context::Context;
use servers::{HttpServer, Server};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

runtime::park_blocking_calls!();

const MAX_THREAD_COUNT: usize = 40;
const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
fn run_in_child(descriptor_count: u64, body: impl FnOnce()) {
    support::Child::new().procs(2).debug("owntls=1,parkcalls=1").timeout(2 * TIMEOUT).run(|| {
        if support::has_descriptors(descriptor_count) {
            body();
        }
    });
}

/// Runs `call` in `task_count` tasks. Once `are_all_waiting` holds, checks the thread count and calls `release`.
#[track_caller]
fn park_and_release<T: Send + 'static>(
    task_count: usize,
    call: impl Fn(usize) -> T + Send + Sync + 'static,
    mut are_all_waiting: impl FnMut() -> bool,
    release: impl FnOnce(),
) -> Vec<T> {
    let call = Arc::new(call);
    let tasks = Vec::from_iter((0..task_count).map(|index| {
        let call = call.clone();
        runtime::spawn(move || call(index))
    }));
    let are_all_parked = || are_all_waiting() && runtime::metrics().waiting >= task_count;
    assert!(support::holds_within(TIMEOUT, are_all_parked), "the tasks did not park: {:?}", runtime::metrics());
    let thread_count = support::thread_count();
    println!("{task_count} tasks wait on {thread_count} threads");
    assert!(thread_count < MAX_THREAD_COUNT);
    release();
    tasks.into_iter().map(|task| task.join().unwrap()).collect()
}

fn has_blocked_clients(client: &redis::Client, client_count: usize) -> bool {
    let info: redis::InfoDict = redis::cmd("INFO").arg("clients").query(&mut client.get_connection().unwrap()).unwrap();
    info.get("blocked_clients") == Some(client_count)
}

fn pop_job(connection: &mut redis::Connection) -> redis::RedisResult<usize> {
    connection.blpop("jobs", 0.0).map(|(_, job): (String, usize)| job)
}

fn push_jobs(client: &redis::Client, job_count: usize) {
    let _: usize = client.get_connection().unwrap().rpush("jobs", Vec::from_iter(0..job_count)).unwrap();
}

#[test]
fn redis_connections() {
    const TASK_COUNT: usize = 3000;
    run_in_child(2 * TASK_COUNT as u64, || {
        let server = Server::start_redis();
        let client = redis::Client::open(&*server.url).unwrap();
        let task_client = client.clone();
        let call = move |_| pop_job(&mut task_client.get_connection().unwrap()).unwrap();
        let mut jobs = park_and_release(
            TASK_COUNT,
            call,
            || has_blocked_clients(&client, TASK_COUNT),
            || push_jobs(&client, TASK_COUNT),
        );
        jobs.sort();
        assert_eq!(jobs, Vec::from_iter(0..TASK_COUNT));
    });
}

#[test]
fn r2d2_pool() {
    const TASK_COUNT: usize = 10_000;
    const POOL_SIZE: usize = 50;
    run_in_child(1000, || {
        let server = Server::start_redis();
        let client = redis::Client::open(&*server.url).unwrap();
        let pool =
            r2d2::Pool::builder().max_size(POOL_SIZE as u32).connection_timeout(TIMEOUT).build(client.clone()).unwrap();
        let call = move |_| pop_job(&mut pool.get().unwrap()).unwrap();
        let mut jobs = park_and_release(
            TASK_COUNT,
            call,
            || has_blocked_clients(&client, POOL_SIZE),
            || push_jobs(&client, TASK_COUNT),
        );
        jobs.sort();
        assert_eq!(jobs, Vec::from_iter(0..TASK_COUNT));
    });
}

#[test]
fn redis_command_ends_with_its_context() {
    run_in_child(1000, || {
        let (server, context) = (Server::start_redis(), Context::background().with_cancel());
        let client = redis::Client::open(&*server.url).unwrap();
        let (task_client, task_context) = (client.clone(), context.clone());
        let call = move |_| {
            task_context.cancel_io(|| pop_job(&mut task_client.get_connection().unwrap())).unwrap_err().is_io_error()
        };
        assert_eq!(park_and_release(200, call, || has_blocked_clients(&client, 200), || context.cancel()), [true; 200]);
    });
}

/// Makes `task_count` requests with `get`, which all wait for their responses at once.
fn request_concurrently(server: &HttpServer, task_count: usize, get: impl Fn(&str) -> String + Send + Sync + 'static) {
    let guard = server.response_lock.write().unwrap();
    let call = move |index| get(&format!("/{index}"));
    let bodies = park_and_release(task_count, call, || server.requests.len() == task_count, || drop(guard));
    assert_eq!(bodies, Vec::from_iter((0..task_count).map(|index| format!("/{index}"))));
}

fn create_ureq_agent() -> ureq::Agent {
    let roots = RootCerts::new_with_certs(&[Certificate::from_pem(servers::IDENTITY).unwrap()]);
    let tls =
        TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(servers::create_crypto_provider());
    ureq::Agent::config_builder().proxy(None).tls_config(tls.build()).build().into()
}

#[test]
fn ureq_with_rustls() {
    run_in_child(3000, || {
        let (server, agent) = (HttpServer::start_tls(), create_ureq_agent());
        let port = server.port;
        request_concurrently(&server, 1000, move |path| {
            agent.get(format!("https://localhost:{port}{path}")).call().unwrap().body_mut().read_to_string().unwrap()
        });
    });
}

#[test]
fn ureq_request_ends_with_its_context() {
    run_in_child(1000, || {
        let (server, agent, context) =
            (HttpServer::start_tls(), create_ureq_agent(), Context::background().with_cancel());
        let (url, task_context) = (format!("https://localhost:{}/", server.port), context.clone());
        let _guard = server.response_lock.write().unwrap();
        let call = move |_| task_context.cancel_io(|| agent.get(&url).call()).unwrap_err().into_io().raw_os_error();
        let errors = park_and_release(100, call, || server.requests.len() == 100, || context.cancel());
        assert_eq!(errors, [Some(nix::libc::ECANCELED); 100]);
    });
}

#[test]
fn reqwest_blocking() {
    run_in_child(5000, || {
        let server = HttpServer::start_plain();
        let (client, port) =
            (reqwest::blocking::Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap(), server.port);
        request_concurrently(&server, 2000, move |path| {
            client.get(format!("http://127.0.0.1:{port}{path}")).send().unwrap().text().unwrap()
        });
    });
}

/// Each client has a tokio runtime, and with the `signal` feature all of those watch one pipe.
#[test]
fn postgres_connections_beyond_the_limit_on_nested_epoll() {
    const TASK_COUNT: usize = 560;
    run_in_child(8 * TASK_COUNT as u64, || {
        let server = Server::start_postgres(TASK_COUNT + 10);
        let url = server.url.clone();
        let [mut holder, mut observer] = [(); 2].map(|()| postgres::Client::connect(&url, postgres::NoTls).unwrap());
        holder.batch_execute("SELECT pg_advisory_lock(1)").unwrap();
        let call = move |index: usize| {
            let mut client = postgres::Client::connect(&url, postgres::NoTls).unwrap();
            let row = client.query_one("SELECT $1::int8, pg_advisory_lock_shared(1)", &[&(index as i64)]).unwrap();
            row.get::<_, i64>(0) as usize
        };
        let are_all_waiting = || {
            std::thread::sleep(Duration::from_millis(100));
            observer.query_one("SELECT count(*) FROM pg_locks WHERE NOT granted", &[]).unwrap().get::<_, i64>(0)
                == TASK_COUNT as i64
        };
        assert_eq!(park_and_release(TASK_COUNT, call, are_all_waiting, || drop(holder)), Vec::from_iter(0..TASK_COUNT));
    });
}

#[test]
fn tokio_runtimes_with_the_signal_feature() {
    const TASK_COUNT: usize = 2000;
    run_in_child(6 * TASK_COUNT as u64, || {
        let (reader, mut writer) = UnixStream::pair().unwrap();
        reader.set_nonblocking(true).unwrap();
        let call = move |_| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                tokio::net::UnixStream::from_std(reader.try_clone().unwrap()).unwrap().readable().await.is_ok()
            })
        };
        assert_eq!(park_and_release(TASK_COUNT, call, || true, || writer.write_all(b"1").unwrap()), [true; TASK_COUNT]);
    });
}
