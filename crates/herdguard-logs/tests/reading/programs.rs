//! Lines as real programs write them.

use herdguard_logs::report::Report;

use crate::read;

const CALLS: u64 = 40;

/// The line, five times a second. `$T` is the time, `$S` its whole seconds, and `$N` is new each time.
#[allow(clippy::unwrap_used, reason = "a helper's failure is the test's")]
fn repeated(line: &str) -> Report {
    let call = |nth: u64| {
        let second = format!("09:00:{:02}", nth / 5);
        let line = line.replace("$T", &format!("{second}.{}00", nth % 5 * 2));
        line.replace("$S", &second).replace("$N", &(40_000 + nth).to_string()) + "\n"
    };
    read((0..CALLS).map(call).collect::<String>().as_bytes()).unwrap()
}

#[track_caller]
fn assert_loop(line: &str, key: &str, source: Option<&str>) {
    let report = repeated(line);
    let found = report.findings.first().map(|found| {
        let sources: Vec<_> = found.top_sources.iter().map(|source| &*source.name).collect();
        (found.failed, &*found.top_keys[0].name, sources)
    });
    assert_eq!(found, Some((CALLS, key, Vec::from_iter(source))), "{line}");
}

/// How many calls failed, and whether timeouts were found.
fn trouble(words: &str) -> (u64, bool) {
    let report = repeated(&format!("$T order_id=$N {words}"));
    let timeouts = report.findings.iter().any(|finding| finding.rule.name() == "timeouts");
    (report.timeline.failed.iter().sum(), timeouts)
}

const PATH: &str = "GET /track/5512";

#[test]
fn the_host_that_an_error_names_is_not_the_source() {
    let error = "HTTPSConnectionPool(host='api.test', port=443): Max retries exceeded with url: /track/5512";
    assert_loop(&format!("$T ERROR worker: {error}"), "/track/5512", None);
    assert_loop(&format!("$T ERROR host=w-1 {error}"), "/track/5512", Some("w-1"));
    let json = r#"{"time":"$T","error":"no route to host=api.test","host":"w-1","order":5512}"#;
    assert_loop(json, "order=5512", Some("w-1"));
}

#[test]
fn a_system_errors_number_is_not_a_status() {
    let nginx = r#"2026/04/11 $S [error] 31#31: *$N connect() failed (111: Connection refused) while connecting to upstream, client: 10.0.0.7, request: "GET /track/5512 HTTP/1.1""#;
    assert_loop(nginx, PATH, Some("10.0.0.7"));
    assert_eq!(trouble("upstream timed out (110: Connection timed out)"), (CALLS, true));
    assert_eq!(trouble("error=refused code=111"), (CALLS, false));
}

#[test]
fn the_ids_that_json_loggers_give_each_line_hide_no_loop() {
    let pino = r#"{"level":50,"time":"$T","hostname":"w-1","req":{"id":$N,"method":"GET","url":"/track/5512","headers":{"cf-ray-id":"$N"}},"amzn_trace_id":"$N"}"#;
    assert_loop(pino, PATH, Some("w-1"));
    let elastic = r#"{"@timestamp":"$T","http":{"request":{"method":"GET"},"response":{"status_code":503}},"url":{"full":"https://api.test/track/5512"},"host":{"name":"w-1"},"event":{"id":"$N"}}"#;
    assert_loop(elastic, "GET api.test/track/5512", Some("w-1"));
    let google = r#"{"insertId":"a$N","httpRequest":{"requestMethod":"GET","requestUrl":"/track/5512","status":503},"timestamp":"$T"}"#;
    assert_loop(google, PATH, None);
}

#[test]
fn the_json_of_proxies_is_read_and_a_client_is_known_without_its_port() {
    let envoy = r#"{"start_time":"$T","method":"GET","path":"/track/5512","response_code":503,"downstream_remote_address":"[2001:db8::7]:$N"}"#;
    assert_loop(envoy, PATH, Some("2001:db8::7"));
    let traefik = r#"{"ClientHost":"10.0.0.7","DownstreamStatus":503,"RequestMethod":"GET","RequestPath":"/track/5512","time":"$T"}"#;
    assert_loop(traefik, PATH, Some("10.0.0.7"));
    let nginx = repeated(r#"{"msec":"1775898000.250","request_uri":"/track/1"}"#);
    assert_eq!(nginx.start.exact, "2026-04-11T09:00:00.250+00:00");
}

#[test]
fn a_container_may_have_any_name_but_a_level_is_not_one() {
    for name in ["Worker_1", "shop_worker.1.x8y7@node-1"] {
        assert_loop(&format!("{name}   | $T GET /track/5512 503"), PATH, Some(name));
    }
    assert_loop("WARNING | $T GET /track/5512 503", PATH, None);
}

#[test]
fn an_access_line_is_read_as_one_behind_syslogs_prefix() {
    let line = r#"Apr 11 $S lb nginx: 10.0.0.7 - - [11/Apr/2024:$S +0200] "GET /track/5512 HTTP/1.1" 503 1 "-" "bot id=$N""#;
    assert_loop(line, PATH, Some("10.0.0.7"));
    assert_eq!(repeated(line).start.exact, "2024-04-11T07:00:00.000+00:00");
}

#[test]
fn a_date_may_have_its_month_first() {
    for (date, day) in [("Apr 9, 2024", "09"), ("Apr 19, 2024", "19")] {
        let start = repeated(&format!("{date} $S PM order_id=1")).start;
        assert_eq!(start.exact, format!("2024-04-{day}T21:00:00.000+00:00"));
    }
}

#[test]
fn an_id_is_kept_though_its_name_holds_a_secret_or_noisy_word() {
    let names = "courier_id courierId consignment_no assignment_id passenger_id author_id connector_id login_id";
    for name in names.split(' ') {
        let noise = "conn_id=$N connectionId=$N x-log-id=$N SPANID=$N session_id=$N";
        assert_loop(&format!("$T {name}=5513 {noise} status=503"), &format!("{name}=5513"), None);
    }
}

#[test]
fn celerys_worker_and_envoys_forwarded_address_are_sources() {
    let celery = "[2026-04-11 $T: INFO/ForkPoolWorker-2] GET /track/5512 503";
    assert_loop(celery, PATH, Some("ForkPoolWorker-2"));
    let envoy =
        |rest| format!(r#"[2026-04-11T$TZ] "GET /track/5512 HTTP/1.1" 503 - {rest} "curl" "$N""#);
    assert_loop(&envoy(r#"0 12 5 4 "10.0.0.7,10.1.1.1""#), PATH, Some("10.0.0.7"));
    assert_loop(&envoy(r#"via_upstream - "-" 0 12 5 4 "10.0.0.7""#), PATH, Some("10.0.0.7"));
    assert_loop(&envoy(r#"0 12 5 4 "-""#), PATH, None);
}

#[test]
fn a_time_field_wins_over_a_time_in_another_field() {
    for line in [
        "ts=1775898000 order_id=1 eta=2026-04-15T12:00:00Z",
        "eta=2026-04-15T12:00:00Z order_id=1 time=2026-04-11T$TZ",
        r#"msg="due at 12:00:00" order_id=1 time="2026-04-11 $T""#,
        "time=2026-04-11T$TZ order_id=1 created=2026-04-01T12:00:00Z",
        "logged=2026-04-11T$TZ order_id=1",
    ] {
        assert_eq!(repeated(line).start.exact, "2026-04-11T09:00:00.000+00:00", "{line}");
    }
}

#[test]
fn a_logged_body_does_not_change_the_status() {
    for body in [r#"body={"code": 404}"#, r#"body={"status": 404}"#, "body={'code': 404}"] {
        assert_eq!(trouble(&format!("status=200 {body}")), (0, false), "{body}");
    }
    assert_eq!(trouble(r#"body={"code": 404}"#), (CALLS, false));
}

#[test]
fn a_date_with_its_year_last_is_read_and_a_doubtful_order_is_warned_of() {
    for (dates, days, doubtful) in [
        (["04/13/2026", "4/14/2026,"], ["04-13", "04-14"], false),
        (["04/12/2026", "04/13/2026"], ["04-12", "04-13"], false),
        (["30-04-2026", "01-05-2026"], ["04-30", "05-01"], false),
        (["11.04.2026", "12.04.2026"], ["04-11", "04-12"], false),
        (["04/11/2026", "04/12/2026"], ["04-11", "04-12"], true),
        (["12/04/2026", "13/04/2026"], ["04-13", "12-04"], true),
    ] {
        let log = dates.map(|date| format!("{date} 09:00:00 order_id=1\n")).concat();
        let report = read(log.as_bytes()).unwrap();
        assert_eq!([&report.start.exact[5..10], &report.end.exact[5..10]], days);
        assert_eq!(!report.warnings.is_empty(), doubtful, "{dates:?}");
    }
}

#[test]
fn settings_and_counts_of_nothing_are_no_trouble() {
    for words in [
        "synced with timeout: 30",
        "3 sent, 0 failed",
        "sent: 3, failed: 0",
        "done without error",
        "gone, so not retrying",
        "{'error': None, 'timeout': 30, 'retry': False}",
    ] {
        assert_eq!(trouble(words), (0, false), "{words}");
    }
    for words in
        ["ERROR timeout: 30s", "timeout 30s exceeded", "timeout after 30s", "ReadTimeout: 30"]
    {
        assert_eq!(trouble(words), (CALLS, true), "{words}");
    }
    assert_eq!(trouble("{'error': 'refused'}"), (CALLS, false));
}
