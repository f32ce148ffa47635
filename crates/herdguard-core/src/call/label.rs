//! Who a call is from and for, as the policies know it: hashes and a priority, never a name.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::request::Request;
use crate::policy::{LabelKind, Priority};

/// The hash of a caller's, a tenant's, a job's or a host's name. The default stands for none.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Label(pub(crate) u64);

impl Label {
    pub const NONE: Self = Self(0);

    /// Stands for all the labels that share one allowance.
    pub(crate) const SHARED: Self = Self(1);

    /// It is part of the store's keys, so every version must compute the same.
    pub fn of(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()).max(2))
    }

    pub fn is_none(&self) -> bool {
        *self == Self::NONE
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Labels {
    pub caller: Label,
    pub tenant: Label,
    pub job: Label,
    pub host: Label,
    pub priority: Priority,
    /// `callers` lists the caller. Those that it does not list share one allowance.
    pub is_listed: bool,
}

impl Request {
    pub fn label(&self, kind: LabelKind) -> Label {
        match kind {
            LabelKind::Caller => self.labels.caller,
            LabelKind::Tenant => self.labels.tenant,
            LabelKind::Job => self.labels.job,
            LabelKind::Host => self.labels.host,
            LabelKind::Credential => Label(self.credential.0),
        }
    }
}
