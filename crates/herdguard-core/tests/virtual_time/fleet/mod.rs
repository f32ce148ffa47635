//! Several instances on one store.

mod breaker;
mod faults;
mod quotas;
mod rates;
mod restarts;
mod rig;
mod sharing;
