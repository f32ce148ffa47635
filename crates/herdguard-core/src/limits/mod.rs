//! The limits that the user sets: concurrency, rates and quotas, for one instance or a fleet.
//!
//! Each limit has a check that takes `&self`, and a separate method that spends.

mod concurrency;
mod fleet_rate;
mod gcra;
mod limiter;
mod quota;
mod rate;
mod slots;
mod usage;

pub(crate) use self::fleet_rate::GRANT_HORIZON;
pub(crate) use self::limiter::Limiter;
pub(crate) use self::quota::{QuotaLease, Shortfall};
pub use self::usage::{Forecast, Usage};
