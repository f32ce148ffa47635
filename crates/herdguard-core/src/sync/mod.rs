//! An instance and its store.
//!
//! | File | Holds |
//! |---|---|
//! | `protocol` | The contract between them: counters and facts |
//! | `ledger` | The store's side of it |
//! | `notice` | What the policies' facts say |
//! | `roster` | An instance's place in its fleet |
//! | `connection`, `clock` | When an upstream next syncs, and what it last heard |

mod clock;
mod connection;
pub mod ledger;
mod notice;
mod protocol;
mod roster;

pub(crate) use self::clock::{StoreClock, timestamp};
pub use self::connection::StoreParams;
pub(crate) use self::connection::{
    BUSY_SYNC_INTERVAL, Exchange, IDLE_SYNC_INTERVAL, ManualPause, StoreConnection, StoreHealth,
};
pub use self::notice::{Envelope, Notice, Results, burst_key, claim_write};
pub(crate) use self::notice::{Heard, Post};
pub use self::protocol::*;
pub use self::roster::{FleetPosition, FleetState, Roster};
