//! OTLP over gRPC. It has the same message as OTLP over HTTP, so the one exporter serves both.

use bytes::{BufMut, Bytes};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Request, StatusCode};

pub const METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

/// Makes an export over HTTP into a unary call.
pub fn frame(request: Request<Bytes>) -> Request<Bytes> {
    let (mut head, message) = request.into_parts();
    let encoding = head.headers.remove(CONTENT_ENCODING);
    let mut body = vec![u8::from(encoding.is_some())];
    body.put_u32(message.len().try_into().unwrap_or(u32::MAX));
    body.put(message);
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    head.headers.insert(TE, HeaderValue::from_static("trailers"));
    if let Some(encoding) = encoding {
        head.headers.insert("grpc-encoding", encoding);
    }
    Request::from_parts(head, body.into())
}

/// The HTTP status that the exporter treats alike. OTLP's specification lists the codes to retry.
pub fn status(headers: &HeaderMap, trailers: Option<&HeaderMap>) -> StatusCode {
    let code = trailers.unwrap_or(headers).get("grpc-status").map(HeaderValue::as_bytes);
    match code {
        Some(b"0") => StatusCode::OK,
        Some(b"16") => StatusCode::UNAUTHORIZED,
        Some(b"7") => StatusCode::FORBIDDEN,
        Some(b"1" | b"4" | b"10" | b"11" | b"14" | b"15") | None => StatusCode::SERVICE_UNAVAILABLE,
        Some(_) => StatusCode::BAD_REQUEST,
    }
}
