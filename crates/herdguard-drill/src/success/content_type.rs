//! The content type of a file that does not state one.

use serde::de::IgnoredAny;

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

/// Fails for a `.json` file that is not JSON, which an SDK would report far less clearly.
pub fn infer(extension: &str, body: &[u8]) -> Result<&'static str, serde_json::Error> {
    let as_json = || serde_json::from_slice::<IgnoredAny>(body);
    let starts_with = |prefix: &str| body.trim_ascii_start().starts_with(prefix.as_bytes());
    Ok(match extension.to_ascii_lowercase().as_str() {
        "json" => as_json().map(|_| JSON)?,
        "sse" => EVENT_STREAM,
        "jsonl" | "ndjson" => "application/x-ndjson",
        "xml" => "application/xml",
        "html" => "text/html; charset=utf-8",
        "csv" => "text/csv; charset=utf-8",
        _ if starts_with("data:") || starts_with("event:") => EVENT_STREAM,
        _ if as_json().is_ok() => JSON,
        _ if str::from_utf8(body).is_ok() => "text/plain; charset=utf-8",
        _ => "application/octet-stream",
    })
}
