//! The services that call the guard.

use herdguard_core::policy::Priority;

use crate::secret::Secret;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Callers {
    pub listed: Vec<CallerConfig>,
    /// For callers that are unnamed or not listed. It has no token.
    pub default: CallerConfig,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CallerConfig {
    pub name: String,
    pub token: Option<Secret>,
    pub priority: Priority,
    /// The only upstreams that it may call. `None` allows them all.
    pub upstreams: Option<Vec<String>>,
}

impl Callers {
    pub fn named(&self, name: &str) -> Option<&CallerConfig> {
        self.listed.iter().find(|caller| caller.name == name)
    }

    /// Whether some callers have tokens, and a call with none of those can reach no upstream.
    pub fn need_token(&self) -> bool {
        let is_shut = |caller: &CallerConfig| caller.upstreams.as_ref().is_some_and(Vec::is_empty);
        let mut all = self.listed.iter().chain([&self.default]);
        self.listed.iter().any(|caller| caller.token.is_some())
            && all.all(|caller| caller.token.is_some() || is_shut(caller))
    }
}

impl CallerConfig {
    pub fn may_call(&self, upstream: &str) -> bool {
        self.upstreams.as_ref().is_none_or(|names| names.iter().any(|name| name == upstream))
    }
}
