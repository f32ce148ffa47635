//! Why the admin API turns a request down.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::response::Response;
use herdguard_config::nearest;
use herdguard_core::policy::{RoutePolicy, UpstreamPolicy};
use herdguard_proxy::{OwnAnswer, Settings};
use herdguard_runtime::driver::Guard;
use http::StatusCode;
use serde::de::DeserializeOwned;

const MAX_BODY: usize = 4096;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// The most names that an error lists.
const NAMES_LISTED: usize = 50;

/// The status, the code and the message.
pub type Problem = (StatusCode, &'static str, String);

pub fn answer(upstream: &str, result: Result<Response, Problem>) -> Response {
    result.unwrap_or_else(|(status, code, message)| {
        OwnAnswer::admin(status, code, upstream, message).into_response()
    })
}

pub fn bad_request(message: String) -> Problem {
    (StatusCode::BAD_REQUEST, "bad-request", message)
}

pub async fn read_json<T: DeserializeOwned>(body: Body, example: &str) -> Result<T, Problem> {
    let Ok(Ok(body)) = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY)).await else {
        return Err(bad_request("the body broke off, or is over 4KiB".to_owned()));
    };
    serde_json::from_slice(&body)
        .map_err(|error| bad_request(format!("the body must be like {example}: {error}")))
}

pub fn unknown_upstream(settings: &Settings, name: &str) -> Problem {
    let message = unknown("upstream", name, settings.targets().map(|(name, _)| name));
    (StatusCode::NOT_FOUND, "unknown-upstream", message)
}

/// The guard of the upstream that is named, or with no name those of all upstreams.
pub fn find_guards<'s>(
    settings: &'s Settings,
    name: Option<&str>,
) -> Result<Vec<&'s Arc<Guard>>, Problem> {
    let Some(name) = name else {
        return Ok(settings.targets().map(|(_, target)| target.guard()).collect());
    };
    Ok(vec![settings.target(name).ok_or_else(|| unknown_upstream(settings, name))?.guard()])
}

pub fn find_route<'p>(policy: &'p UpstreamPolicy, name: &str) -> Result<&'p RoutePolicy, Problem> {
    policy.routes.iter().find(|route| route.name == name).ok_or_else(|| {
        let names = policy.routes.iter().map(|route| route.name.as_str());
        (StatusCode::NOT_FOUND, "unknown-route", unknown("route", name, names))
    })
}

fn unknown<'a>(kind: &str, name: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    let listed = names.clone().take(NAMES_LISTED).collect::<Vec<_>>().join(", ");
    match nearest(name, names) {
        Some(near) => format!("there is no {kind} `{name}`; did you mean `{near}`?"),
        None if listed.is_empty() => format!("there is no {kind} `{name}`, nor any other"),
        None => format!("there is no {kind} `{name}`; the names are {listed}"),
    }
}
