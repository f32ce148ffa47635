//! Which calls a supplied answer is for.

use std::str::FromStr;

use http::Method;

const ANY_SEGMENT: &str = "*";

/// A path and all that is below it. The default matches every call.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Route {
    method: Option<Method>,
    segments: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error("write FILE, /PATH=FILE or 'METHOD /PATH=FILE'")]
    Form,
    #[error("a path is matched without its query; leave the query out")]
    Query,
}

impl Route {
    pub fn matches(&self, method: &Method, path: &str) -> bool {
        let mut actual = segments(path);
        self.method.as_ref().is_none_or(|own| own == method)
            && self.segments.iter().all(|own| {
                actual.next().is_some_and(|segment| own == ANY_SEGMENT || own == segment)
            })
    }

    /// Greater for a route that matches fewer calls.
    pub fn specificity(&self) -> (usize, usize, bool) {
        let literal = self.segments.iter().filter(|segment| *segment != ANY_SEGMENT).count();
        (self.segments.len(), literal, self.method.is_some())
    }
}

impl FromStr for Route {
    type Err = RouteError;

    fn from_str(text: &str) -> Result<Self, RouteError> {
        let (method, path) = match text.trim().split_once(' ') {
            Some((method, path)) => {
                let method = method.to_ascii_uppercase().parse().map_err(|_| RouteError::Form)?;
                (Some(method), path.trim_start())
            }
            None => (None, text.trim()),
        };
        if !path.starts_with('/') {
            return Err(RouteError::Form);
        }
        if path.contains('?') {
            return Err(RouteError::Query);
        }
        Ok(Self { method, segments: segments(path).map(str::to_owned).collect() })
    }
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}
