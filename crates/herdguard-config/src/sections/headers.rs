//! `headers`, in an upstream, in `quota.usage` and in an alert channel.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::fault::Fault;
use crate::reader::Reader;
use crate::units::Invalid;
use crate::yaml::Node;

pub(super) fn read(reader: &mut Reader, node: &Node) -> HeaderMap {
    read_all(reader, node, false)
}

/// The headers that the guard adds to an upstream's calls.
pub(super) fn of_upstream(reader: &mut Reader, node: &Node) -> HeaderMap {
    read_all(reader, node, true)
}

/// A word such as `$KEY`, which a shell would expand.
fn has_bare_variable(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    text.split(' ').filter_map(|word| word.strip_prefix('$')).any(is_name)
}

fn read_all(reader: &mut Reader, node: &Node, is_upstreams: bool) -> HeaderMap {
    let is_reserved = |name: &HeaderName| {
        is_upstreams && (name == HOST || name.as_str().starts_with("herdguard-"))
    };
    let mut map = HeaderMap::new();
    for entry in reader.entries(node, "headers: {Authorization: \"Bearer ${KEY}\"}") {
        // With no space after its colon, a name holds the credential too, so it is never shown.
        let mut refuse = |message: &str| {
            let fault = Fault::new("invalid-value", format!("headers: {message}"));
            reader.report(Fault { span: entry.key.span, ..fault });
        };
        let name = match header_name(entry.name()) {
            Ok(name)
                if [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE].contains(&name)
                    || is_reserved(&name) =>
            {
                refuse(&format!("{name} is for the guard to set"));
                continue;
            }
            Ok(name) if !entry.value.is_empty() => name,
            _ => {
                refuse("expected the name of a header, a colon, a space and a value");
                continue;
            }
        };
        let Some(value) = reader.value(&entry.value, header_value) else { continue };
        if is_upstreams && entry.value.written().is_some_and(has_bare_variable) {
            let message = format!("{name}: `$NAME` is sent as it is; a variable is `${{NAME}}`");
            reader.warn(&entry.value, "bare-variable", message);
        }
        if map.try_append(name, value).is_err() {
            reader.report_at(node, Fault::new("too-large", "there are too many headers"));
            break;
        }
    }
    map
}

pub(super) fn header_name(text: &str) -> Result<HeaderName, Invalid> {
    text.parse().map_err(|_| Invalid::new("is not the name of a header"))
}

pub(super) fn kept_header(text: &str) -> Result<HeaderName, Invalid> {
    let name = header_name(text)?;
    match name.as_str() {
        "connection" | "content-length" | "host" | "transfer-encoding" | "upgrade" => {
            Err(Invalid::new("is a header that the guard must set itself"))
        }
        "herdguard-token" => Err(Invalid::new("would give the guard's token to the API")),
        _ => Ok(name),
    }
}

fn header_value(text: &str) -> Result<HeaderValue, Invalid> {
    let mut value =
        HeaderValue::from_str(text).map_err(|_| Invalid::new("cannot be sent in a header"))?;
    value.set_sensitive(true);
    Ok(value)
}
