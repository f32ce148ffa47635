//! The routes of the admin API that change something.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::response::Response;
use herdguard_config::nearest;
use herdguard_config::units::parse_amount;
use herdguard_core::policy::{Limits, MAX_UNITS, Money, Quota, Unit};
use herdguard_core::{LimitId, RouteId};
use herdguard_proxy::{OwnAnswer, Settings, Target};
use herdguard_runtime::driver::Guard;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use tracing::info;

use super::wire::{Paused, SetUsed, SpendSet, UsedSet};
use super::{money, status};
use crate::json::json;

const MAX_BODY: usize = 4096;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// The most names that an error lists.
const NAMES_LISTED: usize = 50;

pub enum Action {
    Pause,
    Resume,
    SetUsed(Body),
    SetSpent(Body),
}

/// `name` is as it stood in the path.
pub async fn act(settings: &Settings, name: &str, action: Action) -> Response {
    let name = percent_decode_str(name).decode_utf8_lossy();
    let guard = match action {
        Action::SetSpent(_) => settings.guard(&name),
        _ => settings.target(&name).map(Target::guard),
    };
    let Some(guard) = guard else {
        let message = unknown("upstream", &name, settings.targets().map(|(name, _)| name));
        return OwnAnswer::admin(StatusCode::NOT_FOUND, "unknown-upstream", &name, message)
            .into_response();
    };
    let answer = match action {
        Action::Pause => Ok(set_paused(guard, true).await),
        Action::Resume => Ok(set_paused(guard, false).await),
        Action::SetUsed(body) => set_used(guard, body).await,
        Action::SetSpent(body) => set_spent(guard, body).await,
    };
    answer.unwrap_or_else(|(status, code, message)| {
        OwnAnswer::admin(status, code, &name, message).into_response()
    })
}

async fn set_paused(guard: &Guard, paused: bool) -> Response {
    let store_error = guard.set_paused(paused).await.err().map(|error| error.to_string());
    let (name, stored) = (guard.name().to_owned(), store_error.is_none());
    let status = if stored { StatusCode::OK } else { StatusCode::ACCEPTED };
    json(status, &Paused { name, paused, stored, store_error })
}

type Problem = (StatusCode, &'static str, String);

fn bad_request(message: String) -> Problem {
    (StatusCode::BAD_REQUEST, "bad-request", message)
}

/// `example` is a value of `used`.
async fn read<T: DeserializeOwned>(body: Body, example: &str) -> Result<SetUsed<T>, Problem> {
    let Ok(Ok(body)) = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY)).await else {
        return Err(bad_request("the body broke off, or is over 4KiB".to_owned()));
    };
    serde_json::from_slice(&body).map_err(|error| {
        bad_request(format!("the body must be like {{\"used\": {example}}}: {error}"))
    })
}

async fn set_used(guard: &Guard, body: Body) -> Result<Response, Problem> {
    let change: SetUsed = read(body, "1200").await?;
    if change.used > MAX_UNITS {
        return Err(bad_request(format!("the amount used can be at most {MAX_UNITS}")));
    }
    let (route, quota) = choose(guard, Unit::QuotaUnits, &change)?;
    store(guard, route, quota, change.used).await?;
    let quota = status::quota(guard.policy(), &guard.status().state, route, quota);
    Ok(json(StatusCode::OK, &UsedSet { name: guard.name().to_owned(), quota }))
}

async fn set_spent(guard: &Guard, body: Body) -> Result<Response, Problem> {
    let change: SetUsed<String> = read(body, "\"12.50\"").await?;
    let amount = parse_amount(change.used.trim())
        .map_err(|invalid| bad_request(format!("the amount {}", invalid.problem)))?;
    let currency = guard.policy().currency;
    if amount.currency.is_some_and(|given| given != currency) {
        return Err(bad_request(format!("the amount must be in {currency}")));
    }
    let (route, limit) = choose(guard, Unit::Money, &change)?;
    store(guard, route, limit, amount.billionths).await?;
    let spend = money::limit(guard.policy(), &guard.status().state, route, limit);
    Ok(json(StatusCode::OK, &SpendSet { name: guard.name().to_owned(), spend }))
}

async fn store(guard: &Guard, route: RouteId, limit: &Quota, used: u64) -> Result<(), Problem> {
    guard.set_used(LimitId::of(route, limit), used).await.map_err(|error| {
        let message = format!("the store did not confirm the figure, so try again: {error}");
        (StatusCode::SERVICE_UNAVAILABLE, "store", message)
    })?;
    let on_route =
        guard.policy().route(route).map(|it| format!("/{}", it.name)).unwrap_or_default();
    let used = limit.currency.map_or(used.to_string(), |it| format!("{} {it}", Money::of(used)));
    info!("{}{on_route}: the operator set this {}'s use to {used}", guard.name(), limit.per.name());
    Ok(())
}

/// The limit that `change` means. It never guesses between two.
fn choose<'g, T>(
    guard: &'g Guard,
    unit: Unit,
    change: &SetUsed<T>,
) -> Result<(RouteId, &'g Quota), Problem> {
    let (name, policy) = (guard.name(), guard.policy());
    let (noun, of): (_, fn(&Limits) -> &[Quota]) = match unit {
        Unit::QuotaUnits => ("quota", |limits| &limits.quotas),
        Unit::Money => ("spend limit", |limits| &limits.spend),
    };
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
    let quotas = of(policy.limits_on(id));
    let periods = quotas.iter().map(|quota| quota.per.name()).collect::<Vec<_>>().join(" and per ");
    let missing = |message| (StatusCode::NOT_FOUND, "unknown-quota", message);
    let quota = match (quotas, &change.per) {
        ([], _) => {
            let other = policy.routes.iter().find(|route| !of(&route.limits).is_empty());
            let hint = other.map(|route| format!("; its route `{}` has one", route.name));
            let hint = hint.filter(|_| change.route.is_none()).unwrap_or_default();
            Err(missing(format!("{place} has no {noun} of its own{hint}")))
        }
        ([only], None) => Ok(only),
        (_, None) => Err(bad_request(format!(
            "{place} has {noun}s per {periods}; choose with `per` (`--per`)"
        ))),
        (_, Some(per)) => quotas
            .iter()
            .find(|quota| quota.per.name().eq_ignore_ascii_case(per))
            .ok_or_else(|| missing(format!("{place} has no {noun} per {per}, only per {periods}"))),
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
