//! The hosts that callers reach through the forward proxy, and that are not upstreams.

use std::collections::BTreeMap;

use herdguard_config::Config;
use herdguard_core::suggest::{Suggestion, Traffic};
use herdguard_proxy::{UnguardedCall, UnguardedObserver};
use parking_lot::Mutex;
use url::Url;

use crate::traffic::this_second;

/// Callers choose the hosts and their own names. Past these, the least called makes way.
const MAX_HOSTS: usize = 500;
const MAX_CALLERS: usize = 10;

/// By URL.
#[derive(Default)]
pub struct Unguarded(Mutex<BTreeMap<String, Box<Host>>>);

#[derive(Default)]
pub struct Host {
    /// The requests that were seen, which leaves out those within tunnels.
    pub requests: u64,
    pub tunnels: u64,
    /// Their requests and tunnels together.
    pub callers: BTreeMap<String, u64>,
    /// In seconds since 1970.
    pub last_seen: u64,
    traffic: Traffic,
}

impl Host {
    pub fn suggest(&self) -> Suggestion {
        self.traffic.suggest()
    }
}

fn entry<V: Default>(
    map: &mut BTreeMap<String, V>,
    key: String,
    most: usize,
    calls: impl Fn(&V) -> u64,
) -> &mut V {
    if map.len() >= most
        && !map.contains_key(&key)
        && let Some(least) = map.iter().min_by_key(|(_, it)| calls(it)).map(|(key, _)| key.clone())
    {
        map.remove(&least);
    }
    map.entry(key).or_default()
}

impl UnguardedObserver for Unguarded {
    fn on_call(&self, call: &UnguardedCall<'_>) {
        let (url, sender, second) = (call.url.to_owned(), call.from.sender(), this_second());
        let mut hosts = self.0.lock();
        let host = entry(&mut hosts, url, MAX_HOSTS, |it| it.requests + it.tunnels);
        host.last_seen = second;
        if let Some(sender) = sender {
            *entry(&mut host.callers, sender, MAX_CALLERS, |&calls| calls) += 1;
        }
        if call.is_tunnel {
            host.tunnels += 1;
        } else {
            host.requests += 1;
            host.traffic.add(second, 1, 0);
        }
    }
}

impl Unguarded {
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// In the order of their URLs.
    pub fn map<T>(&self, read: impl Fn(&str, &Host) -> T) -> Vec<T> {
        self.0.lock().iter().map(|(url, host)| read(url, host)).collect()
    }

    /// A reload may have made upstreams of some.
    pub fn forget_guarded(&self, config: &Config) {
        let place = |url: &Url| (url.host_str().map(str::to_owned), url.port_or_known_default());
        let is_guarded = |url: Url| {
            config.upstreams.iter().any(|upstream| match &upstream.hosts {
                Some(hosts) => {
                    hosts.patterns.iter().any(|it| it.matches(url.host_str().unwrap_or("")))
                }
                None => place(&upstream.url) == place(&url),
            })
        };
        self.0.lock().retain(|url, _| !url.parse().is_ok_and(is_guarded));
    }
}
