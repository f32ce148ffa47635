//! Several instances on one store.

mod breaker;
mod faults;
mod quotas;
mod rates;
mod rig;
mod sharing;
