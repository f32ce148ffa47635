//! A guard in a folder of its own, and an API for it to call.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub struct Api {
    pub url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Api {
    /// `answer` takes a request's head in lower case, and gives the headers and body of a 200.
    pub fn start(
        answer: impl Fn(&str) -> (&'static str, &'static str) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (heads, answer) = (Arc::<Mutex<Vec<String>>>::default(), Arc::new(answer));
        let seen = Arc::clone(&heads);
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (seen, answer) = (Arc::clone(&seen), Arc::clone(&answer));
                thread::spawn(move || {
                    let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                    let head = lines.join("\n").to_lowercase();
                    seen.lock().unwrap().push(head.clone());
                    let (headers, body) = answer(&head);
                    let start = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length";
                    let _ = write!(socket, "{start}: {}\r\n{headers}\r\n{body}", body.len());
                });
            }
        });
        Self { url, heads }
    }

    pub fn plain(body: &'static str) -> Self {
        Self::start(move |_| ("", body))
    }

    pub fn saw(&self, text: &str) -> usize {
        self.heads.lock().unwrap().iter().filter(|head| head.contains(text)).count()
    }
}

pub struct Guard {
    pub folder: TempDir,
    child: Child,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

fn herdguard(folder: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_herdguard"));
    command.current_dir(folder.path()).env_remove("HERDGUARD_ADMIN").env_remove("HERDGUARD_TOKEN");
    command.env_remove("HERDGUARD_ADMIN_TOKEN").env_remove("HERDGUARD_CA_FILE");
    command
}

fn spawn(folder: &TempDir) -> Child {
    let log = File::create(folder.path().join("log")).unwrap();
    let args = ["serve", "--listen", "0", "--admin", "0"];
    herdguard(folder).args(args).env("KEY", "hunter2").stderr(log).spawn().unwrap()
}

impl Guard {
    pub fn start(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("herdguard.yaml"), config).unwrap();
        let guard = Self { child: spawn(&folder), folder };
        guard.address("admin");
        guard
    }

    pub fn restart(&mut self) {
        self.signal("TERM");
        assert!(self.child.wait().unwrap().success());
        self.child = spawn(&self.folder);
        self.address("admin");
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Returns what was logged about it.
    pub fn reload(&self, config: &str) -> String {
        let before = self.log().len();
        fs::write(self.folder.path().join("herdguard.yaml"), config).unwrap();
        self.signal("HUP");
        eventually("a reload", || self.log()[before..].contains("reloaded"));
        self.log()[before..].to_owned()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn address(&self, purpose: &str) -> String {
        let start = format!("listening for {purpose} on http://");
        let find = || Some(self.log().rsplit_once(&start)?.1.split_once('\n')?.0.to_owned());
        eventually(&start, || find().is_some());
        find().unwrap()
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        send(&self.address("calls"), &format!("GET {path}"), "")
    }

    /// Runs a command that is told only where the guard is.
    pub fn run(&self, args: &str) -> Ran {
        self.run_with(args, &[("HERDGUARD_ADMIN", &self.address("admin"))])
    }

    pub fn run_with(&self, args: &str, env: &[(&str, &str)]) -> Ran {
        let mut command = herdguard(&self.folder);
        let output = command.args(args.split(' ')).envs(env.iter().copied()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// The status of the first upstream.
    pub fn status(&self) -> Value {
        serde_json::from_str::<Value>(&self.run("status --json").stdout).unwrap()["upstreams"][0]
            .take()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns the status and the body.
pub fn send(address: &str, request: &str, headers: &str) -> (u16, String) {
    let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    let head =
        format!("{request} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}\r\n");
    socket.write_all(head.as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}
