//! Servers on loopback. Each has a temporary directory, and is stopped when dropped.

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, RwLock};
use std::time::Duration;
use tempfile::TempDir;

/// A self-signed certificate for `localhost`, and its key.
pub const IDENTITY: &[u8] = include_bytes!("../net/localhost.pem");
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    pub url: String,
    process: Child,
    _directory: TempDir,
}

impl Server {
    pub fn start_redis() -> Server {
        let (directory, port) = (tempfile::tempdir().unwrap(), find_free_port());
        let mut command = support::command("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--tcp-backlog", "4096"]);
        let server = Server::start(command, directory, format!("redis://127.0.0.1:{port}"));
        let is_ready = || redis::Client::open(&*server.url).unwrap().get_connection().is_ok();
        assert!(support::holds_within(START_TIMEOUT, is_ready), "redis-server did not start");
        server
    }

    pub fn start_postgres(max_connection_count: usize) -> Server {
        let (directory, port) = (tempfile::tempdir().unwrap(), find_free_port());
        // PostgreSQL refuses to run as root.
        let user = Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().unwrap());
        let create_command = |program: &str| {
            let mut command = support::command(find_postgres_directory().join(program));
            command.current_dir(&directory).args(["-D", "data"]);
            if let Some(user) = &user {
                std::os::unix::fs::chown(&directory, Some(user.uid.as_raw()), None).unwrap();
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command
        };
        let output = create_command("initdb").args(["--no-sync", "--auth=trust", "--username=test"]).output().unwrap();
        assert!(output.status.success(), "initdb failed: {output:?}");
        let mut command = create_command("postgres");
        command.args([
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-F",
            "-p",
            &port.to_string(),
            "-N",
            &max_connection_count.to_string(),
        ]);
        command.args(["-c", "shared_buffers=16MB"]).stderr(Stdio::null());
        let server = Server::start(command, directory, format!("postgres://test@127.0.0.1:{port}/postgres"));
        let is_ready = || postgres::Client::connect(&server.url, postgres::NoTls).is_ok();
        assert!(support::holds_within(START_TIMEOUT, is_ready), "postgres did not start");
        server
    }

    fn start(mut command: Command, directory: TempDir, url: String) -> Server {
        let process = command.current_dir(&directory).stdout(Stdio::null()).spawn();
        Server {
            url,
            process: process.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
            _directory: directory,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Both servers then disconnect their clients and exit.
        kill(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGINT).unwrap();
        self.process.wait().unwrap();
    }
}

fn find_free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

/// Debian installs each version's programs in a directory of its own.
fn find_postgres_directory() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("the postgresql package is installed");
    let directories = versions.map(|version| version.unwrap().path().join("bin"));
    directories.filter(|directory| directory.join("postgres").exists()).max().expect("a PostgreSQL server is installed")
}

/// An HTTP server on `std::net`, in this process, that answers each request with its path.
pub struct HttpServer {
    pub port: u16,
    /// Responses wait while this is locked for writing.
    pub response_lock: Arc<RwLock<()>>,
    pub requests: runtime::chan::Receiver<()>,
}

impl HttpServer {
    pub fn start_plain() -> HttpServer {
        HttpServer::start(|stream| stream)
    }

    pub fn start_tls() -> HttpServer {
        let (certificate, key) = (CertificateDer::from_pem_slice(IDENTITY), PrivateKeyDer::from_pem_slice(IDENTITY));
        let builder =
            rustls::ServerConfig::builder_with_provider(create_crypto_provider()).with_safe_default_protocol_versions();
        let config = builder.unwrap().with_no_client_auth().with_single_cert(vec![certificate.unwrap()], key.unwrap());
        let config = Arc::new(config.unwrap());
        HttpServer::start(move |stream| {
            rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream)
        })
    }

    fn start<S: Read + Write + Send + 'static>(wrap: impl Fn(std::net::TcpStream) -> S + Send + 'static) -> HttpServer {
        // This has a longer backlog than std's.
        let listener = runtime::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().into_std().unwrap();
        listener.set_nonblocking(false).unwrap();
        let (port, response_lock) = (listener.local_addr().unwrap().port(), Arc::new(RwLock::new(())));
        let ((sender, requests), lock) = (runtime::chan::unbounded(), response_lock.clone());
        runtime::go(move || {
            for stream in listener.incoming() {
                let (mut stream, sender, lock) = (BufReader::new(wrap(stream.unwrap())), sender.clone(), lock.clone());
                runtime::go(move || {
                    let head =
                        Vec::from_iter((&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
                    let path = head[0].split(' ').nth(1).unwrap();
                    sender.send(()).unwrap();
                    drop(lock.read());
                    let response =
                        format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{path}", path.len());
                    // A client that was cancelled has disconnected.
                    _ = stream.get_mut().write_all(response.as_bytes());
                    _ = stream.get_mut().flush();
                });
            }
        });
        HttpServer { port, response_lock, requests }
    }
}

#[allow(deprecated, reason = "ring builds in seconds, and the key exchange is not under test")]
pub fn create_crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
