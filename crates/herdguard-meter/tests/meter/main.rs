//! The meter through its public API.

#![cfg(test)]

mod cycles;
mod estimates;
mod paths;
mod prices;
mod quotes;
mod samples;
mod streams;
mod support;
mod table;
mod units;
mod usage;
