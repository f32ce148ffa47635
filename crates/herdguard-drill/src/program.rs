//! Starting the program under test, and ending all that it started.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process_group, waitid,
};

pub const URL_VARIABLE: &str = "HERDGUARD_DRILL_URL";

/// How long a program has to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(5);

/// One run of the program, as the leader of a process group. Dropping it kills the group.
pub struct Process {
    pub number: usize,
    child: Child,
}

impl Process {
    pub fn start(
        number: usize,
        command: &[OsString],
        url_variables: &[String],
        url: &str,
    ) -> io::Result<Self> {
        let (program, args) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(args).env(URL_VARIABLE, url).process_group(0);
        command.envs(url_variables.iter().map(|name| (name, url)));
        // A proxy in the environment would otherwise get the calls.
        let listed = std::env::var_os("no_proxy").or_else(|| std::env::var_os("NO_PROXY"));
        let mut direct = listed.unwrap_or_default();
        if direct != "*" {
            direct.push(if direct.is_empty() { "127.0.0.1" } else { ",127.0.0.1" });
        }
        command.env("no_proxy", &direct).env("NO_PROXY", &direct);
        // Outside the terminal's foreground group, a read from it would stop the program.
        let child = command.stdin(Stdio::null()).stdout(io::stderr()).spawn()?;
        Ok(Self { number, child })
    }

    pub fn has_exited(&self) -> bool {
        !matches!(self.peek(), Ok(None))
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.peek(), Ok(Some(status)) if status.exit_status() != Some(0))
    }

    /// It is not reaped yet, so that its group's number cannot pass to another program.
    fn peek(&self) -> rustix::io::Result<Option<WaitIdStatus>> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), peek)
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the group is already empty.
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The copies that are running. Dropping it ends them.
pub struct Copies {
    pub running: Vec<Process>,
    adopts_orphans: bool,
}

impl Copies {
    pub fn new() -> Self {
        Self { running: Vec::new(), adopts_orphans: herdguard_os::adopt_orphans() }
    }

    pub fn stop(&mut self) {
        self.running.iter().for_each(|process| process.signal(Signal::TERM));
        let deadline = Instant::now() + GRACE;
        while !self.running.iter().all(Process::has_exited) && Instant::now() < deadline {
            std::thread::sleep(GLANCE);
        }
        self.running.clear();
        if self.adopts_orphans {
            herdguard_os::end_orphans();
        }
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.stop();
    }
}
