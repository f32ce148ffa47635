//! `quota.usage`.

use std::time::Duration;

use herdguard_core::policy::Per;
use http::{HeaderMap, HeaderName, Uri};
use url::Url;

use super::classify::pointer;
use super::headers::{self, header_name};
use crate::address::upstream_url;
use crate::fault::Fault;
use crate::key::{Keys, Section, Shape};
use crate::kind::duration;
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::table::{Table, keys};
use crate::units::{Invalid, duration_or_zero};
use crate::yaml::Node;
use crate::{Figure, UsageConfig, UsageEndpoint};

pub(super) const SECTION: Section = Section {
    name: "usage",
    place: "in `usage`",
    example: "usage: {url: /v1/account/usage, used: /data/requests}",
    keys: &[&URL_KEY, &HEADER_KEYS, &ENDPOINT_KEYS],
    listed_first: &["url", "every", "used", "remaining", "headers"],
    ..Section::MAPPING
};

const URL_KEY: Table<UsageEndpoint> = keys! {
    /// A path under the upstream's URL, or a full URL, to GET. It may have a query, and the
    /// upstream's `tls` applies. It needs `used` or `remaining`.
    "url": Shape::Text, show |endpoint| Some(Shown::Text(endpoint.display_url()));
};

const ENDPOINT_KEYS: Table<UsageEndpoint> = keys! {
    /// The mean interval between readings, at least `1s`
    every: duration(interval), default "1h";
    /// A JSON pointer to the units used
    "used": Shape::Text, show |it| (it.figure == Figure::Used).then(|| Shown::text(&it.pointer));
    /// A JSON pointer to the units left. What is used is then `limit` less that figure.
    "remaining": Shape::Text,
        show |it| (it.figure == Figure::Remaining).then(|| Shown::text(&it.pointer));
    /// Headers to send to `url`, such as the credential. They are never printed.
    "headers": Shape::Headers;
};

const HEADER_KEYS: Table<(Figure, HeaderName)> = keys! {
    /// A header of ordinary responses that holds the units used
    "used_header": Shape::Text,
        show |(figure, name)| (*figure == Figure::Used).then(|| Shown::text(name));
    /// A header of ordinary responses that holds the units left
    "remaining_header": Shape::Text,
        show |(figure, name)| (*figure == Figure::Remaining).then(|| Shown::text(name));
};

pub(super) fn read(reader: &mut Reader, node: &Node, per: Per, base: &Url) -> UsageConfig {
    let fields = reader.mapping(node, &SECTION);
    let header = either(reader, &fields, ["used_header", "remaining_header"]);
    let wants_url =
        header.is_none() || ENDPOINT_KEYS.keys().iter().any(|key| fields.get(key.name).is_some());
    let url = if wants_url {
        reader.require(node, &fields, "url", "/v1/account/usage")
    } else {
        fields.get("url")
    };
    let endpoint = url.and_then(|url| endpoint(reader, node, &fields, url, base));
    let header = header.and_then(|(figure, node)| Some((figure, reader.value(node, header_name)?)));
    UsageConfig { per, endpoint, header }
}

/// `usage` as `check` prints it. Its credentials are left out, so it cannot be pasted back.
pub fn show_usage(usage: &UsageConfig) -> Shown {
    let mut entries = vec![("per", Shown::text(usage.per.name()))];
    if let Some(endpoint) = &usage.endpoint {
        entries.extend(URL_KEY.entries(endpoint));
        entries.extend(ENDPOINT_KEYS.entries(endpoint));
    }
    if let Some(header) = &usage.header {
        entries.extend(HEADER_KEYS.entries(header));
    }
    Shown::Map(entries).inline()
}

/// Refuses `usage` in `defaults` or a route, which have no account of their own at the provider.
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
    let mut endpoint = UsageEndpoint {
        // The stand-in lets the other keys be checked when the URL is wrong.
        url: url.unwrap_or_else(|| base.clone()),
        every: Duration::ZERO,
        figure: Figure::Used,
        pointer: String::new(),
        headers: HeaderMap::new(),
    };
    ENDPOINT_KEYS.set_defaults(&mut endpoint, reader);
    ENDPOINT_KEYS.read(&mut endpoint, reader, fields);
    if let Some(node) = fields.section("headers") {
        endpoint.headers = headers::read(reader, node);
    }
    let (figure, at) = either(reader, fields, ["used", "remaining"]).or_else(|| {
        Some((Figure::Used, reader.require(node, fields, "used", "/data/requests")?))
    })?;
    Some(UsageEndpoint { figure, pointer: reader.value(at, pointer)?, ..endpoint })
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
    match duration_or_zero(text)? {
        every if every < Duration::from_secs(1) => Err(Invalid::new("is below the minimum of 1s")),
        every => Ok(every),
    }
}
