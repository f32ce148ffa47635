//! The limits that the user sets: concurrency, rates, quotas and spend, for one instance or a fleet.
//!
//! Each limit has a check that takes `&self`, and a separate method that spends.

mod allowances;
mod concurrency;
mod contention;
mod fleet_rate;
mod gcra;
mod limiter;
mod quota;
mod rate;
mod slots;
#[cfg(test)]
mod tests;
mod tokens;
mod units;
mod usage;

pub use self::allowances::EachSnapshot;
pub(crate) use self::allowances::{Allowances, Opened};
pub(crate) use self::contention::YIELD_RECHECK;
pub(crate) use self::fleet_rate::GRANT_HORIZON;
pub(crate) use self::limiter::{Limiter, Needs, Used};
pub(crate) use self::quota::{Need, QuotaLease, Shortfall};
pub(crate) use self::tokens::TokensReady;
pub(crate) use self::units::{ReportedUnits, price_of};
pub use self::usage::{Forecast, Usage};
