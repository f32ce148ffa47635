use crate::rig::{Api, Guard, eventually};

fn guard(api: &Api, usage: &str) -> Guard {
    let quota = format!("{{limit: 1000, usage: {{{usage}}}}}");
    Guard::start(&format!("upstreams: {{a: {{url: {}/v1, quota: {quota}}}}}", api.url))
}

#[test]
fn calls_that_bypassed_the_guard_show_as_drift() {
    let api = Api::plain(r#"{"left": "400"}"#);
    let guard = guard(&api, "url: /usage, remaining: /left, headers: {X-Key: '${KEY}'}");
    eventually("the count follows", || guard.status()["quotas"][0]["used"] == 600);
    assert_eq!(guard.status()["quotas"][0]["drift"], 600);
    assert_eq!((api.saw("get /v1/usage"), api.saw("x-key: hunter2")), (1, 1));
}

#[test]
fn an_unreadable_reply_changes_nothing_and_is_logged_without_secrets() {
    let api = Api::plain("<p>hunter2 is not a key</p>");
    let guard = guard(&api, "url: '/usage?key=${KEY}', every: 1s, used: /n");
    guard.run("quota set a 7");
    eventually("a second try", || guard.log().matches("the reply is not JSON").count() >= 2);
    assert_eq!(guard.status()["quotas"][0]["used"], 7);
    assert!(!guard.log().contains("hunter2") && api.saw("key=hunter2") >= 2);
}

#[test]
fn a_response_header_gives_the_count() {
    let api = Api::start(|_| ("X-Used: 1000\r\n", "ok"));
    let guard = guard(&api, "used_header: X-Used");
    assert_eq!(guard.get("/a/1").0, 200);
    eventually("the count follows", || guard.status()["quotas"][0]["used"] == 1000);
    assert_eq!(guard.get("/a/2").0, 429);
}
