//! An operator's pause on some of an upstream's calls.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PauseTarget {
    Caller(String),
    Tenant(String),
    Job(String),
    Route(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub target: PauseTarget,
    /// False once it has been resumed.
    pub is_paused: bool,
    /// It was given for all upstreams, and so holds on those that are added later too.
    pub is_everywhere: bool,
}

impl PauseTarget {
    /// `caller`, `tenant`, `job` or `route`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Caller(_) => "caller",
            Self::Tenant(_) => "tenant",
            Self::Job(_) => "job",
            Self::Route(_) => "route",
        }
    }

    pub fn name(&self) -> &str {
        let (Self::Caller(name) | Self::Tenant(name) | Self::Job(name) | Self::Route(name)) = self;
        name
    }
}

impl fmt::Display for PauseTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name())
    }
}
