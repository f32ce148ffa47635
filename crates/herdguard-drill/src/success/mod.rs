//! The answers that the mock gives while it is healthy. An SDK parses them, so the user may supply
//! them in the API's own format.

mod content_type;
mod file;
mod route;
#[cfg(test)]
mod tests;

use std::path::Path;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Deserialize;

use content_type::{EVENT_STREAM, JSON};
use file::FileError;
use route::{Route, RouteError};

#[derive(Debug, Clone)]
pub(crate) struct Success {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Success {
    pub fn built_in() -> Self {
        Self {
            status: StatusCode::OK,
            headers: HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(JSON))]),
            body: Bytes::from_static(br#"{"ok":true,"status":"ok"}"#),
        }
    }

    pub fn is_event_stream(&self) -> bool {
        self.headers.get(CONTENT_TYPE).is_some_and(names_event_stream)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{argument}: {problem}")]
pub struct SuccessError {
    argument: String,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Route(#[from] RouteError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("an earlier file answers the same calls; give each a path, as in /v1/orders=FILE")]
    Duplicate,
}

/// The answers that the user supplied, each with the calls that it is for.
#[derive(Debug, Default)]
pub struct Successes(Vec<(Route, Success)>);

impl Successes {
    /// Each argument is `FILE`, `/PATH=FILE` or `METHOD /PATH=FILE`.
    pub fn load(arguments: &[String]) -> Result<Self, SuccessError> {
        let mut all = Self::default();
        for argument in arguments {
            all.add(argument)
                .map_err(|problem| SuccessError { argument: argument.clone(), problem })?;
        }
        Ok(all)
    }

    fn add(&mut self, argument: &str) -> Result<(), Problem> {
        // A file's own name may have `=` in it.
        let (route, path) = match argument.split_once('=') {
            Some((route, path)) if !Path::new(argument).exists() => (route.parse()?, path),
            _ => (Route::default(), argument),
        };
        self.insert(route, file::read(Path::new(path))?)
    }

    fn insert(&mut self, route: Route, success: Success) -> Result<(), Problem> {
        let mut same_route = self.0.iter().filter(|(other, _)| *other == route);
        if same_route.any(|(_, other)| other.is_event_stream() == success.is_event_stream()) {
            return Err(Problem::Duplicate);
        }
        self.0.push((route, success));
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The narrowest route wins. If it has both a stream and a plain answer, the request chooses.
    pub(crate) fn find(&self, head: &Parts, body: &[u8]) -> Option<&Success> {
        let matching =
            self.0.iter().filter(|(route, _)| route.matches(&head.method, head.uri.path()));
        let wants_stream = !self.is_empty() && asks_for_stream(head, body);
        let best = matching.max_by_key(|(route, success)| {
            (route.specificity(), success.is_event_stream() == wants_stream)
        });
        best.map(|(_, success)| success)
    }
}

/// The OpenAI and Anthropic SDKs ask in the body, and accept JSON either way.
fn asks_for_stream(head: &Parts, body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Options {
        stream: bool,
    }
    head.headers.get(ACCEPT).is_some_and(names_event_stream)
        || serde_json::from_slice(body).is_ok_and(|options: Options| options.stream)
}

fn names_event_stream(value: &HeaderValue) -> bool {
    value.to_str().is_ok_and(|text| text.to_ascii_lowercase().starts_with(EVENT_STREAM))
}
