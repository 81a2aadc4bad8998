//! An example server as a child process. The tests of `examples/http` include this file too.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use runtime::net::{SocketAddr, TcpStream};
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;

pub const IO_TIMEOUT: Duration = Duration::from_secs(30);

/// An example that listens on a free port, with at most four Ps. Killed on drop.
pub struct Server {
    pub child: Child,
    pub output: BufReader<runtime::io::Pollable<ChildStdout>>,
    pub address: SocketAddr,
}

impl Server {
    pub fn start(program: &str, arguments: &[&str]) -> Server {
        Server::spawn(support::command(program).arg("127.0.0.1:0").args(arguments))
    }

    /// The program's first line of output ends with its address.
    pub fn spawn(command: &mut Command) -> Server {
        command.env("RUNTIME_MAX_PROCS", runtime::cpu_limit().procs.min(4).to_string());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let output = runtime::io::Pollable::new(child.stdout.take().unwrap()).unwrap();
        output.set_read_timeout(Some(IO_TIMEOUT)).unwrap();
        let mut output = BufReader::new(output);
        let address = next_line(&mut output).trim_start_matches("listening on ").parse().unwrap();
        Server { child, output, address }
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(IO_TIMEOUT)).unwrap();
        stream
    }

    pub fn terminate(&self) {
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

pub fn next_line(output: impl BufRead) -> String {
    output.lines().next().expect("the program ended").unwrap()
}

pub fn exit_status(child: &mut Child) -> ExitStatus {
    support::wait_until("the program has ended", || child.try_wait().unwrap().is_some());
    child.wait().unwrap()
}
