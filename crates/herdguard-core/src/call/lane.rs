//! Lanes: the parts of an API that can be limited, or fail, without the rest.

use serde::{Deserialize, Serialize};

use super::request::{Credential, Endpoint, Model, Request};

/// A call's account, endpoint and model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lane {
    /// The low half of the credential's hash.
    pub account: u32,
    pub endpoint: Endpoint,
    pub model: Model,
}

/// The lanes that agree in each part that is set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LaneSet {
    pub account: Option<u32>,
    pub endpoint: Option<Endpoint>,
    pub model: Option<Model>,
}

/// Trouble on this many lanes is taken to have one cause. Fewer are each dealt with alone.
pub(crate) const LANES_TO_WIDEN: usize = 4;

impl Credential {
    pub(crate) fn account(self) -> u32 {
        self.0 as u32
    }
}

impl Request {
    pub fn lane(&self) -> Lane {
        Lane { account: self.credential.account(), endpoint: self.endpoint, model: self.model }
    }
}

impl From<Lane> for LaneSet {
    fn from(Lane { account, endpoint, model }: Lane) -> Self {
        Self { account: Some(account), endpoint: Some(endpoint), model: Some(model) }
    }
}

impl LaneSet {
    pub const ALL: Self = Self { account: None, endpoint: None, model: None };

    /// The smallest set that holds this one and `lane`.
    pub fn with(self, lane: Lane) -> Self {
        self.union(lane.into())
    }

    /// The smallest set that holds both.
    pub fn union(self, other: Self) -> Self {
        Self {
            account: self.account.filter(|_| self.account == other.account),
            endpoint: self.endpoint.filter(|_| self.endpoint == other.endpoint),
            model: self.model.filter(|_| self.model == other.model),
        }
    }

    /// Whether one of the two holds the other.
    pub fn nests_with(self, other: Self) -> bool {
        self.includes(other) || other.includes(self)
    }

    pub fn contains(self, lane: Lane) -> bool {
        self.includes(lane.into())
    }

    pub fn includes(self, other: Self) -> bool {
        (self.account.is_none() || self.account == other.account)
            && (self.endpoint.is_none() || self.endpoint == other.endpoint)
            && (self.model.is_none() || self.model == other.model)
    }

    /// Its lane, if it has only one.
    pub fn only_lane(self) -> Option<Lane> {
        Some(Lane { account: self.account?, endpoint: self.endpoint?, model: self.model? })
    }

    /// A hash that is the same on every instance. That of [`LaneSet::ALL`] is 0.
    pub fn key(self) -> u64 {
        let parts = [self.account, self.endpoint.map(|it| it.0), self.model.map(|it| it.0)];
        parts.into_iter().fold(0, |key: u64, part| {
            let part = part.map_or(0, |part| u64::from(part) + 1);
            (key.rotate_left(29) ^ part).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        })
    }
}
