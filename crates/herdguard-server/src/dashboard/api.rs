//! The JSON that the page polls. It is internal to the page, whose types are in `web/src/api.js`.
//! Times are in Unix seconds, as the charts take them.

use std::collections::BTreeMap;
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
use super::failures::Failure;
use super::history::Records;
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

/// The keys whose time is within `span` of `now`.
fn seen_within<K: Copy>(times: &BTreeMap<K, Time>, now: Time, span: Duration) -> Vec<K> {
    times.iter().filter(|(_, at)| now.since(**at) <= span).map(|(key, _)| *key).collect()
}

/// An upstream's last minute, and what its state is judged by.
fn activity(records: &Records, now: Time) -> Value {
    let Counts { offered, sent, refused, would_refuse, ended, failed, .. } =
        records.traffic.total(now, 60);
    let quiet_for = records.recent.quiet_for(now);
    let failures = seen_within(&records.last_failed, now, quiet_for + MINUTE);
    json!({
        "offered": offered,
        "sent": sent,
        "refused": refused,
        "would_refuse": would_refuse,
        "ended": ended,
        "failed": failed,
        "reasons": seen_within(&records.last_refused, now, MINUTE),
        "failures": failures.into_iter().map(Failure::name).collect::<Vec<_>>(),
        "recent": records.recent.total(now),
        "usual": records.latency.usual(),
        "quiet_for": quiet_for.as_secs(),
        "unanswered_for": records.traffic.unanswered_for(now, 120),
    })
}

/// The last minute of each upstream that has ever been called, and the limits over all of them.
pub async fn overview(State((dashboard, shared)): PageState) -> Json<Value> {
    let settings = shared.settings.load();
    let minutes = settings.targets().filter_map(|(name, target)| {
        let history = dashboard.history(name)?;
        let records = history.records.lock();
        records.called.then(|| (name.to_owned(), activity(&records, target.guard().now())))
    });
    dashboard.restart_corrected(&shared);
    let totals = dashboard.sample_totals(&settings);
    let burns = burns(&dashboard.totals.lock(), &totals, None);
    let (scheme, callers) = dashboard.callers.lock().unzip();
    Json(json!({
        "now": wall_clock(),
        "started": dashboard.started.get().map(|at| at.as_second()),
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
    dashboard.restart_corrected(&shared);
    let (now, state) = history.refresh(target.guard());
    let seconds = |time: Time| time.since(Time::ZERO).as_secs_f64();
    let offset = wall_clock() - seconds(now);
    let wall = |time| seconds(time) + offset;

    let records = history.records.lock();
    let age = u32::try_from(history.began.elapsed().as_secs()).unwrap_or(KEPT);
    let series = records.traffic.series(now, KEPT.min(age + 1));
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
    let millis = |pick: fn(&Counts) -> f32| {
        let rounded = |counts| (f64::from(pick(counts)) * 1e4).round() / 10.0;
        series.iter().map(rounded).collect::<Vec<_>>()
    };
    let traffic = json!({
        "end": f64::from(second_of(now)) + offset,
        "offered": column(|counts| counts.offered),
        "sent": column(|counts| counts.sent),
        "refused": column(|counts| counts.refused),
        "would_refuse": column(|counts| counts.would_refuse),
        "ended": column(|counts| counts.ended),
        "failed": column(|counts| counts.failed),
        "millis": millis(|counts| counts.seconds),
        "slowest": millis(|counts| counts.slowest),
    });
    Json(json!({ "traffic": traffic, "outages": outages, "held": held, "burns": burns }))
        .into_response()
}
