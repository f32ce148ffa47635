//! Limits that every caller, tenant, job, credential or host has a copy of.

use super::Limits;

/// The most labels of one upstream that have an allowance in memory at once.
pub const MAX_LIVE_LABELS: usize = 20_000;

/// When a limit is short, a call goes before all those of a lower priority.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    /// The spelling in the configuration, and in `Herdguard-Priority`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Normal => "normal",
            Self::High => "high",
        }
    }
}

/// What a label names. A call meets its labels' limits in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LabelKind {
    Job,
    Tenant,
    Credential,
    Host,
    Caller,
}

impl LabelKind {
    pub const ALL: [Self; 5] =
        [Self::Job, Self::Tenant, Self::Credential, Self::Host, Self::Caller];

    /// The spelling in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Tenant => "tenant",
            Self::Credential => "credential",
            Self::Host => "host",
            Self::Caller => "caller",
        }
    }
}

/// One entry of `each`.
#[derive(Debug, Clone, PartialEq)]
pub struct Each {
    pub kind: LabelKind,
    pub limits: Limits,
    pub unlabelled: OnUnlabelled,
}

/// What to do with a call that has no label of the limit's kind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnUnlabelled {
    #[default]
    Allow,
    Refuse,
}
