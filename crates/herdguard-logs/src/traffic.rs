//! The traffic to each API in a log, for `suggest`.

use std::collections::BTreeMap;
use std::io;

use herdguard_core::policy::Currency;
use herdguard_core::suggest::Traffic;

use crate::SECOND;
use crate::calls::{self, Call};
use crate::charge::Charge;
use crate::parse::Outcome;
use crate::read::{Log, OTHERS};

/// The calls to any further hosts are only counted.
const MAX_APIS: usize = 1000;

#[derive(Default)]
pub struct Survey {
    pub apis: Vec<Api>,
    /// The calls that are in none of those.
    pub left_out: u64,
    pub warnings: Vec<String>,
}

/// With neither a name nor a URL, it stands for all the calls in a log that names no API.
#[derive(Default)]
pub struct Api {
    /// As the guard's own log gives it.
    pub name: Option<String>,
    pub url: Option<String>,
    pub currency: Option<Currency>,
    /// Connections whose requests could not be seen. They are among the calls.
    pub tunnels: u64,
    /// The calls that were a failed request, sent again.
    pub repeats: u64,
    pub has_tokens: bool,
    pub has_agent_loop: bool,
    pub traffic: Traffic,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Upstream(u8),
    Url(String),
    Unnamed,
}

fn place(call: &Call<'_>) -> Place {
    let record = &call.record;
    if record.upstream > 0 {
        return Place::Upstream(record.upstream);
    }
    let host = call.host_name();
    if host.is_empty() {
        return Place::Unnamed;
    }
    let (scheme, port) =
        if record.facts.is_plain_http { ("http", ":80") } else { ("https", ":443") };
    let host = String::from_utf8_lossy(host).to_ascii_lowercase();
    Place::Url(format!("{scheme}://{}", host.strip_suffix(port).unwrap_or(&host)))
}

pub(crate) fn survey(log: &Log, range: (i64, i64)) -> io::Result<Survey> {
    let (mut apis, mut left_out) = (BTreeMap::<Place, Api>::new(), 0);
    calls::play(log, range, |call| {
        let place = place(call);
        // A URL with neither a method nor a result may be only a link that the program mentions.
        let is_mention = call.record.key.starts_with(b" ")
            && call.record.facts.outcome == Outcome::Unstated
            && !call.record.facts.retry;
        if call.echo || is_mention {
            return;
        }
        if apis.len() >= MAX_APIS && !apis.contains_key(&place) {
            left_out += 1;
            return;
        }
        let api = apis.entry(place).or_default();
        api.repeats += u64::from(call.repeat);
        let charge = Charge::unpack(call.record.charge);
        api.has_tokens |= charge.is_some_and(|it| it.input_tokens > 0 || it.output_tokens > 0);
        api.has_agent_loop |= charge.is_some_and(|it| !it.tools.is_empty());
        let cost = charge.and_then(|charge| charge.cost);
        api.currency = cost.map(|(_, currency)| currency).or(api.currency);
        api.tunnels += u64::from(call.record.key.starts_with(b"CONNECT "));
        let second = (call.record.at / SECOND).try_into().unwrap_or(0);
        api.traffic.add(second, 1, cost.map_or(0, |(cost, _)| cost));
    })?;

    let names_some = apis.keys().any(|place| *place != Place::Unnamed);
    let mut survey = Survey { apis: Vec::new(), left_out, warnings: log.warnings.clone() };
    survey.warnings.extend(log.unread.iter().filter(|it| !log.warnings.contains(it)).cloned());
    for (place, api) in apis {
        let (name, url) = match place {
            Place::Upstream(number) => {
                let name = log.upstreams.get(usize::from(number)).filter(|name| *name != OTHERS);
                (name.cloned(), name.and_then(|name| log.upstream_urls.get(name)).cloned())
            }
            Place::Url(url) => (None, Some(url)),
            Place::Unnamed => (None, None),
        };
        if names_some && name.is_none() && url.is_none() {
            survey.left_out += api.traffic.suggest().calls;
        } else {
            survey.apis.push(Api { name, url, ..api });
        }
    }
    Ok(survey)
}
