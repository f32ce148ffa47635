//! Several instances on one store.

mod breaker;
mod crashes;
mod faults;
mod handover;
mod lanes;
mod quotas;
mod rates;
mod restarts;
mod rig;
mod scale;
mod sharing;
mod spend;
mod standby;
mod tokens;
