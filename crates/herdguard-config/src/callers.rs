//! The services that call the guard.

use herdguard_core::policy::Priority;

use crate::Secret;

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
}

impl CallerConfig {
    pub fn may_call(&self, upstream: &str) -> bool {
        self.upstreams.as_ref().is_none_or(|names| names.iter().any(|name| name == upstream))
    }
}
