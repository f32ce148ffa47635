//! What `run` says once its command has ended.

use std::io::{self, Write};

use herdguard_server::Tally;
use herdguard_server::wire::Status;

use crate::output::{counted, money, with_commas};
use crate::{observed, receipt};

const NO_CALL: &str = "\
warning: no call to an upstream came through herdguard. If the command made any, likely causes are:
  - Node's fetch ignores the proxy variables before 22.21 (so in Node 20); use undici's EnvHttpProxyAgent
  - aiohttp ignores them without trust_env=True
  - Stripe's Python SDK ignores the CA variables; set stripe.ca_bundle_path to $SSL_CERT_FILE
  - Stripe's Node SDK ignores the proxy variables; pass it httpAgent: https.globalAgent
  - urllib3 ignores them without a ProxyManager, and httplib2 unless PySocks is installed
  - Go never uses a proxy for localhost
  - the host or port that it calls is not the one in the upstream's URL";

/// A line for each upstream that was called, and then what the calls cost. `lists_hosts` is for the
/// hosts that are not upstreams.
pub fn write(
    out: &mut dyn Write,
    tallies: &[Tally],
    status: &Status,
    lists_hosts: bool,
) -> io::Result<()> {
    let hosts = if lists_hosts { &status.unguarded_hosts[..] } else { &[] };
    if tallies.iter().all(|tally| tally.calls == 0) && hosts.is_empty() {
        return writeln!(out, "{NO_CALL}");
    }
    for tally in tallies.iter().filter(|tally| tally.calls > 0) {
        let upstream =
            status.upstreams.iter().find(|it| it.name == tally.upstream && it.has_observed());
        let observed = upstream.map(|it| format!("; {}", observed::would_have(&it.observed)));
        writeln!(out, "{}{}", line(tally), observed.unwrap_or_default())?;
    }
    observed::write_hosts(out, "", hosts)?;
    receipt::write(out, "", status)?;
    for cap in status.spend.iter().filter(|limit| limit.per == "run") {
        let used = cap.used.as_deref().unwrap_or("0");
        writeln!(out, "herdguard: spent {used} of {} {}", cap.limit, cap.currency)?;
    }
    Ok(())
}

fn line(tally: &Tally) -> String {
    let mut refused = format!("{} refused", with_commas(tally.refusals.values().sum()));
    if !tally.refusals.is_empty() {
        let each =
            tally.refusals.iter().map(|(code, &count)| format!("{code} {}", with_commas(count)));
        refused += &format!(" ({})", each.collect::<Vec<_>>().join(", "));
    }
    let mut parts = vec![
        counted(tally.calls, "call", "calls"),
        counted(tally.retries, "retry", "retries"),
        refused,
    ];
    parts.extend(tally.units.map(|units| counted(units, "quota unit", "quota units")));
    for (currency, amount) in &tally.cost {
        parts.push(format!("cost {}", money(&amount.to_string(), currency.as_deref())));
    }
    format!("herdguard: {}: {}", tally.upstream, parts.join(", "))
}
