use http::Request;

use super::*;

fn parsed(extension: &str, text: &str) -> Success {
    file::parse(extension, text.as_bytes()).unwrap()
}

fn successes(answers: &[(&str, &str)]) -> Successes {
    let mut all = Successes::default();
    for (route, text) in answers {
        all.insert(route.parse().unwrap(), parsed("", text)).unwrap();
    }
    all
}

fn answer<'a>(all: &'a Successes, call: &str, accept: &str, body: &str) -> Option<&'a str> {
    let (method, target) = call.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(target).header(ACCEPT, accept);
    let (head, ()) = request.body(()).unwrap().into_parts();
    all.find(&head, body.as_bytes()).map(|found| str::from_utf8(&found.body).unwrap())
}

#[test]
fn the_content_type_follows_the_extension_and_then_the_content() {
    for (extension, body, expected) in [
        ("JSON", &b"{}"[..], JSON),
        ("sse", b": hello\n\n", EVENT_STREAM),
        ("jsonl", b"{}\n", "application/x-ndjson"),
        ("xml", b"<a/>", "application/xml"),
        ("txt", b"\nevent: ping\n", EVENT_STREAM),
        ("", b"[1]\n", JSON),
        ("", b"hello", "text/plain; charset=utf-8"),
        ("mp3", b"\xff\xfb", "application/octet-stream"),
    ] {
        assert_eq!(file::parse(extension, body).unwrap().headers[CONTENT_TYPE], expected);
    }
}

#[test]
fn the_last_event_of_a_stream_is_ended() {
    for text in ["data: 1", "data: 1\n", "data: 1\n\n"] {
        assert_eq!(parsed("sse", text).body, "data: 1\n\n");
    }
    assert_eq!(parsed("sse", "data: 1\r\n\r\n").body, "data: 1\r\n\r\n");
}

#[test]
fn a_saved_response_keeps_its_status_and_headers_but_not_its_framing() {
    let saved = "HTTP/1.1 100 Continue\r\n\r\nHTTP/2 201 \r\ncontent-type: application/hal+json\r\n\
                 content-length: 99\r\ncontent-encoding: br\r\nlocation: /orders/1\r\n\r\n{}";
    let success = parsed("http", saved);
    assert_eq!((success.status.as_u16(), &success.body[..]), (201, &b"{}"[..]));
    assert_eq!(success.headers[CONTENT_TYPE], "application/hal+json");
    assert_eq!(success.headers["location"], "/orders/1");
    assert_eq!(success.headers.len(), 2);
}

#[test]
fn a_status_line_alone_is_an_answer() {
    let success = parsed("", "HTTP/1.1 204");
    assert_eq!((success.status.as_u16(), success.body.len(), success.headers.len()), (204, 0, 0));
}

#[test]
fn a_mistake_in_a_file_is_named() {
    let crowded = format!("HTTP/1.1 200\n{}", "a: b\n".repeat(101));
    for (text, expected) in [
        ("{\n\"id\": }", "line 2"),
        ("", "not valid JSON"),
        ("HTTP/1.1 OK", "status line"),
        ("HTTP/1.1 200\na: b\n{\"id\": 1}", "header 2"),
        ("HTTP/1.1 401 Unauthorized\n\n{}", "401 is not a success"),
        ("HTTP/1.1 204\n\n{}", "cannot have a body"),
        (&crowded, "more than 100 headers"),
    ] {
        let said = file::parse("json", text.as_bytes()).unwrap_err().to_string();
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn the_narrowest_route_answers() {
    let all = successes(&[
        ("/v1/orders/*/items", "items"),
        ("/v1/orders/new", "new"),
        ("/v1/orders/*", "one"),
        ("post /v1/orders", "created"),
        ("/v1/orders/", "list"),
    ]);
    for (call, expected) in [
        ("GET /v1/orders?page=2", Some("list")),
        ("POST /v1/orders", Some("created")),
        ("GET /v1/orders/new", Some("new")),
        ("GET /v1/orders/7/notes", Some("one")),
        ("GET /v1/orders/7/items", Some("items")),
        ("GET /v1/orders-old", None),
        ("GET /v1", None),
    ] {
        assert_eq!(answer(&all, call, "*/*", ""), expected, "{call}");
    }
}

#[test]
fn the_request_chooses_between_a_stream_and_a_plain_answer() {
    let stream = "data: 1\n\n";
    let both = successes(&[("/", "{}"), ("/", stream)]);
    assert_eq!(answer(&both, "POST /chat", JSON, r#"{"model":"m","stream":true}"#), Some(stream));
    assert_eq!(answer(&both, "GET /events", EVENT_STREAM, ""), Some(stream));
    assert_eq!(answer(&both, "POST /chat", JSON, r#"{"stream":false}"#), Some("{}"));
    assert_eq!(answer(&successes(&[("/", stream)]), "GET /", JSON, ""), Some(stream));
}

#[test]
fn two_answers_for_the_same_calls_are_refused() {
    let second = successes(&[("/", "{}")]).insert(Route::default(), parsed("", "[]"));
    assert!(matches!(second, Err(Problem::Duplicate)));
}
