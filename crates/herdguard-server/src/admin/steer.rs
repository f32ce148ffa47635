//! The routes of the admin API that change something.

use axum::body::Body;
use axum::response::Response;
use herdguard_config::units::parse_amount;
use herdguard_core::policy::{Limits, MAX_UNITS, Money, Quota, Unit};
use herdguard_core::{LimitId, RouteId};
use herdguard_proxy::Target;
use herdguard_runtime::driver::Guard;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use tracing::info;

use super::problem::{self, Problem, bad_request, find_route, read_json, unknown_upstream};
use super::wire::{Paused, SetUsed, SpendSet, UsedSet};
use super::{money, status};
use crate::json::json;
use crate::shared::Shared;

pub enum Action {
    Pause,
    Resume,
    SetUsed(Body),
    SetSpent(Body),
}

/// `name` is as it stood in the path.
pub async fn act(shared: &Shared, name: &str, action: Action) -> Response {
    let settings = &shared.settings.load_full();
    let name = percent_decode_str(name).decode_utf8_lossy();
    let guard = match action {
        Action::SetSpent(_) => settings.guard(&name),
        _ => settings.target(&name).map(Target::guard),
    };
    let Some(guard) = guard else {
        return problem::answer(&name, Err(unknown_upstream(settings, &name)));
    };
    let answer = match action {
        Action::Pause => Ok(set_paused(guard, true).await),
        Action::Resume => Ok(set_paused(guard, false).await),
        Action::SetUsed(body) => set_used(shared, guard, body).await,
        Action::SetSpent(body) => set_spent(shared, guard, body).await,
    };
    problem::answer(&name, answer)
}

async fn set_paused(guard: &Guard, paused: bool) -> Response {
    let store_error = guard.set_paused(paused).await.err().map(|error| error.to_string());
    let (name, stored) = (guard.name().to_owned(), store_error.is_none());
    let status = if stored { StatusCode::OK } else { StatusCode::ACCEPTED };
    json(status, &Paused { name, paused, stored, store_error })
}

async fn set_used(shared: &Shared, guard: &Guard, body: Body) -> Result<Response, Problem> {
    let change: SetUsed = read_json(body, r#"{"used": 1200}"#).await?;
    if change.used > MAX_UNITS {
        return Err(bad_request(format!("the amount used can be at most {MAX_UNITS}")));
    }
    let (route, quota) = choose(guard, Unit::QuotaUnits, &change)?;
    store(shared, guard, route, quota, change.used).await?;
    let quota = status::quota(guard.policy(), &guard.status().state, route, quota);
    Ok(json(StatusCode::OK, &UsedSet { name: guard.name().to_owned(), quota }))
}

async fn set_spent(shared: &Shared, guard: &Guard, body: Body) -> Result<Response, Problem> {
    let change: SetUsed<String> = read_json(body, r#"{"used": "12.50"}"#).await?;
    let amount = parse_amount(change.used.trim())
        .map_err(|invalid| bad_request(format!("the amount {}", invalid.problem)))?;
    let currency = guard.policy().currency;
    if amount.currency.is_some_and(|given| given != currency) {
        return Err(bad_request(format!("the amount must be in {currency}")));
    }
    let (route, limit) = choose(guard, Unit::Money, &change)?;
    store(shared, guard, route, limit, amount.billionths).await?;
    let spend = money::limit(guard.policy(), &guard.status().state, route, limit);
    Ok(json(StatusCode::OK, &SpendSet { name: guard.name().to_owned(), spend }))
}

async fn store(
    shared: &Shared,
    guard: &Guard,
    route: RouteId,
    limit: &Quota,
    used: u64,
) -> Result<(), Problem> {
    guard.set_used(LimitId::of(route, limit), used).await.map_err(|error| {
        let message = format!("the store did not confirm the figure, so try again: {error}");
        (StatusCode::SERVICE_UNAVAILABLE, "store", message)
    })?;
    shared.corrected.lock().push((guard.name().to_owned(), LimitId::of(route, limit)));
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
    let (id, place) = match &change.route {
        None => (RouteId::NONE, name.to_owned()),
        Some(route) => (find_route(policy, route)?.id, format!("{name}/{route}")),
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
