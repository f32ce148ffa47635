//! The JSON that the page polls. It is internal to the page, whose types are in `web/src/api.js`.
//! Times are in Unix seconds, as the charts take them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use herdguard_core::policy::{Unit, UpstreamPolicy};
use herdguard_core::{LimitId, Time, Usage};
use herdguard_proxy::OwnAnswer;
use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::Dashboard;
use super::assets::CHARTS_PROBLEM;
use super::burn::Burns;
use super::traffic::{Counts, KEPT, second_of};
use crate::shared::Shared;

type PageState = State<(Arc<Dashboard>, Arc<Shared>)>;

const MINUTE: Duration = Duration::from_secs(60);

fn wall_clock() -> f64 {
    Timestamp::now().as_duration().as_secs_f64()
}

/// Money is given in whole units of its currency. The limits over all upstreams have no `policy`.
fn burns(burns: &Burns, limits: &[(LimitId, Usage)], policy: Option<&UpstreamPolicy>) -> Value {
    let each = limits.iter().filter_map(|(id, usage)| {
        let (kind, scale) = match id.unit {
            Unit::QuotaUnits => ("quota", 1.0),
            Unit::Money => ("spend", 1e9),
        };
        let samples = burns.samples(*id)?.iter().map(|&(at, used)| (at, used as f64 / scale));
        Some(json!({
            "samples": samples.collect::<Vec<_>>(),
            "kind": kind,
            "route": policy.and_then(|policy| policy.route(id.route())).map(|route| &route.name),
            "per": id.per.name(),
            "start": usage.period.start.as_second(),
            "end": usage.period.end.as_second(),
            "since": usage.since.max(usage.period.start).as_second(),
            "at": usage.at.as_second(),
        }))
    });
    each.collect()
}

/// The last minute of each upstream that has ever been called, and the limits over all of them.
pub async fn overview(State((dashboard, shared)): PageState) -> Json<Value> {
    let settings = shared.settings.load();
    let minutes = settings.targets().filter_map(|(name, target)| {
        let history = dashboard.history(name)?;
        let records = history.records.lock();
        let now = target.guard().now();
        let Counts { offered, sent, refused } =
            records.called.then(|| records.traffic.total(now, MINUTE.as_secs()))?;
        let recent = records.last_refused.iter().filter(|(_, at)| now.since(**at) <= MINUTE);
        let reasons: Vec<_> = recent.map(|(reason, _)| reason).collect();
        let minute =
            json!({ "offered": offered, "sent": sent, "refused": refused, "reasons": reasons });
        Some((name.to_owned(), minute))
    });
    let totals = dashboard.sample_totals(&settings);
    let burns = burns(&dashboard.totals.lock(), &totals, None);
    let (scheme, callers) = dashboard.callers.lock().unzip();
    Json(json!({
        "now": wall_clock(),
        "callers": callers,
        "scheme": scheme,
        "charts_problem": Some(CHARTS_PROBLEM).filter(|problem| !problem.is_empty()),
        "last_minute": minutes.collect::<Map<_, _>>(),
        "burns": burns,
    }))
}

pub async fn upstream(State((dashboard, shared)): PageState, Path(name): Path<String>) -> Response {
    let settings = shared.settings.load();
    let found = settings.target(&name).zip(dashboard.history(&name));
    let Some((target, history)) = found else {
        let message = format!("there is no upstream `{name}`");
        return OwnAnswer::admin(StatusCode::NOT_FOUND, "unknown-upstream", &name, message)
            .into_response();
    };
    let (now, state) = history.refresh(target.guard());
    let seconds = |time: Time| time.since(Time::ZERO).as_secs_f64();
    let offset = wall_clock() - seconds(now);
    let wall = |time| seconds(time) + offset;

    let records = history.records.lock();
    let series = records.traffic.series(now, history.began.elapsed().as_secs().min(KEPT));
    let outages = records.outages.iter().map(|span| (wall(span.from), span.to.map(wall)));
    let outages: Vec<_> = outages.collect();
    let held = records.holds.iter().map(|(request, hold)| {
        json!({
            "id": format!("{:016x}", request.0),
            "request": hold.label,
            "caller": hold.sender.as_ref().and_then(|sender| sender.describe()),
            "failures": hold.failures,
            "refused": hold.refused,
            "wait": hold.until.since(now).as_secs_f64(),
        })
    });
    let held: Vec<_> = held.collect();
    let burns = burns(&records.burns, &state.quotas, Some(target.guard().policy()));
    // Calls wait on this lock.
    drop(records);

    let column = |pick: fn(&Counts) -> u32| series.iter().map(pick).collect::<Vec<_>>();
    let traffic = json!({
        "end": second_of(now) as f64 + offset,
        "offered": column(|counts| counts.offered),
        "sent": column(|counts| counts.sent),
        "refused": column(|counts| counts.refused),
    });
    Json(json!({ "traffic": traffic, "outages": outages, "held": held, "burns": burns }))
        .into_response()
}
