//! The operator's pauses of a caller, a tenant, a job or a route, over several upstreams.
//!
//! Each upstream keeps its own record of a pause, so one that holds everywhere has a copy on each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use herdguard_core::{Pause, PauseTarget};
use herdguard_runtime::driver::Guard;
use herdguard_runtime::store::StoreError;
use tokio::task::JoinSet;
use tracing::warn;

/// What is paused, each with its upstream, or with `None` if it is paused on all.
pub fn in_force<'g>(guards: &[&'g Arc<Guard>]) -> Vec<(PauseTarget, Option<&'g str>)> {
    let mut by_target: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for guard in guards {
        for pause in guard.pauses().into_iter().filter(|pause| pause.is_paused) {
            by_target.entry(pause.target).or_default().push((guard.name(), pause.is_everywhere));
        }
    }
    let mut all = Vec::new();
    for (target, places) in by_target {
        if places.iter().filter(|(_, is_everywhere)| *is_everywhere).count() == guards.len() {
            all.push((target, None));
        } else {
            all.extend(places.into_iter().map(|(name, _)| (target.clone(), Some(name))));
        }
    }
    all
}

/// The guard's record, if the target is paused there.
pub fn holding(guard: &Guard, target: &PauseTarget) -> Option<Pause> {
    guard.pauses().into_iter().find(|pause| pause.is_paused && pause.target == *target)
}

/// All at once, so that a store which is down costs one wait and not one for each.
pub async fn apply(changes: Vec<(Arc<Guard>, Pause)>) -> Vec<StoreError> {
    let setting: JoinSet<_> = changes
        .into_iter()
        .map(|(guard, pause)| async move { guard.set_pause(pause).await })
        .collect();
    setting.join_all().await.into_iter().filter_map(Result::err).collect()
}

/// Puts the pauses that hold everywhere on guards that have just read their state from the store.
pub async fn extend_to(started: &[Arc<Guard>], running: &[Arc<Guard>]) {
    let is_first_start = running.is_empty();
    let sources = if is_first_start { started } else { running };
    let records = sources.iter().flat_map(|guard| guard.pauses());
    let everywhere = records.filter(|pause| pause.is_paused && pause.is_everywhere);
    let targets: BTreeSet<_> = everywhere.map(|pause| pause.target).collect();
    let mut changes = Vec::new();
    for guard in started {
        // An upstream that a reload brings back has older records than those that kept running.
        // At a start there is no telling which are the older, so each keeps its own.
        let own = guard.pauses().into_iter();
        let own = own.filter(|it| is_first_start || (it.is_paused && it.is_everywhere));
        let settled: BTreeSet<_> = own.map(|pause| pause.target).collect();
        for target in targets.difference(&settled) {
            let pause = Pause { target: target.clone(), is_paused: true, is_everywhere: true };
            changes.push((Arc::clone(guard), pause));
        }
    }
    // A store that is down has been reported, and is given the pauses when it is back.
    let errors = apply(changes).await;
    if let Some(error) = errors.iter().find(|error| matches!(error, StoreError::Refused(_))) {
        warn!("a pause that holds on all upstreams was left off a new one: {error}");
    }
}
