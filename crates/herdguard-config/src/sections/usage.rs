//! `quota.usage`.

use std::time::Duration;

use herdguard_core::policy::Per;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use url::Url;

use super::Section;
use super::classify::pointer;
use crate::address::upstream_url;
use crate::fault::Fault;
use crate::reader::{Fields, Reader};
use crate::units::{Invalid, span_of_time};
use crate::yaml::Node;
use crate::{Figure, UsageConfig, UsageEndpoint};

pub(super) const SECTION: Section = Section {
    place: "in `usage`",
    example: "usage: {url: /v1/account/usage, used: /data/requests}",
    keys: &[&["url", "used_header", "remaining_header"], ENDPOINT_KEYS],
};

const ENDPOINT_KEYS: &[&str] = &["every", "used", "remaining", "headers"];

pub(super) fn read(reader: &mut Reader, node: &Node, per: Per, base: &Url) -> UsageConfig {
    let fields = reader.mapping(node, &SECTION);
    let header = either(reader, &fields, ["used_header", "remaining_header"]);
    let wants_url = header.is_none() || ENDPOINT_KEYS.iter().any(|key| fields.get(key).is_some());
    let url = if wants_url {
        reader.require(node, &fields, "url", "/v1/account/usage")
    } else {
        fields.get("url")
    };
    let endpoint = url.and_then(|url| endpoint(reader, node, &fields, url, base));
    let header = header.and_then(|(figure, node)| Some((figure, reader.value(node, header_name)?)));
    UsageConfig { per, endpoint, header }
}

/// For the levels that have no account of their own to ask about.
pub(super) fn refuse(reader: &mut Reader, found: Vec<(Per, &Node)>) {
    for (_, node) in found {
        let fault = Fault::new("conflict", "`usage` is only for the `quota` of an upstream");
        reader.report_at(node, fault.help("move it there"));
    }
}

fn endpoint(
    reader: &mut Reader,
    node: &Node,
    fields: &Fields,
    url: &Node,
    base: &Url,
) -> Option<UsageEndpoint> {
    let url = reader.value(url, |text| address(text, base));
    let mut every = Duration::from_secs(3600);
    reader.set(&mut every, fields.get("every"), interval);
    let headers = fields.section("headers").map(|node| headers(reader, node)).unwrap_or_default();
    let (figure, at) = either(reader, fields, ["used", "remaining"]).or_else(|| {
        Some((Figure::Used, reader.require(node, fields, "used", "/data/requests")?))
    })?;
    let pointer = reader.value(at, pointer)?;
    Some(UsageEndpoint { url: url?, every, figure, pointer, headers })
}

fn either<'n>(
    reader: &mut Reader,
    fields: &Fields<'n>,
    [used, remaining]: [&str; 2],
) -> Option<(Figure, &'n Node)> {
    let Some(node) = fields.get(remaining) else { return Some((Figure::Used, fields.get(used)?)) };
    if fields.get(used).is_some() {
        let fault = Fault::new("conflict", format!("give `{used}` or `{remaining}`, not both"));
        reader.report_at(node, fault);
    }
    Some((Figure::Remaining, node))
}

/// Unlike an upstream's URL it may have a query, which is where some providers want the key.
fn address(text: &str, base: &Url) -> Result<Url, Invalid> {
    let (start, query) = text.split_once('?').map_or((text, None), |(at, query)| (at, Some(query)));
    let whole = match start.starts_with('/') {
        true => format!("{}{start}", base.as_str().trim_end_matches('/')),
        false => start.to_owned(),
    };
    let help = "write a path under the upstream's URL, such as `/v1/account/usage`, or a full \
                URL; a credential goes in `headers`";
    let mut url = upstream_url(&whole).map_err(|invalid| invalid.help(help))?;
    url.set_query(query);
    match Uri::try_from(url.as_str()) {
        Ok(_) => Ok(url),
        Err(_) => Err(Invalid::new("is not a URL that can be requested").help(help)),
    }
}

fn interval(text: &str) -> Result<Duration, Invalid> {
    match span_of_time(text)? {
        every if every < Duration::from_secs(1) => Err(Invalid::new("is below the minimum of 1s")),
        every => Ok(every),
    }
}

pub(super) fn headers(reader: &mut Reader, node: &Node) -> HeaderMap {
    let mut map = HeaderMap::new();
    for entry in reader.entries(node, "headers: {Authorization: \"Bearer ${KEY}\"}") {
        // With no space after its colon, a name holds the credential too, so it is never shown.
        let mut refuse = |message: &str| {
            let fault = Fault::new("invalid-value", format!("headers: {message}"));
            reader.report(Fault { span: entry.key.span, ..fault });
        };
        let name = match header_name(entry.name()) {
            Ok(name)
                if [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE].contains(&name) =>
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
        if map.try_append(name, value).is_err() {
            reader.report_at(node, Fault::new("too-large", "there are too many headers"));
            break;
        }
    }
    map
}

fn header_name(text: &str) -> Result<HeaderName, Invalid> {
    text.parse().map_err(|_| Invalid::new("is not the name of a header"))
}

fn header_value(text: &str) -> Result<HeaderValue, Invalid> {
    let mut value =
        HeaderValue::from_str(text).map_err(|_| Invalid::new("cannot be sent in a header"))?;
    value.set_sensitive(true);
    Ok(value)
}
