//! What observe mode and the forward proxy have seen, in the form of the admin API.

use std::cmp::Reverse;

use herdguard_config::{Spelled, UnknownHosts};
use herdguard_core::RouteId;
use herdguard_core::policy::UpstreamPolicy;
use jiff::Timestamp;

use super::wire;
use crate::counters::Counters;
use crate::labels::REASONS;
use crate::shared::Shared;
use crate::unguarded::Unguarded;

/// For one route, or with `None` for the whole upstream.
pub fn observed(
    policy: &UpstreamPolicy,
    counters: &Counters,
    route: Option<RouteId>,
) -> wire::Observed {
    let ids = || policy.route_ids().filter(|&id| route.is_none_or(|route| route == id));
    let counters: Vec<_> = ids().filter_map(|id| counters.route(id)).collect();
    let of_reason =
        |place: usize| counters.iter().map(|it| it.would_refuse[place].get()).sum::<u64>();
    let reasons = REASONS.into_iter().enumerate().map(|(place, code)| (code, of_reason(place)));
    let reasons =
        reasons.filter(|&(_, count)| count > 0).map(|(code, count)| (code.to_owned(), count));
    wire::Observed {
        mode: policy.calls_on(route.unwrap_or(RouteId::NONE)).mode.spelling().to_owned(),
        would_refuse: (0..REASONS.len()).map(of_reason).sum(),
        would_refuse_reasons: reasons.collect(),
        would_time_out: counters.iter().map(|it| it.would_time_out.get()).sum(),
    }
}

/// The most called first.
pub fn unguarded_hosts(unguarded: &Unguarded) -> Vec<wire::UnguardedHost> {
    let mut hosts = unguarded.map(|url, host| {
        let caller = |(name, &calls): (&String, _)| wire::HostCaller { name: name.clone(), calls };
        let mut callers: Vec<_> = host.callers.iter().map(caller).collect();
        callers.sort_by_key(|caller| Reverse(caller.calls));
        let last_seen = Timestamp::from_second(host.last_seen.try_into().unwrap_or(0));
        wire::UnguardedHost {
            host: url.split_once("://").map_or(url, |(_, host)| host).to_owned(),
            url: url.to_owned(),
            calls: host.requests,
            tunnels: host.tunnels,
            callers,
            last_seen: last_seen.unwrap_or_default().to_string(),
        }
    });
    hosts.sort_by_key(|host| Reverse(host.calls + host.tunnels));
    hosts
}

pub fn suggestions(shared: &Shared) -> wire::Suggestions {
    shared.sample_traffic();
    let settings = shared.settings.load();
    let upstreams = settings.targets().map(|(name, target)| {
        let (policy, counters) =
            (target.guard().policy(), shared.counts.of(name).unwrap_or_default());
        wire::Api {
            name: Some(name.to_owned()),
            url: Some(target.display_url.clone()),
            many_hosts: policy.has_many_hosts,
            profile: Some(policy.calls.profile.name.to_owned()),
            currency: Some(policy.currency.to_string()),
            tunnels: counters.sum(|it| &it.tunnels),
            repeats: counters.sum(|it| &it.repeats),
            has_tokens: shared.costs.of(name).by_route.values().any(|sum| sum.tokens.total() > 0),
            has_agent_loop: counters.sum(|it| &it.agent_loops) > 0,
            limits: shared.traffic.suggest(name),
        }
    });
    let hosts = shared.unguarded.map(|url, host| wire::Api {
        url: Some(url.to_owned()),
        tunnels: host.tunnels,
        limits: host.suggest(),
        ..wire::Api::default()
    });
    let fleet_size = settings.guards().map(|guard| guard.status().state.fleet_size).max();
    wire::Suggestions {
        fleet_size: fleet_size.unwrap_or(1),
        intercepts: settings.authority.certificate.is_some(),
        tunnels_unknown_hosts: settings.unknown_hosts == UnknownHosts::Tunnel,
        apis: upstreams.chain(hosts).collect(),
    }
}
