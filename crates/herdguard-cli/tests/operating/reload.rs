use std::net::TcpStream;
use std::sync::{Arc, Barrier};
use std::thread;

use crate::rig::{Api, Guard, eventually, send};

#[test]
fn a_reload_moves_an_upstream_and_keeps_its_count() {
    let (old, new) = (Api::plain("old"), Api::plain("new"));
    let file =
        |api: &Api, limit| format!("upstreams: {{a: {{url: {}, quota: {limit}/month}}}}", api.url);
    let guard = Guard::start(&file(&old, 2));
    assert_eq!([1, 2, 3].map(|n| guard.get(&format!("/a/{n}")).0), [200, 200, 429]);
    assert!(guard.reload(&file(&new, 3)).contains("INFO reloaded"));
    assert_eq!((guard.get("/a/4"), guard.get("/a/5").0), ((200, "new".into()), 429));
}

#[test]
fn a_bad_file_changes_nothing_and_is_reported_at_its_line() {
    let api = Api::plain("ok");
    let guard = Guard::start(&format!("upstreams: {{a: {}}}", api.url));
    let log = guard.reload(&format!("upstreams: {{b: {}}}\ndrian: 1s", api.url));
    assert!(log.contains("not reloaded: herdguard.yaml:2: unknown key `drian`"), "{log}");
    let taken = api.url.trim_start_matches("http://");
    let log =
        guard.reload(&format!("upstreams: {{b: {{url: https://b.example, listen: {taken}}}}}"));
    assert!(log.contains("not reloaded: cannot listen for b"), "{log}");
    assert_eq!((guard.get("/a/").0, guard.get("/b/").0), (200, 404));
}

#[test]
fn a_new_token_applies_and_a_fixed_setting_asks_for_a_restart() {
    let api = Api::plain("ok");
    let file = format!("upstreams: {{a: {}}}", api.url);
    let guard = Guard::start(&file);
    let log = guard.reload(&format!("{file}\nworkers: 3\nauth: {{token: t}}"));
    assert!(log.contains("`workers` has changed, which needs a restart"), "{log}");
    assert_eq!(guard.get("/a/").0, 401);
    assert_eq!(send(&guard.address("calls"), "GET /a/", "Herdguard-Token: t\r\n").0, 200);
}

#[test]
fn a_removed_upstream_finishes_its_call_and_keeps_its_count() {
    let gate = Arc::new(Barrier::new(2));
    let held = Arc::clone(&gate);
    let api = Api::start(move |_| (held.wait(), ("", "late")).1);
    let with_a = format!("upstreams: {{a: {{url: {}, listen: 0, quota: 1000/month}}}}", api.url);
    let guard = Guard::start(&with_a);
    let own = guard.address("a");
    thread::scope(|scope| {
        let call = scope.spawn(|| send(&own, "GET /slow", ""));
        eventually("the call arrives", || api.saw("/slow") == 1);
        guard.reload(&format!("upstreams: {{b: {}}}", api.url));
        let status = guard.get("/a/").0;
        gate.wait();
        assert_eq!((call.join().unwrap(), status), ((200, "late".into()), 404));
    });
    eventually("the listener closes", || TcpStream::connect(&own).is_err());
    assert!(guard.reload(&with_a).contains("listening for a"));
    assert_eq!(guard.status()["quotas"][0]["used"], 1);
}

#[test]
fn no_call_is_lost_or_miscounted_across_many_reloads() {
    let api = Api::plain("ok");
    let file = |n| format!("upstreams: {{a: {{url: {}, quota: {}/month}}}}", api.url, 100_000 + n);
    let guard = Guard::start(&file(0));
    thread::scope(|scope| {
        let reloads = scope.spawn(|| (1..=10).for_each(|n| drop(guard.reload(&file(n)))));
        for n in (0..).take_while(|_| !reloads.is_finished()) {
            assert_eq!(guard.get(&format!("/a/{n}")).0, 200);
        }
    });
    assert_eq!(guard.status()["quotas"][0]["used"], api.saw("get"));
}
