//! The guard's settings for a run: the defaults, the scenario's `spend`, or one upstream of a configuration.

use std::sync::Arc;

use herdguard_config::{self as config, Location, Overrides, UpstreamConfig};
use herdguard_core::policy::Mode;
use herdguard_sim::{Guard, Policy};

use super::file::NamedScenario;
use super::{Args, money};
use crate::output::with_commas;
use crate::settings::reported;

/// Every instance exchanges with the ledger, and each exchange looks at every instance.
const MAX_SHARED_WORK: u64 = 100_000_000;

/// The settings and a phrase that names them, or `None` once their mistakes have been shown.
pub fn load(args: &Args, named: &NamedScenario) -> Result<Option<(Guard, String)>, String> {
    let scenario = &named.scenario;
    let is_played = args.policy.is_empty() || args.policy.contains(&Policy::Guard.name().into());
    let checked = |guard: Guard, settings: String| {
        if is_played {
            money::check(&guard.policy, scenario)?;
        }
        Ok(Some((guard, settings)))
    };
    let Some(path) = &args.config else {
        return match named.spend.clone() {
            Some((spend, policy)) => {
                checked(Guard { policy, ..Guard::default() }, format!("spend {spend}"))
            }
            None => checked(Guard::default(), "default settings".to_owned()),
        };
    };
    let loaded = config::load(Some(path), &Overrides::default(), &config::process_env);
    let Some(config) = reported(loaded) else { return Ok(None) };
    let upstream = choose(&config.upstreams, args.upstream.as_deref())?;

    let shared = matches!(config.store, Location::Redis(_));
    let work = u64::from(scenario.instances).pow(2) * scenario.duration.as_secs();
    if shared && is_played && work > MAX_SHARED_WORK {
        let [work, max] = [work, MAX_SHARED_WORK].map(with_commas);
        return Err(format!(
            "with a shared store, instances² × seconds may be at most {max}, and this run has \
             {work}; lower `instances` or `duration`"
        ));
    }
    let store = if shared { ", with a shared store" } else { "" };
    let (mut policy, thresholds) = (upstream.policy.clone(), upstream.thresholds.clone());
    // Observing would only repeat the run with no guard.
    Arc::make_mut(&mut policy).set_mode(Mode::Enforce);
    money::add_totals(Arc::make_mut(&mut policy), &config.spend)?;
    let settings = format!("the settings of {}{store}", upstream.name);
    checked(Guard { policy, thresholds, shared }, settings)
}

fn choose<'a>(all: &'a [UpstreamConfig], name: Option<&str>) -> Result<&'a UpstreamConfig, String> {
    let names = || all.iter().map(|upstream| upstream.name.as_str());
    let listed = names().collect::<Vec<_>>().join(", ");
    match (name, all) {
        (None, [only]) => Ok(only),
        (_, []) => Err("the configuration has no upstream".to_owned()),
        (None, _) => Err(format!("choose an upstream with --upstream: {listed}")),
        (Some(name), _) => all.iter().find(|upstream| upstream.name == name).ok_or_else(|| {
            let help = match config::nearest(name, names()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("it has {listed}"),
            };
            format!("the configuration has no upstream `{name}`; {help}")
        }),
    }
}
