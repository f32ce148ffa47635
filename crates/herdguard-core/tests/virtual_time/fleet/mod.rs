//! Several instances on one store.

mod breaker;
mod crashes;
mod each;
mod faults;
mod handover;
mod hosts;
mod label_mix;
mod lanes;
mod quotas;
mod rates;
mod restarts;
mod rig;
mod scale;
mod shares;
mod sharing;
mod spend;
mod standby;
mod tokens;
