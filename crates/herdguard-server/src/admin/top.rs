//! `GET /api/top`.

use axum::response::Response;
use herdguard_core::policy::Money;
use herdguard_proxy::Settings;
use herdguard_runtime::driver::Name;
use http::StatusCode;

use super::problem::{self, Problem, bad_request, find_guards};
use super::wire;
use crate::json::json;
use crate::top::{CALLS_SPAN, Group, Measure, Row, SPEND_SPAN, Top};

const DEFAULT_ROWS: usize = 10;
const MAX_ROWS: usize = 100;

struct Query {
    upstream: Option<String>,
    by: Measure,
    limit: usize,
}

pub fn report(settings: &Settings, top: &Top, query: &str) -> Response {
    match parse(query) {
        Ok(query) => {
            let ranked = rank(settings, top, &query).map(|top| json(StatusCode::OK, &top));
            problem::answer(query.upstream.as_deref().unwrap_or_default(), ranked)
        }
        Err(problem) => problem::answer("", Err(problem)),
    }
}

fn parse(text: &str) -> Result<Query, Problem> {
    let mut query = Query { upstream: None, by: Measure::Calls, limit: DEFAULT_ROWS };
    for (key, value) in url::form_urlencoded::parse(text.as_bytes()) {
        match &*key {
            "upstream" => query.upstream = Some(value.into_owned()),
            "by" => {
                let by = Measure::ALL.into_iter().find(|measure| measure.name() == value);
                let help = "`by` must be calls, failures, refusals or spend";
                query.by = by.ok_or_else(|| bad_request(help.to_owned()))?;
            }
            "limit" => {
                let limit = value.parse().ok().filter(|limit| (1..=MAX_ROWS).contains(limit));
                query.limit =
                    limit.ok_or_else(|| bad_request(format!("`limit` must be 1 to {MAX_ROWS}")))?;
            }
            _ => return Err(bad_request("the parameters are upstream, by and limit".to_owned())),
        }
    }
    Ok(query)
}

fn rank(settings: &Settings, top: &Top, query: &Query) -> Result<wire::Top, Problem> {
    let guards = find_guards(settings, query.upstream.as_deref())?;
    let mut approximate = false;
    let [callers, tenants, jobs] = Group::ALL.map(|group| {
        let ranking = top.rank(&guards, group, query.by);
        approximate |= ranking.is_approximate;
        ranking.rows.iter().take(query.limit).map(|each| row(group, each)).collect()
    });
    Ok(wire::Top {
        upstream: query.upstream.clone(),
        by: query.by,
        window_seconds: CALLS_SPAN.as_secs(),
        spend_window_seconds: SPEND_SPAN.as_secs(),
        approximate,
        callers,
        tenants,
        jobs,
    })
}

fn row(group: Group, row: &Row) -> wire::TopRow {
    let name = group.name(&row.identity).map(Name::to_string);
    let unnamed = name.is_none().then_some(&row.identity);
    let spend = row
        .spend
        .iter()
        .map(|(currency, &amount)| (currency.to_string(), Money::of(amount).to_string()));
    wire::TopRow {
        name,
        peer: unnamed.and_then(|it| it.peer),
        user_agent: unnamed.and_then(|it| it.user_agent.as_ref()).map(Name::to_string),
        calls: row.calls,
        failures: row.failures,
        refusals: row.refusals,
        spend: spend.collect(),
    }
}
