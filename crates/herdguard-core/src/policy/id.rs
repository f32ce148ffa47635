//! The ids of routes and limits. They come from names and not from positions, so they are the
//! same before and after a reload, and on every instance of a fleet.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::each::LabelKind;
use super::quota::{Per, Quota};

/// A route of one upstream: a hash of its name.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct RouteId(u64);

impl RouteId {
    /// The calls that match no route, or the upstream as a whole. It is the default.
    pub const NONE: Self = Self(0);

    /// The empty name gives [`RouteId::NONE`], and no other name does.
    pub fn of(name: &str) -> Self {
        if name.is_empty() { Self::NONE } else { Self(xxh3_64(name.as_bytes()).max(1)) }
    }
}

impl fmt::LowerHex for RouteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A limit of one upstream: whose calls it covers, what it counts, and over what period. Its size
/// is no part of the id, so a limit that is raised or lowered keeps its count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LimitId {
    pub scope: Scope,
    pub unit: Unit,
    pub per: Per,
}

/// The calls that a limit covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// Every upstream's.
    Total,
    Upstream,
    Route(RouteId),
    /// Those of one caller, tenant, job, credential or host.
    Each(LabelKind),
}

/// What a limit counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    /// Each attempt spends its route's `cost`.
    QuotaUnits,
    /// Billionths of the limit's currency.
    Money,
}

impl LimitId {
    /// A route's quota, or with [`RouteId::NONE`] the upstream's own.
    pub fn quota(route: RouteId, per: Per) -> Self {
        let scope = if route == RouteId::NONE { Scope::Upstream } else { Scope::Route(route) };
        Self { scope, unit: Unit::QuotaUnits, per }
    }

    /// The id of a quota or a `spend` limit on this route.
    pub fn of(route: RouteId, quota: &Quota) -> Self {
        Self { unit: quota.unit(), ..Self::quota(route, quota.per) }
    }

    /// The route that it belongs to, or [`RouteId::NONE`] for the upstream's own.
    pub fn route(self) -> RouteId {
        match self.scope {
            Scope::Total | Scope::Upstream | Scope::Each(_) => RouteId::NONE,
            Scope::Route(route) => route,
        }
    }
}
