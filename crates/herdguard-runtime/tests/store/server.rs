//! A `redis-server` of the test's own, on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

pub struct Server {
    pub port: u16,
    folder: TempDir,
    is_sentinel: bool,
    child: Option<Child>,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(30), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Server {
    pub fn start(settings: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let is_sentinel = settings.starts_with("sentinel");
        let common = format!("port {port}\nbind 127.0.0.1\nsave \"\"\nrepl-diskless-sync-delay 0");
        std::fs::write(folder.path().join("conf"), format!("{common}\n{settings}\n")).unwrap();
        let mut server = Self { port, folder, is_sentinel, child: None };
        server.restart();
        server
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("redis-server");
        command.arg("./conf").args(self.is_sentinel.then_some("--sentinel"));
        command.current_dir(self.folder.path()).stdout(Stdio::null());
        self.child = Some(command.spawn().expect("these tests need redis-server"));
        wait_until("Redis listens", || match self.try_run::<String>("PING") {
            Ok(_) => true,
            Err(error) => error.code() == Some("NOAUTH"),
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.host())
    }

    pub fn run<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_run(line).unwrap()
    }

    pub fn says(&self, line: &str, text: &str) -> bool {
        self.run::<String>(line).contains(text)
    }

    fn try_run<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(5)))?;
        redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
