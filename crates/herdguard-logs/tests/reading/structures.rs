//! Tables, documents and the lines of load balancers.

#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's")]

use herdguard_logs::report::{Origin, Report};
use herdguard_logs::{Fields, Input, survey_traffic};

use crate::{options, read, read_with, rules, time};

const CALLS: u64 = 60;

/// Five rows a second, of which the first ten succeed. `$T` is the time, `$C` its clock, `$S` its
/// whole seconds, `$R` the status, and `$N` is new in each row.
fn rows(row: &str) -> Vec<String> {
    let fill = |nth: u64| {
        let (time, status) = (time(nth * 200), if nth < 10 { "200" } else { "503" });
        let row = row.replace("$T", &time).replace("$C", &time[11..23]).replace("$R", status);
        row.replace("$S", &time[11..19]).replace("$N", &(40_000 + nth).to_string())
    };
    (0..CALLS).map(fill).collect()
}

fn lines(head: &str, row: &str) -> String {
    format!("{head}{}\n", rows(row).join("\n"))
}

fn field(origins: &[Origin]) -> &str {
    origins[0].field.as_deref().unwrap_or_default()
}

/// `read_as` is the format, the time's field and the status's field.
#[track_caller]
fn check(log: &str, read_as: [&str; 3], key: &str) -> Report {
    let report = read(log.as_bytes()).unwrap();
    let file = &report.files[0];
    assert_eq!([file.format.unwrap(), field(&file.time_from), field(&file.status_from)], read_as);
    assert_eq!((report.calls, report.results.failed), (CALLS, 50));
    assert_eq!(report.start.exact, "2026-04-10T09:00:00.000+00:00");
    assert_eq!(rules(&report), ["runaway-loop"]);
    assert_eq!(report.findings[0].top_keys[0].name, key);
    assert_eq!(report.doubts, [""; 0]);
    report
}

const KEY: &str = "GET api.test/track/7";

#[test]
fn a_table_is_read_with_any_delimiter_title_and_line_ending() {
    let table =
        lines("Time (UTC),Method,URL,Status Code\n", "$T,GET,\"https://api.test/track/7\",$R");
    for (delimiter, format) in [(",", "csv"), (";", "csv"), ("|", "csv"), ("\t", "tsv")] {
        for ending in ["\n", "\r\n", "\r"] {
            let log =
                format!("Calls, by day\n\n{table}").replace(',', delimiter).replace('\n', ending);
            check(&log, [format, "Time (UTC)", "Status Code"], KEY);
        }
    }
}

#[test]
fn a_finding_gives_the_line_of_a_row_whose_cells_hold_line_breaks() {
    let log = lines("time,note,url,status\n", "$T,\"one,\ntwo\",/track/7,$R");
    let line = check(&log, ["csv", "time", "status"], "/track/7").findings[0].line;
    assert!(log.lines().nth(line as usize - 1).unwrap().starts_with("2026"), "{line}");
}

#[test]
fn the_exports_of_log_services_are_read() {
    let cloudwatch =
        r#"$T,"{""method"":""GET"",""url"":""https://api.test/track/7"",""status"":$R}""#;
    check(&lines("@timestamp,@message\n", cloudwatch), ["csv", "@timestamp", "status"], KEY);
    let kibana = r#""Apr 10, 2026 @ $C",GET,api.test,/track/7,$R"#;
    let head = "@timestamp,http.request.method,url.domain,url.path,http.response.status_code\n";
    check(&lines(head, kibana), ["csv", "@timestamp", "http.response.status_code"], KEY);
    let apart = lines("Time,Date,Message\n", "$C,10.04.2026,GET https://api.test/track/7 $R");
    check(&apart, ["csv", "Time", ""], KEY);
}

#[test]
fn json_documents_are_read_however_they_are_laid_out() {
    let records =
        rows(r#"{"time":"$T","method":"GET",~"url":"https://api.test/track/7","status":$R}"#);
    let list = records.join(",~");
    for document in
        [format!("[~{list}~]"), format!(r#"{{~"n":1,"events":[{list}]}}"#), records.join("\n")]
    {
        for gap in ["", "\n  "] {
            check(&document.replace('~', gap), ["json", "time", "status"], KEY);
        }
    }
}

#[test]
fn a_har_entry_is_read_without_its_initiator_or_its_body() {
    let entry = r#"{"_initiator":{"url":"https://app.test/$N.js"},"_id":"$N","startedDateTime":"$T","time":9,"request":{"method":"GET","url":"https://api.test/track/7"},"response":{"status":$R,"content":{"text":"status=200 $B"}},"timings":{"wait":2}}"#;
    let entries = rows(entry).join(",").replace("$B", &"x".repeat(70_000));
    let har = format!(
        r#"{{"log":{{"pages":[{{"startedDateTime":"{}"}}],"entries":[{entries}]}}}}"#,
        time(0)
    );
    check(&har, ["har", "startedDateTime", "status"], KEY);
}

#[test]
fn w3c_columns_are_found_by_name_even_when_they_change() {
    let head = "#Version: 1.0\n#Fields: date time cs-method cs-host cs-uri-stem cs-uri-query s-port sc-status sc-substatus\n";
    let first = rows("2026-04-10 $S GET api.test /track/7 a=b&ts=$N 443 $R 0");
    let second = rows("$R api.test /track/7 a=b GET $S");
    let log = format!(
        "{head}{}\n#Date: 2026-04-10 09:00:06\n#Fields: sc-status cs-host cs-uri-stem cs-uri-query cs-method time\n{}\n",
        first[..30].join("\n"),
        second[30..].join("\n")
    );
    check(&log, ["w3c", "time", "sc-status"], "GET api.test/track/7?a=b");
}

#[test]
fn load_balancers_and_cloudflare_are_read() {
    let haproxy = r#"Apr 10 $S lb haproxy[1]: 10.0.0.7:$N [10/Apr/2026:$C] in~ out/a 0/0/1/2/3 $R 404 - - ---- 1/1/0/0/0 0/0 {x y} "GET /track/7 HTTP/1.1""#;
    check(&lines("", haproxy), ["haproxy", "accept_date", "status_code"], "GET /track/7");
    let alb = r#"h2 2026-04-10T$C000Z app/a/1 10.0.0.7:$N - -1 -1 -1 $R - 404 500 "GET https://api.test/track/7 HTTP/2.0" "curl" - -"#;
    check(&lines("", alb), ["alb", "time", "elb_status_code"], KEY);
    let cloudflare = r#"{"CacheResponseStatus":200,"ClientRequestHost":"api.test","ClientRequestMethod":"GET","ClientRequestURI":"/track/7","EdgeEndTimestamp":"2026-04-10T10:00:00Z","EdgeResponseStatus":$R,"EdgeStartTimestamp":"$T","OriginResponseStatus":200,"RayID":"$N"}"#;
    check(&lines("", cloudflare), ["json", "EdgeStartTimestamp", "EdgeResponseStatus"], KEY);
    let gin = r#"[GIN] 2026/04/10 - $S | $R |  1.2ms | 10.0.0.7 | GET      "/track/7""#;
    check(&lines("", gin), ["text", "", ""], "GET /track/7");
}

#[test]
fn a_status_is_found_before_the_method_or_before_its_phrase() {
    for line in [
        "$T $R GET /track/7 (10.0.0.7) 2.1ms",
        "$T Crawled ($R) <GET /track/7>",
        "$T 12 10.0.0.7 TCP_MISS/$R 404 GET /track/7 - DIRECT/-",
        "$T - $R - GET https api.test \"/track/7\"",
    ] {
        check(&lines("", line), ["text", "", ""], "GET /track/7");
    }
    let report = read(lines("", "$T gave up: 429 Too Many Requests").as_bytes()).unwrap();
    assert_eq!(rules(&report), ["throttling"]);
}

#[test]
fn named_fields_take_the_place_of_the_ones_found() {
    let row = r#"{"time":"2020-01-01T00:00:00Z","wann":"$T","url":"/$N","wo":"/track/7","status":200,"a":{"rc":200},"b":{"rc":$R}}"#;
    let [time, url, status] = ["wann", "wo", "b.rc"].map(|name| Some(name.to_owned()));
    let fields = Fields { time, url, status };
    let report = read_with(lines("", row).as_bytes(), |options| options.fields = fields).unwrap();
    assert_eq!((report.results.failed, &*report.findings[0].top_keys[0].name), (50, "/track/7"));
    assert_eq!(report.start.date.unwrap(), "2026-04-10");
}

#[test]
fn a_host_column_names_the_api_for_suggest() {
    let log = lines("time,host,path,status\n", "$T,api.test,/track/7,$R");
    let open = || Ok(Box::new(log.as_bytes()) as Box<dyn std::io::Read>);
    let input = Input { name: "log".into(), open: Box::new(open) };
    let survey = survey_traffic(vec![input], &options()).unwrap();
    assert_eq!(survey.apis[0].url.as_deref(), Some("https://api.test"));
}

#[test]
fn an_endless_row_is_refused_before_it_fills_memory() {
    use std::io::Read;
    let head = lines("time,url,status\n", "$T,/track/7,$R");
    let error = read(head.as_bytes().chain(std::io::repeat(b','))).unwrap_err().to_string();
    assert!(error.contains("runs on for 16 MiB"), "{error}");
}

#[test]
fn a_long_line_of_methods_or_timeouts_takes_linear_time() {
    let started = std::time::Instant::now();
    for word in ["GET,", "timeout,"] {
        let row = format!("$T /track/7 $R {}", word.repeat(60_000 / word.len()));
        assert_eq!(read(lines("", &row).as_bytes()).unwrap().lines.used, CALLS);
    }
    assert!(started.elapsed().as_secs() < 15);
}
