//! Reading an answer from a file: a bare body, or a whole response as `curl -i` saves it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{Success, content_type};

const MAX_MIB: usize = 16;
const MAX_BYTES: usize = MAX_MIB << 20;
const MAX_HEADERS: usize = 100;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read the file: {0}")]
    Read(#[from] io::Error),
    #[error("the file is above the maximum of {MAX_MIB} MiB")]
    TooLarge,
    #[error("the body is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the status line is not valid; write it as `HTTP/1.1 201 Created`")]
    StatusLine,
    #[error("header {0} is not `Name: value`; put an empty line before the body")]
    Header(usize),
    #[error("the response has more than {MAX_HEADERS} headers")]
    TooManyHeaders,
    #[error("status {0} is not a success; use one from 200 to 299, and --fault for a failure")]
    NotSuccess(u16),
    #[error("a {0} cannot have a body; remove the body, or use status 200")]
    UnexpectedBody(u16),
}

pub fn read(path: &Path) -> Result<Success, FileError> {
    let mut bytes = Vec::new();
    // A pipe has no size to check first.
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(FileError::TooLarge);
    }
    parse(path.extension().and_then(OsStr::to_str).unwrap_or_default(), &bytes)
}

pub fn parse(extension: &str, bytes: &[u8]) -> Result<Success, FileError> {
    let (mut status, mut headers, mut body) = (StatusCode::OK, HeaderMap::new(), bytes);
    // curl also saves a 100 Continue, a redirect and a proxy's answer to CONNECT. The last counts.
    while body.starts_with(b"HTTP/") {
        status = take_status(&mut body)?;
        headers = take_headers(&mut body)?;
    }
    if !status.is_success() {
        return Err(FileError::NotSuccess(status.as_u16()));
    }
    // These describe the transfer that was saved, which curl has decoded.
    for name in [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
        headers.remove(name);
    }
    if !body.starts_with(&GZIP_MAGIC) {
        headers.remove(CONTENT_ENCODING);
    }
    if matches!(status, StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT) {
        if !body.trim_ascii().is_empty() {
            return Err(FileError::UnexpectedBody(status.as_u16()));
        }
        return Ok(Success { status, headers, body: Vec::new().into() });
    }
    if !headers.contains_key(CONTENT_TYPE) {
        let inferred = content_type::infer(extension, body)?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(inferred));
    }
    let mut success = Success { status, headers, body: body.to_vec().into() };
    if success.is_event_stream() && !success.headers.contains_key(CONTENT_ENCODING) {
        success.body = [body, missing_event_end(body)].concat().into();
    }
    Ok(success)
}

/// A client drops an event that no empty line follows, and editors trim that line from a file.
fn missing_event_end(stream: &[u8]) -> &'static [u8] {
    match stream {
        [] | [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] => b"",
        [.., b'\n'] => b"\n",
        _ => b"\n\n",
    }
}

fn take_line<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let mut parts = rest.splitn(2, |&byte| byte == b'\n');
    let line = parts.next().unwrap_or_default();
    *rest = parts.next().unwrap_or_default();
    line.trim_ascii_end()
}

fn take_status(rest: &mut &[u8]) -> Result<StatusCode, FileError> {
    let code = take_line(rest).split(|&byte| byte == b' ').nth(1).unwrap_or_default();
    StatusCode::from_bytes(code).map_err(|_| FileError::StatusLine)
}

fn take_headers(rest: &mut &[u8]) -> Result<HeaderMap, FileError> {
    let mut headers = HeaderMap::new();
    loop {
        let line = take_line(rest);
        if line.is_empty() {
            return Ok(headers);
        }
        if headers.len() == MAX_HEADERS {
            return Err(FileError::TooManyHeaders);
        }
        let (name, value) = header(line).ok_or(FileError::Header(headers.len() + 1))?;
        headers.append(name, value);
    }
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let mut parts = line.splitn(2, |&byte| byte == b':');
    let name = HeaderName::from_bytes(parts.next()?).ok()?;
    Some((name, HeaderValue::from_bytes(parts.next()?.trim_ascii()).ok()?))
}
