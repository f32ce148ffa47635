//! `POST /api/pause` and `POST /api/resume`, for a caller, a tenant, a job or a route.
//!
//! They are not a body on the upstream's own routes, which an older guard would ignore. It would
//! then pause every call.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use herdguard_core::{Pause, PauseTarget};
use herdguard_proxy::Settings;
use herdguard_runtime::driver::{Guard, Name};
use herdguard_runtime::store::StoreError;
use http::StatusCode;
use tracing::info;

use super::problem::{self, Problem, bad_request, find_guards, find_route, read_json};
use super::wire::{self, PauseSet, SetPause};
use crate::json::json;
use crate::pauses::{self, holding};

pub async fn act(settings: &Settings, body: Body, is_paused: bool) -> Response {
    match read_json::<SetPause>(body, r#"{"caller": "batch"}"#).await {
        Ok(request) => {
            let upstream = request.upstream.as_deref().unwrap_or_default();
            problem::answer(upstream, set(settings, &request, is_paused).await)
        }
        Err(problem) => problem::answer("", Err(problem)),
    }
}

async fn set(
    settings: &Settings,
    request: &SetPause,
    is_paused: bool,
) -> Result<Response, Problem> {
    let (target, upstream) = (target_of(request)?, request.upstream.as_deref());
    if is_paused && request.caller.as_deref() == Some("default") {
        let problem = "`default` is not a caller, but the settings of those that are unnamed or not \
                       listed; pause one by its name, or set `callers.default.upstreams: []` and reload";
        return Err(bad_request(problem.to_owned()));
    }
    let guards = find_guards(settings, upstream)?;
    let before = guards.iter().find_map(|guard| holding(guard, &target));
    if let PauseTarget::Route(route) = &target {
        let guard = guards.first().filter(|_| upstream.is_some());
        let guard = guard.ok_or_else(|| bad_request("a route needs its upstream".to_owned()))?;
        // A route that a reload has removed can still be resumed.
        if is_paused || before.is_none() {
            find_route(guard.policy(), route)?;
        }
    }

    let was_everywhere = before.as_ref().is_some_and(|pause| pause.is_everywhere);
    let is_everywhere = upstream.is_none() || (is_paused && was_everywhere);
    let pause = Pause { target: target.clone(), is_paused, is_everywhere };
    let mut changes: Vec<_> = guards.iter().map(|&it| (Arc::clone(it), pause.clone())).collect();
    if let Some(resumed) = upstream.filter(|_| was_everywhere && !is_paused) {
        changes.extend(narrowed(settings, &target, resumed));
    }
    let errors = pauses::apply(changes).await;
    if let Some(error) = errors.iter().find(|error| matches!(error, StoreError::Refused(_))) {
        return Err((StatusCode::CONFLICT, "too-many-pauses", error.to_string()));
    }

    let verb = if is_paused { "paused" } else { "resumed" };
    info!("{}: the operator {verb} {target}", upstream.unwrap_or("all upstreams"));
    let answer = PauseSet {
        pause: wire::Pause::new(&target, upstream),
        paused: is_paused,
        was_paused: before.is_some(),
        stored: errors.is_empty(),
        store_error: errors.first().map(ToString::to_string),
    };
    Ok(json(if answer.stored { StatusCode::OK } else { StatusCode::ACCEPTED }, &answer))
}

/// Turns a pause on all upstreams into one on each of the others. Left as it was, it would come
/// back to the resumed upstream once that had forgotten its record.
fn narrowed(settings: &Settings, target: &PauseTarget, resumed: &str) -> Vec<(Arc<Guard>, Pause)> {
    let others = settings.targets().filter(|(name, _)| *name != resumed);
    let narrow = |guard: &Arc<Guard>| {
        Some((Arc::clone(guard), Pause { is_everywhere: false, ..holding(guard, target)? }))
    };
    others.filter_map(|(_, other)| narrow(other.guard())).collect()
}

fn target_of(request: &SetPause) -> Result<PauseTarget, Problem> {
    let name = |kind: &str, text: &str| match Name::new(text.as_bytes()) {
        Ok(name) => Ok(name.to_string()),
        Err(bad) => Err(bad_request(format!("the {kind}'s name {bad}"))),
    };
    match (&request.caller, &request.tenant, &request.job, &request.route) {
        (Some(text), None, None, None) => name("caller", text).map(PauseTarget::Caller),
        (None, Some(text), None, None) => name("tenant", text).map(PauseTarget::Tenant),
        (None, None, Some(text), None) => name("job", text).map(PauseTarget::Job),
        (None, None, None, Some(text)) => Ok(PauseTarget::Route(text.clone())),
        _ => Err(bad_request("give exactly one of caller, tenant, job and route".to_owned())),
    }
}
