//! A server as a child process.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::Result;

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    /// Starts a server that prints its address, and returns that too.
    pub fn start_server(command: &mut Command) -> Result<(Process, String)> {
        let mut server = Process(command.stdout(Stdio::piped()).spawn()?);
        let mut greeting = String::new();
        BufReader::new(server.0.stdout.as_mut().ok_or("the server's stdout is not piped")?).read_line(&mut greeting)?;
        let port =
            greeting.trim().strip_prefix("listening on 127.0.0.1:").ok_or("the server did not print its address")?;
        Ok((server, format!("127.0.0.1:{port}")))
    }

    pub fn read_cpu_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(Pid::from_raw(self.0.id().cast_signed()))?.now()?.into())
    }

    /// Reads a field of `/proc/PID/status`. Sizes are in KiB.
    pub fn read_status(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let value =
            status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next());
        Ok(value.ok_or_else(|| format!("the server's status has no field {field}"))?.parse()?)
    }

    /// Resident memory and page tables, in bytes.
    pub fn read_memory(&self) -> Result<f64> {
        Ok(1024.0 * (self.read_status("VmRSS")? + self.read_status("VmPTE")?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
