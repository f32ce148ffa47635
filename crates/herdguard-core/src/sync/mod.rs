//! An instance and its store: the protocol between them, the store's side of it (`ledger`), and
//! the instance's record of when to sync and what it last heard.

mod clock;
mod connection;
pub mod ledger;
mod protocol;

pub(crate) use self::clock::{StoreClock, timestamp};
pub use self::connection::StoreParams;
pub(crate) use self::connection::{
    BUSY_SYNC_INTERVAL, FleetPosition, IDLE_SYNC_INTERVAL, StoreConnection, StoreHealth,
};
pub use self::protocol::*;
