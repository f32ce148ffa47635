//! Prices calls to LLM APIs from their requests and responses, with no I/O or clock.
//!
//! A call is metered in four steps:
//!
//! 1. [`kind`] says whether the call is metered, free or unreadable.
//! 2. [`Meter::quote`] reads the request and gives the most that it can cost.
//! 3. A [`UsageReader`] sees the response as it passes.
//! 4. [`Meter::bill`] gives what the call did cost.
//!
//! Money is in billionths of the currency's unit, and a price is for a million tokens.

mod bill;
mod decimal;
mod endpoint;
mod json;
mod meter;
mod pointer;
mod price;
mod quote;
mod rename;
mod request;
mod response;

pub use self::bill::BodyEnd;
pub use self::decimal::parse_units;
pub use self::endpoint::{Format, Kind, kind};
pub use self::meter::Meter;
pub use self::pointer::PointerReader;
pub use self::price::{ModelPrice, PriceTable, Prices, TableError};
pub use self::quote::Quote;
pub use self::rename::rename_model;
pub use self::request::Cycle;
pub use self::response::UsageReader;
