//! Lists of hosts in the manner of `NO_PROXY`, which has no standard.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::net::Origin;

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).map(str::trim).filter(|entry| !entry.is_empty())
}

/// The name or address in lower case, and the port if there is one.
fn split(entry: &str) -> (String, Option<u16>) {
    let with_port =
        entry.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    let with_port = with_port.and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    let (host, port) = with_port.unwrap_or((entry, None));
    (Origin::new(host.trim_start_matches(['*', '.']), 0).host, port)
}

fn names(name: &str, host: &str) -> bool {
    match (name.parse::<IpNet>(), host.parse::<IpAddr>()) {
        _ if name.is_empty() => true,
        (Ok(network), Ok(address)) => network.contains(&address),
        (_, Ok(address)) => name.parse() == Ok(address),
        _ => host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
    }
}

/// Whether the list has `*`, the host, a domain above it or a network around it.
pub fn covers(list: &str, origin: &Origin) -> bool {
    let covers = |(name, port): (String, Option<u16>)| {
        names(&name, &origin.host) && port.is_none_or(|port| port == origin.port)
    };
    entries(list).map(split).any(covers)
}

/// The list less every entry by which some client would go round the guard to one of the hosts.
/// Some match any ending of a name, some ignore the port, and some take all of loopback as one.
///
/// A host may be a pattern. `*` removes only the entry `*`: the others mostly name private hosts,
/// which it could not reach.
pub fn without(list: &str, hosts: &[String]) -> String {
    let is_loopback =
        |name: &str| name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let is_harmless = |entry: &&str| {
        let (name, _) = split(entry);
        !hosts.iter().any(|host| {
            let is_below = host.strip_prefix("*.").is_some_and(|domain| names(domain, &name));
            is_below
                || names(&name, host)
                || host.ends_with(&name)
                || (is_loopback(&name) && is_loopback(host))
        })
    };
    entries(list).filter(is_harmless).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_subdomains_its_network_and_only_its_port() {
        for (list, host, expected) in [
            ("*", "192.0.2.1", true),
            ("a.example, *.Corp", "git.corp", true),
            (".corp", "corp", true),
            ("corp", "megacorp", false),
            ("192.0.2.0/24", "192.0.2.1", true),
            ("2.1", "192.0.2.1", false),
            ("::1", "::1", true),
            ("[::1]:443", "::1", true),
            ("corp:80", "corp", false),
            ("", "corp", false),
        ] {
            assert_eq!(covers(list, &Origin::new(host, 443)), expected, "{list} and {host}");
        }
    }

    #[test]
    fn a_pattern_removes_the_entries_above_and_below_it() {
        let list = "*,.example,a.shop.example,myshop.example,localhost";
        assert_eq!(without(list, &["*.shop.example".to_owned()]), "myshop.example,localhost");
        assert_eq!(without(list, &["*".to_owned()]), list[2..]);
    }

    #[test]
    fn only_entries_that_could_bypass_an_upstream_are_removed() {
        let hosts = ["api.courier.example".to_owned(), "127.0.0.1".to_owned()];
        let list = "*,.example,ier.example:1,localhost,127.0.0.0/8, db.corp,10.0.0.0/8";
        assert_eq!(without(list, &hosts), "db.corp,10.0.0.0/8");
    }
}
