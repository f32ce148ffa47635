use std::fs;

use serde_json::json;

use crate::rig::{Api, Guard, Ran, send};

fn courier(api: &Api, settings: &str) -> Guard {
    Guard::start(&format!("upstreams: {{courier: {{url: {}, {settings}}}}}", api.url))
}

#[track_caller]
fn assert_fails(ran: Ran, words: &str) {
    assert!(ran.code == Some(2) && ran.stderr.contains(words), "{:?} {}", ran.code, ran.stderr);
}

#[test]
fn a_pause_survives_a_restart_until_it_is_resumed() {
    let api = Api::plain("ok");
    let mut guard = courier(&api, "");
    assert_eq!(guard.get("/courier/1").0, 200);
    assert!(!guard.folder.path().join("herdguard-data").exists());
    assert_eq!(guard.run("pause courier").code, Some(0));
    assert_eq!(guard.get("/courier/2").0, 429);
    guard.restart();
    assert_eq!((guard.get("/courier/3").0, &guard.status()["paused"]), (429, &json!(true)));
    assert_eq!(guard.run("resume courier").stdout, "resumed courier\n");
    assert_eq!((guard.get("/courier/4").0, api.saw("get")), (200, 2));
}

#[test]
fn a_quota_counts_on_from_the_figure_set_and_across_a_clean_stop() {
    let api = Api::plain("ok");
    let quota = "{limit: 1000, on_limit: allow, overage: {price: 0.1, max_spend: 0.3}}";
    let mut guard = courier(&api, &format!("quota: {quota}"));
    let set = guard.run("quota set courier 999");
    assert_eq!(set.stdout, "courier has used 999 of 1,000 this month\n", "{}", set.stderr);
    assert_eq!(guard.get("/courier/0").0, 200);
    guard.restart();
    assert_eq!([1, 2, 3, 4].map(|n| guard.get(&format!("/courier/{n}")).0), [200, 200, 200, 429]);
    let quota = &guard.status()["quotas"][0];
    assert_eq!(
        json!([quota["used"], quota["remaining"], quota["spend"]]),
        json!([1003, 0, "0.30"])
    );
    let table = guard.run("status").stdout;
    assert!(table.contains("1,003  1,000") && table.contains("the limit is reached"), "{table}");
}

#[test]
fn a_wrong_or_ambiguous_name_exits_2_with_advice() {
    let api = Api::plain("ok");
    let routes = "routes: [{name: reserve, path: /r, quota: 5/month}]";
    let guard = courier(&api, &format!("quota: [9/day, 99/month], {routes}"));
    assert_fails(guard.run("pause curier"), "did you mean `courier`?");
    assert_fails(guard.run("resume a/b"), "no upstream `a/b`; the names are courier");
    assert_fails(guard.run("quota set courier 1"), "per day and per month");
    assert_fails(guard.run("quota set courier 1 --per hour"), "no quota per hour");
    assert_fails(guard.run("quota set courier 1 --route reserv"), "did you mean `reserve`?");
    assert_fails(guard.run("quota set courier -1"), "negative");
    assert_eq!(guard.run("quota set courier 4 --route reserve").code, Some(0));
    let quota = &guard.status()["quotas"][2];
    assert_eq!(json!([quota["route"], quota["used"]]), json!(["reserve", 4]));
}

#[test]
fn an_address_with_no_admin_api_exits_2() {
    let api = Api::plain("ok");
    let guard = courier(&api, "");
    for address in [&api.url, &guard.address("calls")] {
        assert_fails(guard.run(&format!("status --admin {address}")), "not the admin API");
    }
    let (gone, address) = (courier(&api, ""), |guard: Guard| guard.address("admin"));
    assert_fails(guard.run(&format!("status --admin {}", address(gone))), "no guard is running");
}

#[test]
fn the_file_gives_the_address_and_token_whatever_else_it_needs() {
    let api = Api::plain("ok");
    let guard =
        Guard::start(&format!("auth: {{token: '${{KEY}}'}}\nupstreams: {{a: {}}}", api.url));
    let admin = guard.address("admin");
    assert_eq!(send(&admin, "POST /api/upstreams/a/pause", "").0, 401);
    let file =
        format!("admin: {admin}\nauth: {{token: '${{KEY}}'}}\nupstreams: {{a: '${{UNSET}}'}}");
    fs::write(guard.folder.path().join("herdguard.yaml"), file).unwrap();

    let proxied = [("KEY", "hunter2"), ("http_proxy", &api.url), ("ALL_PROXY", &api.url)];
    assert_eq!((guard.run_with("status", &proxied).code, api.saw("")), (Some(0), 0));
    let by_variable = [("HERDGUARD_TOKEN", "hunter2")];
    assert_eq!(guard.run_with("status --config herdguard.yaml", &by_variable).code, Some(0));
    assert_fails(guard.run_with("status", &[]), "KEY is not set");
    assert_fails(guard.run_with("status", &[("HERDGUARD_TOKEN", "x")]), "another token");
}

#[test]
fn a_web_page_cannot_pause_an_upstream() {
    let guard = courier(&Api::plain("ok"), "");
    let (admin, page) = (guard.address("admin"), "Origin: https://page.example\r\n");
    assert_eq!(send(&admin, "POST /api/upstreams/courier/pause", page).0, 403);
    assert_eq!(send(&admin, "GET /api/upstreams/courier/pause", "").0, 405);
    assert_eq!(guard.status()["paused"], false);
}

#[test]
fn a_store_that_is_refused_ends_serve_with_exit_2() {
    let guard = courier(&Api::plain("ok"), "quota: 9/month");
    assert_fails(guard.run("serve --listen 0 --admin 0"), "herdguard-data");
}
