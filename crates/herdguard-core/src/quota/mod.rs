//! Quotas: a count of units in a period, reserved durably before it is spent.

pub(crate) mod lease;
pub mod money;
pub mod policy;
pub mod usage;
