//! A program that uses the library, in one fleet with the real proxy.

use std::future::ready;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use herdguard::{Config, Error, Reason};

use crate::rig::{Api, Guard, eventually};

struct Redis(Child);

impl Redis {
    /// Also returns its URL.
    fn start() -> (Self, String) {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        let redis = Self(command.stdout(Stdio::null()).spawn().expect("this needs redis-server"));
        eventually("Redis listens", || TcpStream::connect(address).is_ok());
        (redis, format!("redis://{address}"))
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_library_user_and_a_proxy_share_one_quota_and_one_pause() {
    let ((_redis, store), api) = (Redis::start(), Api::plain("ok"));
    let yaml = format!("store: {store}\nupstreams: {{a: {{url: '{}', quota: 40/month}}}}", api.url);
    let proxy = Guard::start(&yaml);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let guards = runtime.block_on(Config::from_yaml(&yaml).unwrap().start()).unwrap();
    let guard = guards.get("a").unwrap();
    let refusal = || match runtime.block_on(guard.call("op").run(|| ready(Ok::<_, ()>(())))) {
        Err(Error::Refused(refusal)) => Some(refusal.reason()),
        _ => None,
    };

    // A busy machine can make the store late, and the call is then refused and not counted.
    for _ in 0..15 {
        eventually("the library's call passes", || refusal().is_none());
        eventually("the proxy's call passes", || proxy.get("/a/track").0 == 200);
    }
    assert_eq!(proxy.run("pause a").code, Some(0));
    let mut by_library = 15;
    eventually("the pause reaches the library", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        let refusal = refusal();
        by_library += usize::from(refusal.is_none());
        refusal == Some(Reason::Paused)
    });
    runtime.block_on(guards.shutdown());

    assert_eq!(proxy.run("resume a").code, Some(0));
    eventually("the proxy spends the rest", || {
        proxy.get("/a/track").0 == 429 && by_library + api.saw("/track") >= 40
    });
    assert_eq!(by_library + api.saw("/track"), 40);
}
