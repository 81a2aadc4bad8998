//! The programs that are compared, and starting one inside the cgroup.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};
use support::ChildCgroup;

/// The argument that makes this program the service.
pub const SERVE: &str = "--serve";

pub struct Variant {
    pub name: String,
    program: PathBuf,
    /// The environment variable that sets it apart.
    setting: Option<(&'static str, String)>,
}

/// A service that accepts connections.
pub struct RunningService {
    pub address: SocketAddr,
    _process: KillOnDrop,
}

struct KillOnDrop(Child);

impl Variant {
    /// This program, with the default P count.
    pub fn from_current_exe() -> io::Result<Variant> {
        Ok(Variant { name: "default".to_owned(), program: env::current_exe()?, setting: None })
    }

    /// With a set P count, which is not paced.
    pub fn with_procs(&self, count: usize) -> Variant {
        let setting = Some(("RUNTIME_MAX_PROCS", count.to_string()));
        Variant { name: format!("{count} Ps"), program: self.program.clone(), setting }
    }

    /// With the quota rounded down.
    pub fn without_pacing(&self) -> Variant {
        let setting = Some(("RUNTIME_DEBUG", "quotapacing=0".to_owned()));
        Variant { name: "rounded down".to_owned(), program: self.program.clone(), setting }
    }

    /// Builds the Go equivalent in `directory`.
    pub fn build_go(directory: &Path) -> io::Result<Variant> {
        // Go ignores the quota in a module that declares an older version.
        fs::write(directory.join("go.mod"), "module service\n\ngo 1.25\n")?;
        fs::write(directory.join("service.go"), include_str!("service.go"))?;
        let go = |arguments: &[&str]| {
            let output =
                Command::new("go").args(arguments).current_dir(directory).env("GOTOOLCHAIN", "local").output()?;
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
            if output.status.success() { Ok(text(&output.stdout)) } else { Err(io::Error::other(text(&output.stderr))) }
        };
        go(&["build", "-buildvcs=false"])?;
        let name = format!("{} default", go(&["env", "GOVERSION"])?);
        Ok(Variant { name, program: directory.join("service"), setting: None })
    }

    pub fn start(&self, cgroup: &ChildCgroup) -> io::Result<RunningService> {
        let mut command = support::command(&self.program);
        command.arg(SERVE).env_remove("GODEBUG").stdout(Stdio::piped());
        command.envs(self.setting.clone());
        cgroup.admit(&mut command);
        let mut process = KillOnDrop(command.spawn()?);
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().expect("stdout is piped")).read_line(&mut line)?;
        let address = line.trim().parse().map_err(|_| io::Error::other("the service ended before it listened"))?;
        Ok(RunningService { address, _process: process })
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // A cgroup cannot be removed until its last process has ended.
        _ = (self.0.kill(), self.0.wait());
    }
}
