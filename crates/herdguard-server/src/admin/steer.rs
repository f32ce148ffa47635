//! The routes of the admin API that change something.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::response::Response;
use herdguard_config::nearest;
use herdguard_core::policy::{MAX_UNITS, Quota, UpstreamPolicy};
use herdguard_core::{LimitId, RouteId};
use herdguard_proxy::{OwnAnswer, Settings, Target};
use http::StatusCode;
use percent_encoding::percent_decode_str;
use tracing::info;

use super::status;
use super::wire::{Paused, SetUsed, UsedSet};
use crate::json::json;

const MAX_BODY: usize = 4096;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// The most names that an error lists.
const NAMES_LISTED: usize = 50;

pub enum Action {
    Pause,
    Resume,
    SetUsed(Body),
}

/// `name` is as it stood in the path.
pub async fn act(settings: &Settings, name: &str, action: Action) -> Response {
    let name = percent_decode_str(name).decode_utf8_lossy();
    let Some(target) = settings.target(&name) else {
        let message = unknown("upstream", &name, settings.targets().map(|(name, _)| name));
        return OwnAnswer::admin(StatusCode::NOT_FOUND, "unknown-upstream", &name, message)
            .into_response();
    };
    match action {
        Action::Pause => set_paused(target, true).await,
        Action::Resume => set_paused(target, false).await,
        Action::SetUsed(body) => match set_used(target, body).await {
            Ok(set) => json(StatusCode::OK, &set),
            Err((status, code, message)) => {
                OwnAnswer::admin(status, code, &name, message).into_response()
            }
        },
    }
}

async fn set_paused(target: &Target, paused: bool) -> Response {
    let store_error = target.guard().set_paused(paused).await.err().map(|error| error.to_string());
    let (name, stored) = (target.guard().name().to_owned(), store_error.is_none());
    let status = if stored { StatusCode::OK } else { StatusCode::ACCEPTED };
    json(status, &Paused { name, paused, stored, store_error })
}

type Problem = (StatusCode, &'static str, String);

fn bad_request(message: String) -> Problem {
    (StatusCode::BAD_REQUEST, "bad-request", message)
}

async fn set_used(target: &Target, body: Body) -> Result<UsedSet, Problem> {
    let Ok(Ok(body)) = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY)).await else {
        return Err(bad_request("the body broke off, or is over 4KiB".to_owned()));
    };
    let change: SetUsed = serde_json::from_slice(&body).map_err(|error| {
        bad_request(format!("the body must be like {{\"used\": 1200}}: {error}"))
    })?;
    if change.used > MAX_UNITS {
        return Err(bad_request(format!("the amount used can be at most {MAX_UNITS}")));
    }
    let (guard, name) = (target.guard(), target.guard().name());
    let (route, quota) = choose(name, guard.policy(), &change)?;
    guard.set_used(LimitId::quota(route, quota.per), change.used).await.map_err(|error| {
        let message = format!("the store did not confirm the figure, so try again: {error}");
        (StatusCode::SERVICE_UNAVAILABLE, "store", message)
    })?;
    let quota = status::quota(guard.policy(), &guard.status().state, route, quota);
    let on_route = quota.route.as_ref().map(|route| format!("/{route}")).unwrap_or_default();
    info!("{name}{on_route}: the operator set this {}'s use to {}", quota.per, change.used);
    Ok(UsedSet { name: name.to_owned(), quota })
}

/// The quota that `change` means. It never guesses between two.
fn choose<'p>(
    name: &str,
    policy: &'p UpstreamPolicy,
    change: &SetUsed,
) -> Result<(RouteId, &'p Quota), Problem> {
    let names = policy.routes.iter().map(|route| route.name.as_str());
    let (id, place) = match &change.route {
        None => (RouteId::NONE, name.to_owned()),
        Some(route) => match policy.routes.iter().find(|each| each.name == *route) {
            Some(found) => (found.id, format!("{name}/{route}")),
            None => {
                return Err((
                    StatusCode::NOT_FOUND,
                    "unknown-route",
                    unknown("route", route, names),
                ));
            }
        },
    };
    let quotas = policy.limits_on(id).quotas.as_slice();
    let periods = quotas.iter().map(|quota| quota.per.name()).collect::<Vec<_>>().join(" and per ");
    let missing = |message| (StatusCode::NOT_FOUND, "unknown-quota", message);
    let quota = match (quotas, &change.per) {
        ([], _) => {
            let other = policy.routes.iter().find(|route| !route.limits.quotas.is_empty());
            let hint = other.map(|route| format!("; its route `{}` has one", route.name));
            let hint = hint.filter(|_| change.route.is_none()).unwrap_or_default();
            Err(missing(format!("{place} has no quota of its own{hint}")))
        }
        ([only], None) => Ok(only),
        (_, None) => {
            Err(bad_request(format!("{place} has quotas per {periods}; choose with `per`")))
        }
        (_, Some(per)) => quotas
            .iter()
            .find(|quota| quota.per.name().eq_ignore_ascii_case(per))
            .ok_or_else(|| missing(format!("{place} has no quota per {per}, only per {periods}"))),
    };
    Ok((id, quota?))
}

fn unknown<'a>(kind: &str, name: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    let listed = names.clone().take(NAMES_LISTED).collect::<Vec<_>>().join(", ");
    match nearest(name, names) {
        Some(near) => format!("there is no {kind} `{name}`; did you mean `{near}`?"),
        None if listed.is_empty() => format!("there is no {kind} `{name}`, nor any other"),
        None => format!("there is no {kind} `{name}`; the names are {listed}"),
    }
}
