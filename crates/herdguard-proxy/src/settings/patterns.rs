//! Finding the upstream whose `hosts` match a host best.

use herdguard_config::{Config, HostPattern};

/// Each pattern with its upstream's name, the most specific first.
#[derive(Default)]
pub struct Patterns(Vec<(HostPattern, String)>);

impl Patterns {
    pub fn new(config: &Config) -> Self {
        let mut all = Vec::new();
        for upstream in &config.upstreams {
            let patterns = upstream.hosts.iter().flat_map(|hosts| &hosts.patterns);
            all.extend(patterns.map(|pattern| (pattern.clone(), upstream.name.clone())));
        }
        all.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.specificity()));
        Self(all)
    }

    pub fn all(&self) -> impl Iterator<Item = &HostPattern> {
        self.0.iter().map(|(pattern, _)| pattern)
    }

    pub fn of<'a>(&'a self, upstream: &'a str) -> impl Iterator<Item = &'a HostPattern> {
        self.0.iter().filter(move |(_, name)| name == upstream).map(|(pattern, _)| pattern)
    }

    pub fn upstream_for(&self, host: &str) -> Option<&str> {
        self.0.iter().find(|(pattern, _)| pattern.matches(host)).map(|(_, name)| name.as_str())
    }
}
