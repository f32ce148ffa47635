//! `alerts.pagerduty`.

use http::HeaderMap;
use url::Url;

use crate::address::hook_url;
use crate::key::{Section, Shape};
use crate::kind::choice;
use crate::reader::Reader;
use crate::spelling::{Spelled, parse_choice};
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;
use crate::{Hook, PagerDuty, Secret, Severity};

pub(super) const SECTION: Section = Section {
    name: "pagerduty",
    place: "in `pagerduty`",
    example: "pagerduty: {routing_key: \"${PAGERDUTY_KEY}\"}",
    keys: &[&KEYS],
    required: &["routing_key"],
    ..Section::MAPPING_OR_VALUE
};

const KEYS: Table<()> = keys! {
    /// The key of an Events API v2 integration
    "routing_key": Shape::Text;
    /// The severity of every alert; `error` by default
    "severity": choice::<Severity>().shape;
    /// Another Events API server, such as https://events.eu.pagerduty.com
    "api_url": Shape::Text;
};

const API_URL: &str = "https://events.pagerduty.com";
const PATH: &str = "/v2/enqueue";

impl Spelled for Severity {
    const ALL: &'static [Self] = &[Self::Critical, Self::Error, Self::Warning, Self::Info];

    fn spelling(self) -> &'static str {
        self.name()
    }
}

pub(super) fn read(reader: &mut Reader, node: &Node) -> Option<PagerDuty> {
    let (mut url, mut severity) = (Url::parse(API_URL).ok()?, Severity::Error);
    let key = if node.written().is_some() {
        node
    } else {
        let fields = reader.mapping(node, &SECTION);
        reader.set(&mut url, fields.get("api_url"), hook_url);
        reader.set(&mut severity, fields.get("severity"), parse_choice);
        reader.require(node, &fields, "routing_key", "\"${PAGERDUTY_KEY}\"")?
    };
    let base = url.path().trim_end_matches('/').trim_end_matches(PATH);
    url.set_path(&format!("{base}{PATH}"));
    let hook = Hook { url, headers: HeaderMap::new() };
    Some(PagerDuty { hook, routing_key: reader.value(key, routing_key)?, severity })
}

fn routing_key(text: &str) -> Result<Secret, Invalid> {
    if text.chars().all(|c| c.is_ascii_graphic() && c != '/') {
        return Ok(Secret::new(text));
    }
    Err(Invalid::new("is not a routing key")
        .help("copy the Integration Key of an Events API v2 integration; a URL goes in `api_url`"))
}
